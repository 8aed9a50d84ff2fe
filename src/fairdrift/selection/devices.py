"""The simulated devices. Draws depend on the seed and the round alone, never on the rule."""

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.core.randomness import keyed_rng

SLOWEST = np.array([50, 1e5])  # rows a second, and bytes a second
FASTEST = np.array([200, 5e5])
BYTES_A_PARAMETER = 4


def draw_speeds(seed: int, clients: int, round_number: int = 0) -> Array:
    """[client, (compute, link)]. Static speeds are those of round 0, which is never played.

    Draws fill the array row by row, so a client that joins changes nobody else's.
    """
    return SLOWEST + (FASTEST - SLOWEST) * keyed_rng(seed, "speeds", round_number).random(
        (clients, 2)
    )


def seconds_needed(speeds: Array, rows: Array, parameters: Array | int) -> Array:
    return rows / speeds[:, 0] + BYTES_A_PARAMETER * parameters / speeds[:, 1]


def draw_mishaps(seed: int, clients: int, round_number: int) -> Array:
    """Three uniform draws for each client: whether it is there, whether it drops out, and when."""
    return keyed_rng(seed, "mishaps", round_number).random((clients, 3)).T


def assumed_speeds(observed: Array) -> Array:
    """A client that was never seen is taken to match the best, so that a greedy rule tries it."""
    best = np.nan_to_num(np.fmax.reduce(observed.T.copy(), axis=1), nan=1)
    return np.where(np.isnan(observed), best, observed)
