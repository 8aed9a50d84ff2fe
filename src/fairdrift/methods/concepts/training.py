"""Rounds of training for the shared network and the corrections together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.federation.conversation import Conversation
from fairdrift.federation.round import run_round
from fairdrift.federation.step import Step
from fairdrift.methods.concepts.balance import boosts
from fairdrift.methods.concepts.practice import Practise, Practised, Refit
from fairdrift.methods.concepts.samples import Holdout
from fairdrift.methods.concepts.state import Concepts

# A client's budget in a round.
WANTED_BATCHES = 100  # the average gains far more from many small steps than from a few large ones
FEWEST_BATCHES, MOST_BATCHES = 20, 1_200
MOST_ROWS = 32_000
ROWS_A_PARAMETER = 4  # with more, a model is too small to overfit, and gets more passes
MOST_REPLAYED = 50_000


@dataclass
class Trainer:
    """One step's rounds, with Nesterov's momentum at the server."""

    state: Concepts
    step: Step
    momentum: float
    rounds_run: int = 0
    velocities: dict[int | None, Array] = field(default_factory=dict)  # None: the shared network

    def round(self, holdouts: Mapping[str, Holdout], rate: float = 1.0) -> Conversation[None]:
        state, step = self.state, self.step
        params = np.concatenate([state.shared, *state.corrections.values()])
        jobs = {name: {0: self._job(name, params, holdouts.get(name))} for name in step.sizes}
        outcome = yield from run_round(
            step, self.rounds_run, jobs, step.sizes, serving=state.params_of
        )
        self.rounds_run += 1
        if outcome.means:
            self._apply(outcome.means[0].params, [own[0] for own in outcome.updates.values()], rate)

    def refit(self) -> Conversation[None]:
        """Each client trained its correction on its own copy of the network, not on the mean."""
        state, step = self.state, self.step
        corrections, jobs = state.corrections, {}
        for client in step.sizes:
            own = state.concept_of(client)
            jobs[client] = {own: Refit(corrections[own], state.shared, (step.index,), state.boosts)}
        outcome = yield from run_round(
            step, self.rounds_run, jobs, step.sizes, serving=state.params_of
        )
        for concept, mean in outcome.means.items():
            state.concepts[concept].correction = mean.params

    def _job(self, client: str, params: Array, holdout: Holdout | None) -> Practise:
        lessons: dict[int, tuple[int, ...]] = {}
        rows = 0
        for lesson in reversed(self.state.sites[client].lessons):
            rows += lesson.rows
            if lessons and rows > MOST_REPLAYED:
                break
            lessons[lesson.concept] = (lesson.step, *lessons.get(lesson.concept, ()))
        # A drifted group gets its full share while its correction is on trial, to be judged after.
        drifted = dict.fromkeys(holdout.spared if holdout else (), 1.0)
        return Practise(
            params,
            tuple(self.state.concepts),
            lessons,
            (self.step.index,),
            self.state.boosts | boosts(self.step.sizes[client], drifted, 1.0),
            self.state.contested,
            holdout,
            *self._budget(sum(self.step.sizes[client].values())),
            (self.step.index, self.rounds_run),
        )

    @cached_property
    def _everyones_rows(self) -> int:
        return sum(sum(own.values()) for own in self.step.sizes.values())

    def _budget(self, rows: int) -> tuple[int, int]:
        """The number and the size of the batches for a client with this many new rows."""
        training = self.step.training
        size = min(max(rows // WANTED_BATCHES, ceil(training.batch_size / 4)), training.batch_size)
        passes = max(1, self._everyones_rows / (ROWS_A_PARAMETER * self.step.model.trainable))
        batches = max(passes * rows / size, min(FEWEST_BATCHES, rows))
        batches = min(batches, MOST_BATCHES, MOST_ROWS / size)
        return ceil(batches * training.epochs * self.state.pace), size

    def _apply(self, mean: Array, updates: list[Practised], rate: float) -> None:
        state, model = self.state, self.step.model
        shared, changes = np.split(mean.copy(), [len(state.shared)])
        moved = shared - state.shared
        learned = slice(model.trainable)  # buffers, such as running means, take the plain average
        shared[learned] = state.shared[learned] + rate * self._push(None, moved[learned])
        state.shared = shared
        if len(state.concepts) == 1:
            return
        weight = sum(update.weight for update in updates)
        by_concept = changes.reshape(len(state.concepts), -1)
        for (number, concept), change in zip(state.concepts.items(), by_concept, strict=True):
            if holders := [update for update in updates if number in update.shares]:
                share = sum(update.weight * update.shares[number] for update in holders) / weight
                reach = sum(update.weight for update in holders) / weight
                # What its holders did to the last layer, beyond what everyone's batches did.
                own = (change - share * moved[model.head]) / reach
                concept.correction = concept.correction + rate * self._push(number, own)

    def _push(self, part: int | None, change: Array) -> Array:
        self.velocities[part] = self.momentum * self.velocities.get(part, 0) + change
        return np.asarray(self.momentum * self.velocities[part] + change)
