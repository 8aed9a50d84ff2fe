"""Running the stream methods on small data."""

import numpy as np

import fairdrift
from fairdrift.methods import STREAM_METHODS


def generated(out, method, **settings):
    settings = {"rows": 12_000, "jobs": 1, "report": False, **settings}
    return fairdrift.run("drift-stream", method=method, out=out, **settings)


def on_arrays(out, method, clients, **settings):
    method = STREAM_METHODS[method]
    return fairdrift.run_arrays(clients, method=method, out=out, jobs=1, report=False, **settings)


def block(rng, shifts, rows=200):
    """Rows of the groups in `shifts`, each of which has its own log-odds of a positive label."""
    group = rng.choice(list(shifts), rows)
    x = rng.normal(size=(rows, 2)) + np.array([shifts[name] for name in group])[:, None]
    return x, (x.sum(axis=1) > rng.logistic(size=rows)).astype(int), group
