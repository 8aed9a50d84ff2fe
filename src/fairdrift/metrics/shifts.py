"""What the drift test measures, and when that points at one group.

A season changes how often each label occurs, but not the loss within a label. A new case mix
changes the scores, but not how often a label occurs at a given score. Drift changes both.
"""

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.metrics.evidence import EXCESS, TINY, VARIANCE, WEIGHT, compare, rise
from fairdrift.metrics.summary import BINS, LOGIT_LIMIT, Summary

LEVELS = 32  # the scores' bins are joined to this many
LARGEST_LOSS = 6.0
HINT = 2.0  # a deviate that can support an alarm, but not raise one
WITHIN_LABEL, GIVEN_SCORE = range(2)

_LOGITS = (np.arange(LEVELS) + 0.5) * (2 * LOGIT_LIMIT / LEVELS) - LOGIT_LIMIT
_LOSS_POWERS = np.minimum(np.logaddexp(0, -_LOGITS), LARGEST_LOSS) ** np.arange(1, 4)[:, None]


def histograms(summary: Summary, errors_only: bool) -> Array:
    """Rows by [group, label, has that label or not, level of that label's score]."""
    if not errors_only:
        both = np.stack([summary.scores, summary.other_scores], axis=2)
        return np.asarray(both.reshape(*both.shape[:3], LEVELS, BINS // LEVELS).sum(axis=-1))
    counts = np.zeros((*summary.rows.shape, 2, LEVELS), np.int64)
    counts[..., 0, -1] = summary.correct
    counts[..., 1, -1] = summary.predicted - summary.correct
    counts[..., 0, 0] = summary.rows - summary.correct
    counts[..., 1, 0] = summary.rows.sum(axis=1, keepdims=True) - counts.sum(axis=(2, 3))
    return counts


def loss_evidence(old: Array, new: Array) -> Array:
    """[cumulant, site, group, view, part]. The parts are two labels, or the sum of more."""
    present = new.any(axis=(2, 3, 4))
    old, new = old[present], new[present]

    def by_label(counts: Array) -> tuple[Array, Array]:
        return counts[:, :, 0].sum(axis=-1), np.moveaxis(counts[:, :, 0] @ _LOSS_POWERS.T, -1, 0)

    def by_score(counts: Array) -> tuple[Array, Array]:
        return counts.sum(axis=2), counts[:, :, 0] * _LOSS_POWERS[:, None, None]

    within = compare(*by_label(old), *by_label(new))
    given = compare(*by_score(old), *by_score(new)).sum(axis=-1)
    views = np.stack([within, given], axis=2)
    if views.shape[-1] > 2:
        views = views.sum(axis=-1, keepdims=True)
    evidence = np.zeros((4, *present.shape, *views.shape[2:]))
    evidence[:, present] = views
    return evidence


def label_evidence(old: Array, new: Array) -> Array:
    """[cumulant, site, label]: each label's share, within each group so that their mix is free."""
    old_rows, new_rows = old.sum(axis=2, keepdims=True), new.sum(axis=2, keepdims=True)
    old_rows, new_rows = np.broadcast_to(old_rows, old.shape), np.broadcast_to(new_rows, new.shape)
    return np.asarray(compare(old_rows, np.stack([old] * 3), new_rows, np.stack([new] * 3)).sum(2))


def directions(parts: Array) -> Array:
    """The loss may rise for either of two labels alone, or in all."""
    if parts.shape[-1] == 1:
        return parts
    return np.concatenate([parts, parts[..., :1] + parts[..., 1:]], axis=-1)


def singled_out(sums: Array) -> Array:
    """From [cumulant, ..., group, view, part], the deviates [..., group, direction].

    A group's loss must have risen, and by more than the other groups' change explains. Groups
    respond unequally to a shared change, so what is clear of the others' noise counts twice.
    """
    rest = sums.sum(axis=-3, keepdims=True) - sums
    weight, rest_weight = sums[WEIGHT], np.maximum(rest[WEIGHT], 0.5)
    row_variance = np.maximum(sums[VARIANCE] / (weight + TINY), rest[VARIANCE] / rest_weight)
    shared = weight * rest[EXCESS] / rest_weight
    noise = weight * weight * row_variance / rest_weight
    explained = shared + np.maximum(np.abs(shared) - np.sqrt(noise), 0)
    beyond = directions(sums[EXCESS] - explained) / np.sqrt(
        directions(sums[VARIANCE] + noise) + TINY
    )
    views = np.minimum(rise(directions(sums)), beyond)
    # A new case mix moves two labels' losses opposite ways, so their sum needs less of a check.
    views[..., GIVEN_SCORE, -1] *= 2
    return np.asarray(views.min(axis=-2))
