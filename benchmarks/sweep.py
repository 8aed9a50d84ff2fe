"""A whole sweep, with its start-up and its tables, against the rate of one run's rounds."""

from tempfile import TemporaryDirectory
from time import perf_counter

import fairdrift
from benchmarks.dense import our_rate
from benchmarks.ratio import Ratio
from fairdrift.federation.local import worker_count


def measure() -> list[Ratio]:
    single = our_rate(method="fairfeddrift")
    grid = {"scenario": ["4.1", "4.2", "4.3", "4.4", "4.5"], "delta": [0.1, 0.25, 0.5, 1]}
    with TemporaryDirectory() as out:
        started = perf_counter()
        rows = fairdrift.sweep("adult-drift", method="fairfeddrift", over=grid, out=out).rows
        seconds = perf_counter() - started
    trained = sum(row["rows_trained"] for row in rows)
    in_rounds = sum(row["train_seconds"] for row in rows) / worker_count(None)
    return [
        Ratio("Sweep of 20 Adult runs, in rounds", trained / in_rounds, "one run", single),
        Ratio("The same, from start to finish", trained / seconds, "one run", single),
    ]
