"""Training plans."""

import numpy as np

from fairdrift.models.base import Batches


def shuffled_epochs(rows: int, epochs: int, batch_size: int, rng: np.random.Generator) -> Batches:
    """Every row once an epoch, in a new order each time. An epoch's last batch may be short."""
    order = rng.permuted(np.tile(np.arange(rows, dtype=np.int32), (epochs, 1)), axis=1)
    starts = np.arange(epochs)[:, None] * rows + np.arange(0, rows, batch_size)
    return Batches(order.ravel(), np.append(starts, epochs * rows).astype(np.int32))
