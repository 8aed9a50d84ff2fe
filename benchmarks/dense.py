"""`adult-drift` against FedAvg as one jit + vmap + scan JAX function, on the same network."""

from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import fairdrift
from benchmarks.ratio import Ratio

CLIENTS, ROWS, EPOCHS, BATCH, INPUTS, HIDDEN, RATE = 10, 780, 10, 10, 14, 10, 0.1


def jax_rate(rounds: int = 40) -> float:
    """Rows a second. The peer is given its shuffles for free, and its compilation is not timed."""
    import jax
    import jax.numpy as jnp

    def loss(params, x, y):
        logits = jnp.tanh(x @ params[0] + params[1]) @ params[2] + params[3]
        return jnp.mean(jax.nn.softplus(logits) - y * logits)

    def local_training(params, x, y, order):
        def sgd(params, batch):
            slopes = jax.grad(loss)(params, *batch)
            return jax.tree.map(lambda p, slope: p - RATE * slope, params, slopes), None

        return jax.lax.scan(sgd, params, (x[order], y[order]))[0]

    @jax.jit
    def fedavg_round(params, x, y, order):
        trained = jax.vmap(local_training, (None, 0, 0, 0))(params, x, y, order)
        return jax.tree.map(lambda p: p.mean(axis=0), trained)

    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.random((CLIENTS, ROWS, INPUTS), np.float32))
    y = (x[..., 0] > 0.75).astype(np.float32)
    order = rng.permuted(np.tile(np.arange(ROWS), (CLIENTS, EPOCHS, 1)), axis=2)
    order = jnp.asarray(order.reshape(CLIENTS, -1, BATCH))
    shapes = ((INPUTS, HIDDEN), (HIDDEN,), (HIDDEN,), ())
    params = [jnp.asarray(rng.normal(0, 0.05, shape), np.float32) for shape in shapes]
    seconds = []
    for _ in range(rounds):
        started = perf_counter()
        params = jax.block_until_ready(fedavg_round(params, x, y, order))
        seconds.append(perf_counter() - started)
    return CLIENTS * ROWS * EPOCHS / median(seconds[1:])


def our_rate(**settings: object) -> float:
    with TemporaryDirectory() as out:
        run = fairdrift.run("adult-drift", scenario="4.5", out=out, report=False, **settings)
        return run.summary["cost"]["rows_trained"] / run.summary["cost"]["train_seconds"]


def measure() -> list[Ratio]:
    ours = {
        method: median(our_rate(method=method, seed=seed) for seed in range(3))
        for method in ("fairfeddrift", "fedavg")
    }
    peer = jax_rate()
    return [
        Ratio(f"Adult network, {method}", rate, "JAX, jit + vmap + scan", peer)
        for method, rate in ours.items()
    ]
