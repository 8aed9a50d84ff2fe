"""The run folder. Replacing its state file is the one act that commits anything.

Tables grow by numbered parts, and the state says how many parts count. So a part left by a run
that was killed is never read, and the next commit removes it.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tomli_w
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from fairdrift.core import codec
from fairdrift.core.codec import Array
from fairdrift.core.errors import UserError
from fairdrift.core.files import replacing, write_file
from fairdrift.runs.about import About
from fairdrift.runs.settings import read_toml

FORMAT = 1
CONFIG, STATE, LOCK = "config.toml", "state.safetensors", ".lock"


@dataclass(frozen=True)
class Stamp:
    format: int


@dataclass(frozen=True)
class Checkpoint(Stamp):
    parts: int
    about: About
    facts: dict[str, Any]  # the entries of summary.json that come from the state
    state: Array  # bytes of the codec, which only the run's own workflow can read

    def read_state(self, kind: Any) -> Any:
        return codec.loads(kind, self.state.tobytes())


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._parts = 0

    @property
    def has_run(self) -> bool:
        return (self.path / CONFIG).is_file()

    def require_empty(self, advice: str = "Choose another --out.") -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, not a folder. Choose another --out.")
        if self.has_run:
            raise UserError(f"{self.path} already holds a run. {advice}")
        if any(entry.name[0] != "." for entry in self.path.glob("*")):
            raise UserError(f"{self.path} is not empty. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder, and keep other writers out of it. The lock dies with its process."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            raise UserError(f"Another fairdrift command is writing to {self.path}.") from error
        try:
            yield
        finally:
            lock.release()

    def write_config(self, settings: Mapping[str, Any]) -> None:
        write_file(self.path / CONFIG, tomli_w.dumps(settings))

    def discard_unstarted(self) -> None:
        """Free the folder for a corrected command, if nothing was committed to it."""
        if not (self.path / STATE).exists():
            (self.path / CONFIG).unlink(missing_ok=True)

    def config(self) -> dict[str, Any]:
        if not self.has_run:
            raise UserError(f"{self.path} is not a fairdrift run folder: it has no {CONFIG}.")
        return read_toml(self.path / CONFIG)

    def checkpoint(self) -> Checkpoint | None:
        """The last commit, which `commit` and the readers of tables then build on."""
        if not (self.path / STATE).is_file():
            return None
        data = (self.path / STATE).read_bytes()
        try:
            stamp = codec.loads(Stamp, data)
            checkpoint = codec.loads(Checkpoint, data) if stamp.format <= FORMAT else None
        except (SafetensorError, ValueError, KeyError) as error:
            raise UserError(f"{self.path / STATE} is damaged, or not fairdrift's.") from error
        if checkpoint is None:
            raise UserError(f"{self.path} was written by a newer fairdrift. Upgrade to open it.")
        self._parts = checkpoint.parts
        return checkpoint

    def commit(
        self,
        state: bytes,
        about: About,
        facts: dict[str, Any],
        tables: Mapping[str, pl.DataFrame],
    ) -> None:
        """Append `tables` and replace the state: all of it, or nothing."""
        part = _part_name(self._parts)
        for stale in self.path.glob(f"tables/*/{part}"):
            stale.unlink()
        for name, table in tables.items():
            (self.path / "tables" / name).mkdir(parents=True, exist_ok=True)
            with replacing(self.path / "tables" / name / part) as draft, draft.open("wb") as file:
                table.write_parquet(file, statistics=False)
        checkpoint = Checkpoint(
            FORMAT, self._parts + 1, about, facts, np.frombuffer(state, np.uint8)
        )
        write_file(self.path / STATE, codec.dumps(checkpoint))
        self._parts += 1

    def drop_table(self, name: str) -> None:
        table, leaving = self.path / "tables" / name, self.path / "tables" / f".{name}"
        if table.exists():
            table.rename(leaving)  # first, so that a kill never leaves half of it to be read
        shutil.rmtree(leaving, ignore_errors=True)

    def parts(self, table: str) -> list[pl.LazyFrame]:
        """The committed parts of a table, in order."""
        paths = sorted((self.path / "tables" / table).glob("[0-9]*.parquet"))
        return [
            pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            for path in paths
            if int(path.stem) < self._parts
        ]

    def table(self, name: str, *columns: str) -> pl.DataFrame:
        """A whole table, or some of its columns. One that was never written has no rows."""
        parts = [part.select(columns) if columns else part for part in self.parts(name)]
        return pl.concat(parts, how="diagonal_relaxed").collect() if parts else pl.DataFrame()


def _part_name(number: int) -> str:
    return f"{number:06}.parquet"
