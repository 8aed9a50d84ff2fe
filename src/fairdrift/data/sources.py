"""The public datasets: where their files are, and how they get there."""

import gzip
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from fairdrift.core.errors import UserError, unknown_name

FAC_FED = (
    "https://raw.githubusercontent.com/badarm/FAC-Fed/"
    "b2dd98694e6811e0761fc024fbe6a15c4bf4e803/datasets/"
)


@dataclass(frozen=True)
class Source:
    credit: str
    address: str | None  # None where the user has to fetch the files
    files: dict[str, str | None]  # the SHA-256 of each file's content, after unzipping


SOURCES = {
    "adult": Source(
        "UCI Adult, Becker and Kohavi, CC BY 4.0",
        "https://archive.ics.uci.edu/ml/machine-learning-databases/adult/",
        {
            "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
            "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
        },
    ),
    "bank": Source(
        "UCI Bank Marketing, Moro, Rita and Cortez, CC BY 4.0",
        FAC_FED,
        {"bank-full.csv": "03e78e93396e664a079dff3e1df1b40b6359b1f9945adfb9a09ceabd0fb79193"},
    ),
    "default": Source(
        "UCI Default of Credit Card Clients, Yeh, CC BY 4.0",
        FAC_FED,
        {"default.csv": "06240ac665998913398bdfd3da18a53b5106778a9387a2c78c171a75a8b07783"},
    ),
    "law": Source(
        "LSAC bar passage study, Wightman 1998",
        FAC_FED,
        {"law.csv": "a0c8d231bafc2340232260f1e2cb37b2f849040e5d55636fea14cf188c23da4e"},
    ),
    "mnist": Source(
        "MNIST, LeCun, Cortes and Burges",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "t10k-images-idx3-ubyte.gz": (
                "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"
            ),
            "train-images-idx3-ubyte.gz": (
                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"
            ),
            "train-labels-idx1-ubyte.gz": (
                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"
            ),
        },
    ),
    "fashion-mnist": Source(
        "Fashion-MNIST, Zalando Research, MIT",
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "t10k-images-idx3-ubyte.gz": (
                "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"
            ),
            "train-images-idx3-ubyte.gz": (
                "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"
            ),
            "train-labels-idx1-ubyte.gz": (
                "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"
            ),
        },
    ),
    "cifar10": Source(
        "CIFAR-10, Krizhevsky 2009",
        "https://huggingface.co/datasets/uoft-cs/cifar10/resolve/main/plain_text/",
        {"test-00000-of-00001.parquet": None, "train-00000-of-00001.parquet": None},
    ),
    "emnist": Source(
        "EMNIST, from NIST's gzip.zip",
        None,
        {
            "emnist-balanced-train-images-idx3-ubyte.gz": None,
            "emnist-balanced-train-labels-idx1-ubyte.gz": None,
            "emnist-balanced-test-images-idx3-ubyte.gz": None,
            "emnist-balanced-test-labels-idx1-ubyte.gz": None,
        },
    ),
}


def cache_folder() -> Path:
    """Where downloads and derived data are kept."""
    return Path(os.environ.get("FAIRDRIFT_CACHE") or user_cache_path("fairdrift"))


def source(name: str) -> Source:
    if name not in SOURCES:
        raise unknown_name("dataset", name, SOURCES)
    return SOURCES[name]


def locate(name: str) -> Path | None:
    """The first folder that holds all of the set's files: on FAIRDRIFT_DATA, then in the cache."""
    roots = [Path(root) for root in os.environ.get("FAIRDRIFT_DATA", "").split(os.pathsep) if root]
    for root in [*roots, cache_folder()]:
        if all((root / name / file).is_file() for file in source(name).files):
            return root / name
    return None


def fetch(name: str) -> Path:
    """The set's folder, downloaded first if it is nowhere on this machine."""
    if folder := locate(name):
        return folder
    wanted, folder = source(name), cache_folder() / name
    by_hand = (
        f"Put {', '.join(wanted.files)} in {folder}, "
        f"or in a folder named {name} under a directory listed in FAIRDRIFT_DATA."
    )
    if wanted.address is None:
        raise UserError(f"The {name} data ({wanted.credit}) has to be fetched by hand. {by_hand}")
    for file, checksum in wanted.files.items():
        try:
            _download(wanted.address + file, folder / file, checksum)
        except (OSError, EOFError) as error:
            reason = type(error).__name__
            raise UserError(
                f"Could not download {wanted.address}{file} ({reason}). {by_hand}"
            ) from error
    return folder


def _download(address: str, target: Path, checksum: str | None) -> None:
    import pooch

    if target.exists():
        return
    # The checksum is of the unzipped content, which pooch cannot check: mirrors zip differently.
    target.parent.mkdir(parents=True, exist_ok=True)
    with pooch.utils.temporary_file(str(target.parent)) as unchecked:
        pooch.HTTPDownloader(timeout=60)(address, unchecked, None)
        content = Path(unchecked).read_bytes()
        if target.suffix == ".gz":
            content = gzip.decompress(content)
        if checksum and hashlib.sha256(content).hexdigest() != checksum:
            raise UserError(f"{address} is not the expected file: its SHA-256 differs.")
        os.replace(unchecked, target)
