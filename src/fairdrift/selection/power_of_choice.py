"""Power-of-Choice (Cho, Wang and Joshi): of a shortlist, those that the model serves worst."""

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.selection.base import Candidates, Selector, in_proportion, top

ASKED_FOR_EACH_PLACE = 2


class PowerOfChoice(Selector):
    def shortlist(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Array:
        asked = min(ASKED_FOR_EACH_PLACE * count, len(candidates.rows))
        return in_proportion(candidates.rows, asked, rng)

    def choose(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Array:
        return top(np.nan_to_num(candidates.loss), count, rng)  # a silent client comes last
