"""Auditing, as a method that learns nothing: score every step, and test it for drift."""

import numpy as np
from pydantic import Field

from fairdrift.federation.conversation import Conversation, ask
from fairdrift.federation.events import Alarm
from fairdrift.federation.requests import Score, Served
from fairdrift.federation.step import Step
from fairdrift.methods.base import Method
from fairdrift.metrics.drift import Watch, observe
from fairdrift.models.base import Params


class Audit(Method[Watch]):
    probabilities: bool = Field(False, exclude=True)  # found in the data; else errors are tested
    threshold: float | None = None

    def start(self, params: Params) -> Watch:
        return Watch(errors_only=not self.probabilities)

    def serving(self, state: Watch, client: str) -> Served:
        threshold = self.threshold if self.probabilities and self.threshold is not None else 0.5
        return Served(0, np.zeros(0, np.float32), threshold)

    def advance(self, state: Watch, step: Step) -> Conversation[Watch]:
        scores = {
            name: Score(step.index, self.serving(state, name)) for name in step.agenda.clients
        }
        for client, summary in (yield from ask(scores)).items():
            step.record_scores(client, 0, summary)
        return (yield from self.learn(state, step))

    def learn(self, state: Watch, step: Step) -> Conversation[Watch]:
        for finding in observe(state, step.index, step.summaries):
            step.record(Alarm(**vars(finding)))
        yield from ()  # it asks the clients nothing more
        return state
