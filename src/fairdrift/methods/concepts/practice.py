"""A client's part in a round: batches from its recent steps, each under its own concept."""

from dataclasses import dataclass

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.federation.client import Client, Request
from fairdrift.federation.requests import Update
from fairdrift.methods.concepts.balance import row_weights
from fairdrift.methods.concepts.correction import fit_correction, spill
from fairdrift.methods.concepts.samples import Holdout, sample
from fairdrift.models.base import Batches, Params

NEWEST_WEIGHT = 2.0  # of a row of this step, against an older one that is already learned
REFIT_STEPS = 2
SPILL_ROWS, SPILL_REMOVED = 256, 0.2  # in each round


@dataclass(frozen=True)
class Practised(Update):
    shares: dict[int, float]  # of the batches, by concept


@dataclass(frozen=True)
class Practise(Request[Practised]):
    """Reveals the parameters after some batches, and the number of rows that they came from.

    `params` is the shared network, then the correction of each of `concepts`. In the reply, a
    correction's place holds what that concept's batches did to the last layer.
    """

    params: Params
    concepts: tuple[int, ...]
    lessons: dict[int, tuple[int, ...]]  # the steps to draw from, by concept
    steps: tuple[int]  # the newest of them
    boosts: dict[str, float]
    contested: list[str]  # the groups that corrections are meant for
    holdout: Holdout | None
    batches: int
    batch_size: int
    key: tuple[int, ...]

    def run(self, client: Client) -> Practised:
        model, rng = client.model, client.rng("practise", *self.key)
        size = len(self.params) - len(self.concepts) * len(self.params[model.head])
        shared, corrections = self.params[:size], self.params[size:].reshape(len(self.concepts), -1)
        ladders = {concept: self._ladder(client, steps) for concept, steps in self.lessons.items()}
        changes, shares = np.zeros_like(corrections), {}
        for concept, count in self._turns(ladders, rng):
            place, rows = self.concepts.index(concept), client.history(self.lessons[concept])
            start, plan = shared.copy(), self._plan(ladders[concept], count, rng)
            start[model.head] += corrections[place]
            shared = model.train(start, rows.x, rows.y, plan, rng)
            changes[place] = shared[model.head] - start[model.head]
            shared[model.head] -= corrections[place]
            shares[concept] = count / self.batches

            drawn = rows.take(plan.order[:SPILL_ROWS])
            meant = np.isin(drawn.group_names, self.contested)[drawn.group]
            if corrections[place].any() and 0 < meant.sum() < len(meant):
                features = model.embed(shared, drawn.x)
                changes[place] -= SPILL_REMOVED * spill(features, corrections[place], meant)
        weight = sum(len(ladder) - 1 for ladder in ladders.values())
        params = np.concatenate([shared, changes.ravel()])
        return Practised(params, weight, self.batches * self.batch_size * bool(shares), shares)

    def _ladder(self, client: Client, steps: tuple[int, ...]) -> Array:
        """The running sum, from 0, of the rows' chances of being drawn."""

        def climb() -> Array:
            weights = row_weights(client.history(steps), self.boosts)
            if steps[-1:] == self.steps:
                group = client.history(self.steps).group
                newest = weights[len(weights) - len(group) :]
                newest *= NEWEST_WEIGHT
                if self.holdout:
                    # The rest of a group stands in for its held-out rows, to keep the groups' mix.
                    before = np.bincount(group, newest)
                    newest[self.holdout.positions(client)] = 0
                    newest *= (before / np.maximum(np.bincount(group, newest), 1))[group]
            return np.concatenate([[0], np.cumsum(weights)])

        return client.cached(("ladder", steps, self.holdout, *self.boosts.items()), climb)

    def _turns(self, ladders: dict[int, Array], rng: np.random.Generator) -> list[tuple[int, int]]:
        """Batches by concept, in random order. The present concept gets two thirds or more."""
        masses = np.array([ladder[-1] for ladder in ladders.values()])
        present = np.array([self.lessons[concept][-1:] == self.steps for concept in ladders])
        if not masses[present].any():
            return []
        masses[present] = max(masses[present].sum(), 2 * masses[~present].sum())
        bounds = np.cumsum([0, *masses]) / masses.sum() * self.batches
        turns = list(zip(ladders, np.diff((bounds + rng.random()).astype(int)), strict=True))
        return [
            (turns[at][0], int(turns[at][1])) for at in rng.permutation(len(turns)) if turns[at][1]
        ]

    def _plan(self, ladder: Array, batches: int, rng: np.random.Generator) -> Batches:
        """Evenly spaced draws, so that each row comes up about as often as its weight says."""
        draws = batches * self.batch_size
        rungs = (np.arange(draws) + rng.random(draws)) * (ladder[-1] / draws)
        order = np.searchsorted(ladder[1:-1], rungs, side="right").astype(np.int32)
        bounds = np.arange(0, draws + 1, self.batch_size, dtype=np.int32)
        return Batches(rng.permutation(order), bounds)

    def fits(self, reply: Practised) -> bool:
        return reply.shares.keys() <= self.lessons.keys()


@dataclass(frozen=True)
class Refit(Request[Update]):
    """Reveals a correction refitted to the step's rows with the shared network held still."""

    params: Array  # the correction
    shared: Params
    steps: tuple[int]
    boosts: dict[str, float]

    def run(self, client: Client) -> Update:
        if not len(rows := sample(client, *self.steps)):
            return Update(self.params, 0, 0)
        features, head = client.model.embed(self.shared, rows.x), self.shared[client.model.head]
        weights, correction = row_weights(rows, self.boosts), self.params
        for _ in range(REFIT_STEPS):
            correction = correction + fit_correction(features, rows, head + correction, weights)[0]
        return Update(correction, len(rows), REFIT_STEPS * len(rows))
