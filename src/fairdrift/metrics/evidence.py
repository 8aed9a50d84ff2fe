"""Two-sample evidence from histograms, and how it adds up over steps."""

from dataclasses import dataclass

import numpy as np

from fairdrift.core.codec import Array

EXCESS, VARIANCE, SKEW, WEIGHT = range(4)
WOBBLE = 0.02  # in standard deviations of a row: what real data moves by from step to step anyway
TINY = 1e-9


def compare(old_rows: Array, old_powers: Array, new_rows: Array, new_powers: Array) -> Array:
    """How far the new rows' sum lies above what it would be if old and new were shuffled.

    The powers are the sums of the values, their squares and their cubes, on the first axis. The
    result has that excess, its exact second and third cumulants under shuffling, and the weight
    that turns the excess into a difference of means. All four add up over independent strata.
    """
    rows = np.maximum(old_rows + new_rows, 1.0)
    mean, squares, cubes = (old_powers + new_powers) / rows
    variance = np.maximum(squares - mean * mean, 0)
    third = cubes - 3 * mean * variance - mean**3
    pairs = old_rows * 1.0 * new_rows
    spread = pairs / np.maximum(rows - 1, 1)
    return np.stack(
        [
            new_powers[0] - new_rows * mean,
            variance * (spread + (WOBBLE * pairs / rows) ** 2),
            third * spread * (old_rows - new_rows) / np.maximum(rows - 2, 1),
            pairs / rows,
        ]
    )


def rise(evidence: Array, sign: int = 1) -> Array:
    """The excess as a normal deviate, or the shortfall with `sign` -1.

    A few large losses in a small group are far likelier than a normal tail allows, so the tail is
    that of the Poisson count with the same skew.
    """
    variance = evidence[VARIANCE] + TINY
    plain = sign * evidence[EXCESS] / np.sqrt(variance)
    skew = np.maximum(sign * evidence[SKEW] / variance**1.5, 1e-3)
    ratio = np.maximum(plain, 0) * skew
    deviance = np.maximum((1 + ratio) * np.log1p(ratio) - ratio, 0)
    return np.where(plain > 0, np.sqrt(2 * deviance) / skew, plain)


@dataclass
class Tally:
    """The evidence that each cell changed, for each step at which the change may have begun."""

    sums: Array  # [cumulant, start, *cell, *question]
    rows_before: Array  # [start, *cell]: the reference's rows when the change would have begun

    @classmethod
    def empty(cls, cell_axes: int, *questions: int) -> "Tally":
        cells = (0,) * cell_axes
        return cls(np.zeros((4, 0, *cells, *questions)), np.zeros((0, *cells)))

    def add(self, evidence: Array, reference_rows: Array, kept_starts: list[int]) -> None:
        """Take a step's evidence, and open a start at that step."""
        cells = reference_rows.shape
        before = grown(self.rows_before[kept_starts], (len(kept_starts) + 1, *cells))
        before[-1] = reference_rows
        # Rows from after a change join the reference, and dilute the later comparisons this much.
        share = np.minimum(before / np.maximum(reference_rows, 1), 1)
        share = share.reshape(share.shape + (1,) * (evidence.ndim - share.ndim))
        self.sums = grown(self.sums[:, kept_starts], (4, len(before), *evidence.shape[1:]))
        for sums, part, power in zip(self.sums, evidence, (1, 2, 3, 2), strict=True):
            sums += part * share**power
        self.rows_before = before

    def clear(self, cells: Array) -> None:
        """Forget the cells of a mask, which may also cover cells that are new since `add`."""
        cells = cells[tuple(map(slice, self.rows_before.shape[1:]))]
        self.sums[:, :, cells] = 0
        self.rows_before[:, cells] = 0


def grown(array: Array, shape: tuple[int, ...]) -> Array:
    """`array` with zeros after it, out to `shape` on the leading axes."""
    larger = np.zeros(shape + array.shape[len(shape) :], array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
