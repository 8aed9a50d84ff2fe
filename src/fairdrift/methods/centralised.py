"""What the stream baselines share: one client, and a learner made of river's trees.

A tree has no parameters to average or store. It lives in its client's cache, and a client that has
lost it, as in a resumed run, replays the stream.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.core.errors import UserError
from fairdrift.data.streams import StreamData
from fairdrift.federation.client import Client, Request
from fairdrift.federation.conversation import Conversation, ask
from fairdrift.federation.requests import Served
from fairdrift.federation.step import Step
from fairdrift.methods.base import Method
from fairdrift.methods.streaming import NO_PARAMS, Synthetic, require_two_classes
from fairdrift.metrics.summary import Summary
from fairdrift.models.base import Params

PROTECTED = "0"


class TreeLearner(ABC):
    """A row has a value for each number, then a code for each category."""

    synthetic = 0  # rows made so far

    @abstractmethod
    def predict_then_learn(self, row: Array, label: int, protected: bool) -> tuple[float, bool]:
        """The score of class 1 and the decision, both from before the label was read."""


def features(row: Array) -> dict[Any, float]:
    return dict(enumerate(row.tolist()))


def adaptive_tree(nominal: list[int]) -> Any:
    from river.tree import HoeffdingAdaptiveTreeClassifier

    # By default river multiplies each weight by a Poisson draw.
    return HoeffdingAdaptiveTreeClassifier(nominal_attributes=nominal, bootstrap_sampling=False)


@dataclass(frozen=True)
class NoParams:
    pass


class Centralised(Method[NoParams]):
    defaults: ClassVar[dict[str, Any]] = {"clients": 1}

    @abstractmethod
    def learner(self, nominal: list[int], rng: np.random.Generator) -> TreeLearner:
        """A fresh learner, for rows whose columns `nominal` hold categories."""

    def start(self, params: Params) -> NoParams:
        return NoParams()

    def serving(self, state: NoParams, client: str) -> Served:
        return Served(0, NO_PARAMS)

    def advance(self, state: NoParams, step: Step) -> Conversation[NoParams]:
        return self.learn(state, step)

    def learn(self, state: NoParams, step: Step) -> Conversation[NoParams]:
        require_two_classes(step)
        clients = step.agenda.clients
        if len(clients) > 1:
            raise UserError(
                f"{type(self).__name__.lower()} is centralised: its trees cannot be averaged "
                f"over {len(clients)} clients. Use clients=1, or a federated method such as facfed."
            )
        started = perf_counter()
        job = FeedTrees(step.index, self)
        for client, (summary, made) in (yield from ask(dict.fromkeys(clients, job))).items():
            step.record_scores(client, 0, summary)
            step.cost.rows_trained += int(summary.rows.sum()) + made
            if made:
                step.record(Synthetic(client, made, 0))
        step.cost.train_seconds += perf_counter() - started
        return state


@dataclass
class _Grown:
    learner: TreeLearner
    next_step: int = 0


@dataclass(frozen=True)
class FeedTrees(Request[tuple[Summary, int]]):
    """Reveals the summary of a block, and how many synthetic rows were made in it."""

    step: int
    method: Centralised

    def run(self, client: Client) -> tuple[Summary, int]:
        categories = client.data.categories if isinstance(client.data, StreamData) else ()
        rows = client.data.rows(self.step)
        numbers = categories[0].start if categories else rows.x.shape[1]

        def fresh() -> _Grown:
            nominal = list(range(numbers, numbers + len(categories)))
            return _Grown(self.method.learner(nominal, client.rng("trees")))

        grown = client.cached("trees", fresh)
        for step in range(grown.next_step, self.step + 1):
            block, made_before = client.data.rows(step), grown.learner.synthetic
            codes = (block.x[:, columns].argmax(axis=1) for columns in categories)
            compact = np.column_stack([block.x[:, :numbers], *codes])
            protected = [block.group_names[group] == PROTECTED for group in block.group]
            outputs = list(
                map(grown.learner.predict_then_learn, compact, block.y.tolist(), protected)
            )
        grown.next_step = self.step + 1
        scores, decisions = np.array(outputs, np.float32).reshape(-1, 2).T
        probabilities = np.column_stack([1 - scores, scores])
        summary = client.tally(self.step, 0, rows, decisions.astype(np.int32), probabilities)
        return summary, grown.learner.synthetic - made_before
