"""FedDrift's generated benchmarks (Jothimurugesan et al., 2023), in which all rows drift."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from fairdrift.core.codec import Array
from fairdrift.core.randomness import keyed_rng
from fairdrift.data.rows import Rows
from fairdrift.data.scenarios import CONCEPT_LETTERS, PUBLISHED
from fairdrift.models.base import Inputs
from fairdrift.runs.presets.drift import DriftPreset

# Y.cp and F.cp of the authors' repository: a word for each client, a letter for each step.
TWO_CONCEPTS = (
    "AAAAAABBBBB AAABBBBBBBB AAAABBBBBBB AAAABBBBBBB AAAAAAAABBB "
    "AAAABBBBBBB AAAAAABBBBB AAABBBBBBBB AAAAABBBBBB AAAAAAAABBB"
)
FOUR_CONCEPTS = (
    "AABBCCCDDAA AABBCCDDAAA AABBBCCCDDD AACCBBBDDDD AACCCCBBDDD "
    "AACCCDDDBBB AAAACCDDDCC AAAABBBCCCC AAADDDDBBCC AAAAAADDDDD"
)


def _scenarios(concepts: int) -> dict[str, str]:
    """The scenarios by name, with any concept past the last one read as the last."""
    beyond = dict.fromkeys(map(ord, CONCEPT_LETTERS[concepts:]), CONCEPT_LETTERS[concepts - 1])
    own = {"two-concepts": TWO_CONCEPTS} | (
        {"four-concepts": FOUR_CONCEPTS} if concepts > 3 else {}
    )
    return own | {name: words.translate(beyond) for name, words in PUBLISHED.items()}


class ToyDrift(DriftPreset):
    scenario: str = "two-concepts"
    alpha: float = Field(1, gt=0, le=1)
    cell_rows: int = Field(500, ge=1, le=1_000_000)
    method: Any = Field(None, exclude=True)  # the paper's δ suits only the paper's methods

    concept_count = 2
    scenarios = _scenarios(2)
    title: ClassVar[str]
    features: ClassVar[int] = 2
    paper_delta: ClassVar[float]

    @abstractmethod
    def draw(self, concept: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """A cell's features and labels."""

    def defaults(self) -> dict[str, Any]:
        own_test = {"test": "accuracy", "delta": self.paper_delta}
        return {
            "rounds": 100,
            "epochs": 5,
            "batch_size": 50,
            "most_batches": 50,
            "hidden": (2 * self.features,),
            "activation": "relu",
            "optimiser": "amsgrad",
            "learning_rate": 0.01,
            "weight_decay": 0.001,
        } | (own_test if self.method in ("feddrift", "feddrift-eager") else {})

    def describe(self) -> dict[str, Any]:
        return {
            "title": f"{self.title}, with drift for everyone",
            "classes": ("0", "1"),
            "notes": ("The rows are generated, and put into the two groups at random.",),
        }

    def deal(self, seed: int, concepts: Array) -> tuple[list[list[Rows]], Inputs]:
        minority = round(self.cell_rows * self.alpha / (1 + self.alpha))
        group = (np.arange(self.cell_rows) >= minority).astype(np.int32)

        def batch(step: int, client: int, concept: int) -> Rows:
            x, y = self.draw(concept, keyed_rng(seed, "draw", client, step))
            return Rows(x.astype(np.float32), y.astype(np.int32), group, ("0", "1"))

        return [
            [batch(step, client, concept) for client, concept in enumerate(row)]
            for step, row in enumerate(concepts)
        ], Inputs((self.features,))


class SeaDrift(ToyDrift):
    concept_count = 4
    scenarios = _scenarios(4)
    title = "SEA"
    features = 3
    paper_delta = 0.04

    def draw(self, concept: int, rng: np.random.Generator) -> tuple[Array, Array]:
        threshold = (8, 9, 7, 9)[concept]  # as in the authors' files; the textbook's last is 9.5
        x = rng.uniform(0, 10, (self.cell_rows, 3))
        return x, (x[:, 1] + x[:, 2] > threshold) ^ (rng.random(len(x)) < 0.1)


class SineDrift(ToyDrift):
    title = "SINE"
    paper_delta = 0.2

    def draw(self, concept: int, rng: np.random.Generator) -> tuple[Array, Array]:
        x = rng.random((self.cell_rows, 2))
        return x, (x[:, 1] <= np.sin(x[:, 0])) ^ (concept == 1)


class CircleDrift(ToyDrift):
    title = "CIRCLE"
    paper_delta = 0.1

    def draw(self, concept: int, rng: np.random.Generator) -> tuple[Array, Array]:
        centre, radius = (((0.2, 0.5), 0.15), ((0.6, 0.5), 0.25))[concept]
        x = rng.random((self.cell_rows, 2))
        return x, np.linalg.norm(x - centre, axis=1) > radius
