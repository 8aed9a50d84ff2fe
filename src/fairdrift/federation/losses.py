"""The losses that some selectors ask for. A round pays for them only under such a selector."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fairdrift.federation.client import Client, Request
from fairdrift.metrics.summary import row_losses
from fairdrift.models.base import Params

MOST_ROWS = 512  # plenty for a mean, and a small part of the cost of training


@dataclass(frozen=True)
class Loss:
    rows: int = 0
    mean: float = 0.0
    mean_square: float = 0.0


@dataclass(frozen=True)
class MeasureLoss(Request[Loss]):
    """Reveals the mean loss and mean squared loss on the rows of `steps`, and their number."""

    params: Params
    steps: tuple[int, ...]
    key: tuple[int, ...]

    def run(self, client: Client) -> Loss:
        if not (self.steps and (held := len(rows := client.history(self.steps)))):
            return Loss()
        if held > MOST_ROWS:
            rows = rows.take(client.rng("loss", *self.key).choice(held, MOST_ROWS, replace=False))
        losses = row_losses(rows.y, client.model.predict(self.params, rows.x))
        return Loss(held, float(losses.mean()), float(losses @ losses) / len(losses))


def loss_request(job: Any, params: Params | None, step: int, number: int) -> MeasureLoss:
    """For the loss of `params`, or else the job's own, on the job's `steps`.

    A stream's job names none. Its rows are not scored yet, so the step before stands in.
    """
    steps = getattr(job, "steps", (step - 1,) if step else ())
    return MeasureLoss(job.params if params is None else params, steps, (step, number))


def pooled_loss(losses: Iterable[Loss]) -> tuple[float, float]:
    """The mean and the root mean square over a client's jobs, or NaN if there is no sound one."""
    parts = [part for part in losses if part.rows > 0 and 0 <= part.mean_square < math.inf]
    if not (rows := sum(part.rows for part in parts)):
        return math.nan, math.nan
    mean = sum(part.rows * part.mean for part in parts) / rows
    return mean, math.sqrt(sum(part.rows * part.mean_square for part in parts) / rows)
