"""Small federations with a known drift, and ways to compare and interrupt runs."""

import numpy as np
import polars as pl

QUICK = {"rounds": 3, "epochs": 3, "batch_size": 16, "hidden": (12,), "report": False}


def federation(concepts, rows=300, classes=2, groups=2, seed=0):
    """Under concept c, the labels of group 0 (a fifth of the rows) are turned by c classes."""
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.normal(size=(6, 6)))[0][:, :classes]

    def batch(concept):
        group = np.where(rng.random(rows) < 0.2, 0, rng.integers(1, groups, rows))
        x = rng.normal(size=(rows, 6))
        y = ((x @ directions).argmax(axis=1) + concept * (group == 0)) % classes
        return np.column_stack([x, 4.0 * (group == 0)]), y, group

    return {client: [batch(concept) for concept in own] for client, own in concepts.items()}


def outcome(run):
    """All of a run that must not depend on workers or interruptions."""
    summary = run.summary | {"cost": run.summary["cost"] | {"train_seconds": None}}
    return summary, pl.read_parquet(run.path / "scored.parquet", glob=False).rows()


class Killed(BaseException):
    pass


def kill_after(share):
    def progress(doing, done, total):
        if done / total > share:
            raise Killed

    return progress
