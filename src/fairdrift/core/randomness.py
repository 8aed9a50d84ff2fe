"""Randomness keyed by what it is for, so that no draw depends on the order of work."""

from hashlib import blake2b

import numpy as np


def keyed_rng(seed: int, purpose: str, *key: str | int) -> np.random.Generator:
    """The generator for `purpose` at `key`, usually (client, step, round)."""
    text = "\x1f".join(map(str, (seed, purpose, *key)))
    return np.random.default_rng(int.from_bytes(blake2b(text.encode(), digest_size=16).digest()))
