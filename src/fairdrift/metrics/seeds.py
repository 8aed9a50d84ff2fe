"""What several seeds say about a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

from fairdrift.metrics.rates import LEVEL


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # half the width of Student's interval; one seed gives none


def estimate(values: Sequence[float]) -> Estimate | None:
    from scipy.special import stdtrit

    if len(values) < 2:
        return Estimate(values[0], None) if values else None
    quantile = float(stdtrit(len(values) - 1, (1 + LEVEL) / 2))
    return Estimate(fmean(values), quantile * stdev(values) / sqrt(len(values)))
