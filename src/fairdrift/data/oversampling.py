"""SMOTE (Chawla et al., 2002) within one set of rows."""

import numpy as np

from fairdrift.core.codec import Array


def smote(rows: Array, count: int, rng: np.random.Generator, neighbours: int = 5) -> Array:
    """`count` new rows, each on the line from a random row to one of its nearest neighbours."""
    from scipy.spatial import KDTree

    neighbours = min(neighbours, len(rows) - 1)
    if count < 1 or neighbours < 1:
        return rows[:0]
    seeds = rng.integers(len(rows), size=count)
    distinct, position = np.unique(seeds, return_inverse=True)
    nearest = KDTree(rows, leafsize=32, balanced_tree=False).query(rows[distinct], neighbours + 1)[
        1
    ]
    partners = nearest[position, 1 + rng.integers(neighbours, size=count)]
    along = rng.random((count, 1), dtype=np.float32)
    return rows[seeds] + along * (rows[partners] - rows[seeds])
