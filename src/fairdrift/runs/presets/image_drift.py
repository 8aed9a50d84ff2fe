"""FairFedDrift's image benchmarks: for the minority alone, two classes swap their labels."""

import hashlib
import warnings
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy
from filelock import FileLock
from pydantic import Field

from fairdrift.core.codec import Array
from fairdrift.core.errors import UserError
from fairdrift.core.files import write_file
from fairdrift.core.randomness import keyed_rng
from fairdrift.core.registry import find
from fairdrift.data.images import load_images, to_unit
from fairdrift.data.rows import Rows
from fairdrift.data.sources import SOURCES, cache_folder
from fairdrift.federation.local import worker_count
from fairdrift.models.base import Inputs
from fairdrift.runs.presets.drift import DriftPreset

GROUPS = ("0", "1")
SIDE = 28
MINORITY_CLASSES = 5  # of CIFAR-10
BACKBONES = {"resnet18": "fairdrift.models.backbones:embed_images"}


class ImageDrift(DriftPreset):
    cell_rows: int | None = Field(None, ge=1)  # by default, an equal share of all the images

    first_swapped: ClassVar[int]  # concept B swaps this label with the next, C the next two...

    @abstractmethod
    def cells(self, seed: int, count: int) -> tuple[list[Rows], Inputs]:
        """The batches before any drift, by step and then by client."""

    def deal(self, seed: int, concepts: Array) -> tuple[list[list[Rows]], Inputs]:
        cells, inputs = self.cells(seed, concepts.size)
        for rows, concept in zip(cells, concepts.ravel(), strict=True):
            low = self.first_swapped + concept - 1
            swapped = (concept > 0) & (rows.group == 0) & np.isin(rows.y, (low, low + 1))
            rows.y[swapped] = 2 * low + 1 - rows.y[swapped]
        clients = concepts.shape[1]
        return [cells[at : at + clients] for at in range(0, len(cells), clients)], inputs

    def _split(self, positions: Array, count: int) -> list[Array]:
        each = self.cell_rows or 1
        if each * count > len(positions):
            raise UserError(
                f"{len(positions):,} images cannot fill {count} cells with {each} each."
            )
        return np.array_split(positions[: each * count] if self.cell_rows else positions, count)


def _all_images(name: str) -> tuple[Array, Array]:
    train, test = load_images(name)
    return np.concatenate([train.x, test.x]), np.concatenate([train.y, test.y])


def _signed_pixels(stored: Array) -> Array:
    """A stored row is its pixels, then 1 if they are negated: a byte has no room for the sign."""
    factors = np.where(stored[:, -1:], np.float32(-1 / 255), np.float32(1 / 255))
    return (stored[:, :-1] * factors).reshape(-1, 1, SIDE, SIDE)


class MnistDrift(ImageDrift):
    alpha: float = Field(0.1, gt=0, lt=1)

    dataset: ClassVar[str] = "mnist"
    title: ClassVar[str] = "MNIST"
    classes: ClassVar[str] = "0 1 2 3 4 5 6 7 8 9"
    first_swapped = 1

    def defaults(self) -> dict[str, Any]:
        return {"model": "drift-cnn", "rounds": 10, "epochs": 5, "batch_size": 32}

    def describe(self) -> dict[str, Any]:
        return {
            "title": f"{self.title}, with drift for the negated and rotated images",
            "classes": tuple(self.classes.split()),
            "group_titles": {"0": "negated and rotated", "1": "unchanged"},
            "notes": (f"Data: {SOURCES[self.dataset].credit}.",),
        }

    def cells(self, seed: int, count: int) -> tuple[list[Rows], Inputs]:
        x, y = _all_images(self.dataset)
        cells = []
        for cell, positions in enumerate(self._split(np.arange(len(y)), count)):
            places = keyed_rng(seed, "minority", cell).permutation(len(positions))
            minority = places < round(len(positions) * self.alpha)
            images = x[positions]
            images[minority] = np.rot90(images[minority], axes=(2, 3))
            stored = np.column_stack([images.reshape(len(images), -1), minority])
            cells.append(Rows(stored, y[positions], (~minority).astype(np.int32), GROUPS))
        return cells, Inputs((1, SIDE, SIDE), _signed_pixels)


class FashionDrift(MnistDrift):
    dataset = "fashion-mnist"
    title = "Fashion-MNIST"
    classes = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot"


class Cifar10Drift(ImageDrift):
    alpha: float = Field(0.5, gt=0, le=1)
    weights: str = "imagenet"  # of the frozen backbone, as are the next two
    pixels: int = Field(96, ge=32, le=1024)
    device: str = "cpu"
    model: Any = Field("cifar-head", exclude=True)  # decides between features and pixels

    first_swapped = 0

    def defaults(self) -> dict[str, Any]:
        epochs = 30 if self.model == "shufflenet" else 5
        return {"model": "cifar-head", "rounds": 10, "epochs": epochs, "batch_size": 128}

    def describe(self) -> dict[str, Any]:
        classes = "airplane automobile bird cat deer dog frog horse ship truck"
        return {
            "title": "CIFAR-10, with drift for the five rarer classes",
            "classes": tuple(classes.split()),
            "group_titles": {"0": "airplane to deer", "1": "dog to truck"},
            "disjoint_classes": True,
            "notes": (f"Data: {SOURCES['cifar10'].credit}.",),
        }

    def cells(self, seed: int, count: int) -> tuple[list[Rows], Inputs]:
        x, y = _all_images("cifar10")
        kept = y >= MINORITY_CLASSES
        group, minority = kept.astype(np.int32), np.flatnonzero(~kept)
        wanted = round(self.alpha * kept.sum())
        kept[keyed_rng(seed, "minority").choice(minority, wanted, replace=False)] = True
        cells = self._split(np.flatnonzero(kept), count)
        inputs = Inputs(x.shape[1:], to_unit)
        if self.model in ("cifar-head", "dense"):
            x = self._features(x).astype(np.float32)
            inputs = Inputs(x.shape[1:])
        return [Rows(x[at], y[at], group[at], GROUPS) for at in cells], inputs

    def _features(self, images: Array) -> Array:
        """The backbone's features, computed once on this machine for the same inputs."""
        file = Path(self.weights).expanduser()
        key = hashlib.sha256(images.data)
        key.update(file.read_bytes() if file.is_file() else self.weights.encode())
        folder = cache_folder() / "features"
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"resnet18-{self.pixels}-{key.hexdigest()[:16]}.safetensors"
        with FileLock(path.with_suffix(".lock")):  # the runs of a sweep all arrive here at once
            if not path.is_file():
                embed = find("backbone", "resnet18", BACKBONES)
                warnings.warn(
                    f"Embedding CIFAR-10 into {folder}, once: minutes on a CPU.", stacklevel=1
                )
                features = embed(images, self.weights, self.pixels, self.device, worker_count(None))
                write_file(path, safetensors.numpy.save({"features": features}))
        return safetensors.numpy.load_file(path)["features"]
