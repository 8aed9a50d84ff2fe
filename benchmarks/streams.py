"""Stream methods against river's logistic regression: predict, then learn, on the same rows.

Ours is timed as a user runs it, from the call to the finished run folder, without the page.
The table has the shape of Bank: 7 numbers, and categories that make 50 inputs in all.
"""

from functools import cache
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from river.linear_model import LogisticRegression

import fairdrift
from benchmarks.ratio import Ratio
from fairdrift.data.rows import Rows
from fairdrift.data.streams import Blocks
from fairdrift.federation.requests import Training
from fairdrift.models.base import Inputs
from fairdrift.runs.about import About
from fairdrift.runs.presets.base import Task
from fairdrift.runs.presets.streams import StreamPreset

ROWS, PEER_ROWS, NUMBERS = 300_000, 60_000, 7
CATEGORIES = (2, 12, 4, 2, 2, 2, 3, 12, 4)  # the first is the group
REPEATS = 3


@cache
def table() -> Rows:
    rng = np.random.default_rng(0)
    group = (rng.random(ROWS) < 0.7).astype(np.int32)
    codes = [group, *(rng.integers(size, size=ROWS) for size in CATEGORIES[1:])]
    flags = [np.eye(size, dtype=np.float32)[at] for size, at in zip(CATEGORIES, codes, strict=True)]
    x = np.hstack([rng.standard_normal((ROWS, NUMBERS), np.float32), *flags])
    log_odds = x @ rng.normal(0, 0.5, x.shape[1]) + group
    y = log_odds - log_odds.mean() - 2.5 > rng.logistic(size=ROWS)
    return Rows(x, y.astype(np.int32), group, ("0", "1"))


class Stream(StreamPreset):
    def build(self, seed: int, training: Training) -> Task:
        each = ROWS // self.clients
        data = {
            str(at): Blocks(table().take(slice(at * each, (at + 1) * each)), (), self.sync_every)
            for at in range(self.clients)
        }
        about = About("Benchmark", "stream", tuple(data), ("0", "1"), each // self.sync_every)
        return Task(about, data, Inputs(table().x.shape[1:]), training)


def our_rate(method: str) -> float:
    """Rows learned a second, synthetic ones included."""
    with TemporaryDirectory() as folder:
        started = perf_counter()
        run = fairdrift.run(f"{__name__}:Stream", method=method, out=folder, report=False)
        return run.summary["cost"]["rows_trained"] / (perf_counter() - started)


def river_rate() -> float:
    rows, model = table().take(slice(PEER_ROWS)), LogisticRegression()
    stream = [(dict(enumerate(x)), bool(y)) for x, y in zip(rows.x.tolist(), rows.y, strict=True)]
    started = perf_counter()
    for x, y in stream:
        model.predict_one(x)
        model.learn_one(x, y)
    return PEER_ROWS / (perf_counter() - started)


def measure() -> list[Ratio]:
    """The best of a few runs each, so that loading or compiling the kernels does not count."""
    river = max(river_rate() for _ in range(REPEATS))
    acfed, facfed, auto = (
        max(our_rate(method) for _ in range(REPEATS)) for method in ("acfed", "facfed", "auto")
    )
    peer = "river's logistic regression"
    return [
        Ratio("Stream, acfed, 3 clients", acfed, peer, river),
        Ratio("Stream, facfed, with synthetic rows", facfed, "acfed", acfed),
        Ratio("Stream, auto, 3 clients", auto, peer, river),
    ]
