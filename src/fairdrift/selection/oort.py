"""Oort (Lai et al.): prefer clients with much to teach, unless they would hold the round up."""

import math

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.selection.base import Candidates, Selector, in_proportion

FIRST_EXPLORATION, EXPLORATION_DECAY, LEAST_EXPLORATION = 0.9, 0.98, 0.2
CLIP_PERCENTILE = 95
NEAR_THE_TOP = 0.95  # of the lowest score that would win a place outright
FIRST_PERCENTILE, PERCENTILE_STEP, PACER_WINDOW = 30, 5, 20


class Oort(Selector):
    reads_losses = True

    def choose(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Array:
        utility = candidates.rows * candidates.loss_rms
        tried, untried = np.flatnonzero(~np.isnan(utility)), np.flatnonzero(np.isnan(utility))
        exploration = FIRST_EXPLORATION * EXPLORATION_DECAY ** (candidates.round - 1)
        explorers = round(count * max(exploration, LEAST_EXPLORATION))
        explorers = min(max(explorers, count - len(tried)), len(untried))

        patience = np.percentile(candidates.seconds, _pace(candidates, utility))
        penalty = np.minimum(patience / candidates.seconds, 1) ** 2
        explored = untried[in_proportion((candidates.rows * penalty)[untried], explorers, rng)]
        if not (places := count - explorers):
            return explored

        last_trained = np.maximum(candidates.round - 1 - candidates.waited[tried], 1)
        staleness = np.sqrt(0.1 * math.log(candidates.round) / last_trained)
        scores = (_scaled(utility[tried]) + staleness) * penalty[tried]
        admitted = scores >= NEAR_THE_TOP * np.partition(scores, -places)[-places]
        exploited = tried[admitted][in_proportion(scores[admitted], places, rng)]
        return np.concatenate([explored, exploited])


def _scaled(utility: Array) -> Array:
    clipped = np.minimum(utility, np.percentile(utility, CLIP_PERCENTILE))
    return (clipped - clipped.min()) / (np.ptp(clipped) or 1)


def _pace(candidates: Candidates, utility: Array) -> float:
    """The percentile of duration to wait for, raised when a window gains less than the last."""
    memory = candidates.memory
    percentile = memory.get("percentile", FIRST_PERCENTILE)
    gained = memory.get("gained", 0) + float(np.nansum(utility[candidates.waited == 0]))
    if candidates.round % PACER_WINDOW == 0:
        if gained < memory.get("gained before", 0):
            percentile = min(percentile + PERCENTILE_STEP, 100)
        memory["gained before"], gained = gained, 0
    memory.update(percentile=percentile, gained=gained)
    return percentile
