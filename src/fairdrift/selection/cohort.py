"""`cohort`: a round lasts as long as its slowest member, so the slow should train together.

Each client's time is tried as a ceiling, with the most-owed clients beneath it, and the cohort
with the best balance of time and debt trains. Debts grow until a slow round is worth its price.
"""

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.selection.base import Candidates, Selector

PRICE_OF_TIME = 3.5  # turns of mean debt that make up for one more median client's time
GROUP_WEIGHT = 4  # of a group's debt, against a client's own
OVERDUE = 15  # turns of debt past which a client trains, however slow it is
MOST_CEILINGS = 32


class Cohort(Selector):
    def choose(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Array:
        order = np.argsort(candidates.seconds)
        seconds, owed = candidates.seconds[order], _owed(candidates)[order]
        # Of equal debts take the slowest: it is free under this ceiling, and may not be later.
        owed += np.linspace(0, 1e-6, len(owed))
        price = PRICE_OF_TIME / seconds[len(seconds) // 2]

        cohort = best = np.arange(count)
        least, start = np.inf, count
        for end in np.unique(np.linspace(count, len(owed), MOST_CEILINGS).round().astype(int)):
            # The most owed beneath a ceiling are among the last cohort and those just let in.
            pool = np.concatenate([cohort, np.arange(start, end)])
            debts = owed[pool]
            kept = np.argpartition(debts, -count)[-count:]
            cohort, start = pool[kept], end
            cost = price * seconds[cohort.max()] - debts[kept].mean()
            if cost < least:
                least, best = cost, cohort
        return order[best]


def _owed(candidates: Candidates) -> Array:
    """A client's own debt, and its part in the debts of the groups whose rows it holds."""
    held = np.maximum(candidates.group_rows.sum(axis=1), 1)
    turns_behind = np.maximum(candidates.group_debt, 0) / held
    # A client that holds an average share of a group takes on just that group's debt.
    for_groups = len(candidates.rows) * (turns_behind / held) @ candidates.group_rows
    owed = candidates.debt + GROUP_WEIGHT * for_groups
    return owed + 1e6 * np.maximum(owed - OVERDUE, 0)
