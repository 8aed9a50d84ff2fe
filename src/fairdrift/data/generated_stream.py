"""A stream of any length, made as it is read, in which one group's concept changes on a schedule.

Eight normal numbers decide the label through a logistic curve. In the second concept, three of
them act the other way round for group 0. That leaves every base rate as it was.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.core.randomness import keyed_rng
from fairdrift.data.rows import Rows
from fairdrift.data.streams import StreamData

Drift = Literal["abrupt", "gradual", "recurring", "none"]

WEIGHTS = np.array(
    [
        [1.5, -1.2, 1.0, 1.5, -1.0, 0.7, 0.3, 0.0],
        [-1.5, 1.2, -1.0, 1.5, -1.0, 0.7, 0.3, 0.0],
    ],
    np.float32,
)
GROUP_LOG_ODDS = np.array([-2.0, -1.0], np.float32)
NUMBERS = WEIGHTS.shape[1]
INPUTS = NUMBERS + 2


def drifted_share(drift: Drift, position: Array) -> Array:
    """How many of group 0's rows follow the second concept, at positions from 0 to 1."""
    match drift:
        case "abrupt":
            return np.floor(position * 2)
        case "gradual":
            return np.clip(position * 4 - 2, 0, 1)
        case "recurring":
            return np.floor(position * 4) % 2
        case "none":
            return np.zeros_like(position)


@dataclass(frozen=True)
class GeneratedStream(StreamData):
    seed: int
    client: str
    length: int
    size: int  # rows a step
    minority: float
    shares: Array  # `drifted_share` at each step

    categories = (range(NUMBERS, INPUTS),)

    def rows(self, step: int) -> Rows:
        count = max(0, min(self.size, self.length - step * self.size))
        rng = keyed_rng(self.seed, "stream", self.client, step)
        for_group, for_concept, for_label = rng.random((3, count))
        group = (for_group >= self.minority).astype(np.int32)
        x = rng.standard_normal((count, INPUTS), np.float32)
        x[:, NUMBERS:] = group[:, None] == (0, 1)
        drifted = (group == 0) & (for_concept < (self.shares[step] if count else 0))
        first, second = WEIGHTS @ x[:, :NUMBERS].T
        log_odds = np.where(drifted, second, first) + GROUP_LOG_ODDS[group]
        y = for_label * (1 + np.exp(-log_odds)) < 1
        return Rows(x, y.astype(np.int32), group, ("0", "1"))
