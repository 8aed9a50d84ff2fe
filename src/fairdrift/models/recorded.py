"""An existing model that is being audited. All that is known of it is what it said."""

import numpy as np

from fairdrift.core.codec import Array
from fairdrift.models.base import Architecture, Batches, Inputs, Model, Params


class Recorded(Architecture):
    def build(self, inputs: Inputs, classes: int, seed: int) -> "RecordedModel":
        return RecordedModel(classes)


class RecordedModel(Model):
    """Each example is its own recorded probabilities. There are no parameters."""

    trainable = 0
    head = slice(0)

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def init(self, rng: np.random.Generator) -> Params:
        return np.zeros(0, np.float32)

    def predict(self, params: Params, x: Array) -> Array:
        return x

    def embed(self, params: Params, x: Array) -> Array:
        return x

    def train(
        self, params: Params, x: Array, y: Array, batches: Batches, rng: np.random.Generator
    ) -> Params:
        return params
