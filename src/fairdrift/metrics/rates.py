"""Each group's rates, the gaps between groups, and how sure we are of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist

from fairdrift.metrics.summary import Summary

LEVEL = 0.95
FEWEST_ROWS = 30  # a rate on fewer rows is shown, but supports no verdict


@dataclass(frozen=True)
class Rate:
    hits: int
    out_of: int

    @property
    def value(self) -> float | None:
        return self.hits / self.out_of if self.out_of else None

    def interval(self, level: float = LEVEL) -> tuple[float, float]:
        """Wilson's score interval, which holds up at 0 of 3 as well as at 400 of 500."""
        z = NormalDist().inv_cdf((1 + level) / 2)
        spread = self.hits * (self.out_of - self.hits) / max(self.out_of, 1) + z * z / 4
        centre, half, scale = self.hits + z * z / 2, z * sqrt(spread), self.out_of + z * z
        return max(0.0, (centre - half) / scale), min(1.0, (centre + half) / scale)


@dataclass(frozen=True)
class Gap:
    """The largest group's rate minus the smallest."""

    value: float
    low: float
    high: float
    largest: str
    smallest: str


def group_rates(summary: Summary) -> dict[str, dict[str, Rate]]:
    """Rates by name, then by group. With two classes, class 1 is the positive one."""
    rows, correct, predicted = summary.rows, summary.correct, summary.predicted
    everyone = rows.sum(axis=1)
    fractions = {"accuracy": (correct.sum(axis=1), everyone)}
    if rows.shape[1] == 2:
        fractions |= {
            "base_rate": (rows[:, 1], everyone),
            "selection_rate": (predicted[:, 1], everyone),
            "true_positive_rate": (correct[:, 1], rows[:, 1]),
            "false_positive_rate": (rows[:, 0] - correct[:, 0], rows[:, 0]),
            "precision": (correct[:, 1], predicted[:, 1]),
        }
    return {
        name: {
            group: Rate(int(hits), int(out_of))
            for group, hits, out_of in zip(summary.groups, *fraction, strict=True)
        }
        for name, fraction in fractions.items()
    }


def gap(rates: Mapping[str, Rate]) -> Gap | None:
    """Undefined unless two groups have a rate.

    Every pair gets Newcombe's interval, widened for the number of pairs, so that picking the two
    extremes of many groups does not pass chance off as a gap.
    """
    values = {group: rate.value for group, rate in rates.items() if rate.value is not None}
    if len(values) < 2:
        return None
    level = 1 - (1 - LEVEL) / (len(values) * (len(values) - 1) / 2)
    margins = []
    for group, value in values.items():
        low, high = rates[group].interval(level)
        margins.append((value, value - low, high - value))
    bounds = [
        (a - b - hypot(a_below, b_above), a - b + hypot(a_above, b_below))
        for i, (a, a_below, a_above) in enumerate(margins)
        for j, (b, b_below, b_above) in enumerate(margins)
        if i != j
    ]
    smallest, *_, largest = sorted(values, key=values.__getitem__)
    return Gap(
        values[largest] - values[smallest],
        max(0.0, *(low for low, _ in bounds)),
        max(high for _, high in bounds),
        largest,
        smallest,
    )
