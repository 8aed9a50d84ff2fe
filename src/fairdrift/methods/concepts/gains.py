"""Paired comparisons of two models on the same rows, group by group."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.data.rows import Rows
from fairdrift.metrics.shifts import HINT, LARGEST_LOSS
from fairdrift.metrics.summary import row_losses

NEGLIGIBLE = 0.003  # loss a row
CONVINCING = 2.0  # a log-likelihood ratio, at the least
MARGIN = 1 / 20  # of what a row of the best-served group gains: a smaller loss is not harm


@dataclass(frozen=True)
class Gain:
    """How much lower a rival's loss is. The total is the log-likelihood ratio in its favour."""

    rows: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / max(self.rows, 1)

    @property
    def error(self) -> float:
        """The standard error of the total."""
        return sqrt(max(self.squares - self.total * self.mean, 0))

    def __add__(self, other: "Gain") -> "Gain":
        return Gain(self.rows + other.rows, self.total + other.total, self.squares + other.squares)


Gains = dict[str, Gain]


def clipped_losses(rows: Rows, probabilities: Array) -> Array:
    return np.minimum(row_losses(rows.y, probabilities), LARGEST_LOSS)


def paired(rows: Rows, own: Array, rival: Array) -> Gains:
    """From two models' probabilities."""
    gain = clipped_losses(rows, own) - clipped_losses(rows, rival)
    sums = (np.bincount(rows.group, part).tolist() for part in (None, gain, gain * gain))
    return {
        group: Gain(count, total, squares)
        for group, count, total, squares in zip(rows.group_names, *sums, strict=False)
        if count
    }


def pooled(parts: Iterable[Gains]) -> Gains:
    sums: Gains = {}
    for part in parts:
        for group, gain in part.items():
            sums[group] = sums.get(group, Gain()) + gain
    return sums


def merit(gains: Gains) -> float:
    """A rank for rivals, in which a large group's noise does not drown a small group's gain."""
    return sum(gain.total / sqrt(gain.rows) for gain in gains.values())


def largest(gains: Gains, among: Collection[str]) -> float:
    """The most that one of these groups gains, or any group if none is named."""
    return max((gains[group].total for group in among or gains if group in gains), default=0.0)


def helped(gains: Gains) -> list[str]:
    """The groups that the rival clearly suits better."""
    return [
        group
        for group, gain in gains.items()
        if gain.total > CONVINCING + log(len(gains)) + gain.error / 2 + NEGLIGIBLE * gain.rows
    ]


def stands_out(group: str, gains: Gains) -> bool:
    """Whether the gain is this group's own, and not one that the whole site shares."""
    others = sum((gain for name, gain in gains.items() if name != group), Gain())
    return bool(others.rows) and gains[group].mean > 3 * others.mean


def harms(gains: Gains) -> bool:
    """Whether the rival is significantly worse for some group."""
    clear = [gain.mean for gain in gains.values() if gain.total > HINT * gain.error]
    margin = max(NEGLIGIBLE, MARGIN * max(clear, default=0))
    return any(
        -gain.total > max(HINT * gain.error, margin * gain.rows, 1) for gain in gains.values()
    )
