"""A user's own arrays as a task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fairdrift.core.errors import UserError
from fairdrift.data.rows import Rows, StepRows
from fairdrift.federation.requests import Training
from fairdrift.models.base import Inputs
from fairdrift.runs.about import About
from fairdrift.runs.presets.base import Task

Arrays = Mapping[Any, Sequence[tuple[Any, Any, Any]]]
"""For each client, an (x, y, group) for each step. Labels count from 0."""


def array_task(
    clients: Arrays, concepts: Mapping[Any, Sequence[int]] | None, training: Training
) -> Task:
    batches = {
        str(name): [_rows(f"Client {name!r}, step {at}", step) for at, step in enumerate(steps)]
        for name, steps in clients.items()
    }
    filled = [rows for steps in batches.values() for rows in steps if len(rows)]
    if not filled or not all(batches.values()):
        raise UserError("Every client needs at least one step, and some step needs rows.")
    shapes = sorted({rows.x.shape[1:] for rows in filled})
    if len(shapes) > 1:
        raise UserError(f"Examples differ in shape: {shapes[0]} and {shapes[1]}.")
    steps = max(map(len, batches.values()))
    if steps < 2:
        raise UserError("Give two or more steps: the first one is learned without being scored.")
    truth = None if concepts is None else {str(k): list(map(int, v)) for k, v in concepts.items()}
    if truth is not None and any(len(truth.get(name, ())) != steps for name in batches):
        raise UserError(f"concepts needs {steps} values, one a step, for every client.")
    classes = max(2, 1 + max(int(rows.y.max()) for rows in filled))
    about = About(
        "Your arrays",
        "drift",
        tuple(batches),
        tuple(map(str, range(classes))),
        steps,
        numbered=False,
        concepts=truth,
    )
    data = {name: StepRows(steps) for name, steps in batches.items()}
    return Task(about, data, Inputs(shapes[0]), training)


def _rows(where: str, step: tuple[Any, Any, Any]) -> Rows:
    if len(step) != 3:
        raise UserError(f"{where}: expected (x, y, group).")
    x, y, group = map(np.asarray, step)
    if x.ndim < 2 or not (y.shape == group.shape == x.shape[:1]):
        raise UserError(
            f"{where}: x, y and group need a row for each example, "
            f"but have the shapes {x.shape}, {y.shape} and {group.shape}."
        )
    if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise UserError(f"{where}: x must hold finite numbers only.")
    if y.dtype.kind not in "biuf" or not ((y >= 0) & (y < 1000) & (y % 1 == 0)).all():
        raise UserError(f"{where}: labels must be whole numbers from 0 to 999.")
    names, codes = np.unique(group.astype(str), return_inverse=True)
    x = np.ascontiguousarray(x, np.float32 if x.dtype.kind == "f" else None)
    return Rows(x, y.astype(np.int32), codes.astype(np.int32), tuple(names.tolist()))
