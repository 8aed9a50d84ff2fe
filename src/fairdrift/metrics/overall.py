"""The headline metrics of a summary. One that is undefined is None."""

from statistics import fmean

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.metrics.rates import gap, group_rates
from fairdrift.metrics.summary import Summary

GAPS = {"parity_gap": "selection_rate", "opportunity_gap": "true_positive_rate"}


def auc(positives: Array, negatives: Array) -> float | None:
    """The area under the ROC curve, from two histograms. Rows that share a bin count as ties."""
    pairs = float(positives.sum()) * float(negatives.sum())
    below = np.cumsum(negatives) - negatives / 2
    return float(positives @ below) / pairs if pairs else None


def overall_metrics(summary: Summary) -> dict[str, float | None]:
    """Gaps are absent where they do not apply: with one group, or more than two classes."""
    rows, correct = summary.rows.sum(axis=0), summary.correct.sum(axis=0)
    if not rows.any():
        return {}
    rates = group_rates(summary)
    recalls = correct[rows > 0] / rows[rows > 0]
    several_classes = len(recalls) > 1
    scores, others = summary.scores.sum(axis=0), summary.other_scores.sum(axis=0)
    binary = len(rows) == 2
    areas = [auc(scores[label], others[label]) for label in range(int(binary), len(rows))]
    metrics = {
        "accuracy": float(correct.sum() / rows.sum()),
        "worst_group_accuracy": min(
            rate.value for rate in rates["accuracy"].values() if rate.value is not None
        ),
        "balanced_accuracy": float(recalls.mean()) if several_classes else None,
        "gmean": float(recalls.prod() ** (1 / len(recalls))) if several_classes else None,
        "auc": fmean(area for area in areas if area is not None) if several_classes else None,
        "loss": float(summary.loss.sum() / rows.sum()),
    }
    if not binary:
        metrics["auc_micro"] = auc(scores.sum(axis=0), others.sum(axis=0))
    elif len(summary.groups) > 1:
        for name, rate in GAPS.items():
            found = gap(rates[rate])
            metrics[name] = found.value if found else None
    return metrics
