"""FedAvg rounds of the two CNNs, against channels-last torch with a process for each core.

Both sides take the same float32 SGD steps on the same images, on every core. The peer's images are
floats already, and it pays for sending parameters to its processes, as ours pays for decoding.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from time import perf_counter
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from benchmarks.ratio import Ratio
from fairdrift.core.randomness import keyed_rng
from fairdrift.data.images import load_images, to_unit
from fairdrift.data.rows import Rows, StepRows
from fairdrift.federation.client import Client
from fairdrift.federation.local import local_transport, worker_count
from fairdrift.federation.requests import Train, Training
from fairdrift.federation.round import average
from fairdrift.models.base import Inputs
from fairdrift.models.vision import DriftCnn, EdgeCnn

CLIENTS_PER_CORE, ROWS, EPOCHS, BATCH, ROUNDS = 2, 700, 3, 32, 4
JOBS = {"Drift CNN": (DriftCnn, "mnist"), "Edge CNN": (EdgeCnn, "fashion-mnist")}
# Stops glibc from giving large blocks back and faulting them in again at every batch.
TUNED = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
PEERS = {
    "torch, channels-last": ({}, False),
    "the same, allocator tuned": (TUNED, False),
    "the same, tuned, pooling before ReLU": (TUNED, True),
}

_worker = {}


def measure() -> list[Ratio]:
    ratios = []
    for job, (kind, dataset) in JOBS.items():
        train, _ = load_images(dataset)
        dealt = np.arange(CLIENTS_PER_CORE * worker_count(None) * ROWS) % len(train.y)
        shards = [(train.x[at], train.y[at]) for at in dealt.reshape(-1, ROWS)]
        ours = _ours(kind(), shards)
        for name, (environment, pool_first) in PEERS.items():
            with patch.dict(os.environ, environment):
                ratios.append(Ratio(job, ours, name, _peer(kind(), shards, pool_first)))
    return ratios


def _rate(one_round, params, clients):
    """Rows a second: the median of the rounds after the first."""
    seconds = []
    for number in range(ROUNDS):
        started = perf_counter()
        params = one_round(params, number)
        seconds.append(perf_counter() - started)
    return clients * ROWS * EPOCHS / median(seconds[1:])


def _ours(settings, shards):
    model = settings.build(Inputs((1, 28, 28), to_unit), 10, 0)
    clients = {
        str(at): Client(str(at), StepRows([Rows(x, y, np.zeros_like(y), ("0",))]), model, 0)
        for at, (x, y) in enumerate(shards)
    }
    with local_transport(clients, None) as transport:

        def one_round(params, number):
            job = Train(params, (0,), Training(epochs=EPOCHS, batch_size=BATCH), (number,))
            replies = transport({name: [job] for name in clients})
            return average(update for (update,) in replies.values()).params

        return _rate(one_round, model.init(keyed_rng(0, "init")), len(shards))


def _peer(settings, shards, pool_first):
    torch.manual_seed(0)
    start = {k: v.numpy() for k, v in settings.module((1, 28, 28), 10).state_dict().items()}
    context = multiprocessing.get_context("spawn")  # so that the allocator reads its variables
    setup = (settings, shards, pool_first)
    with ProcessPoolExecutor(worker_count(None), context, _start_worker, setup) as pool:

        def one_round(state, _):
            states = list(pool.map(_train, range(len(shards)), [state] * len(shards)))
            return {key: np.mean([each[key] for each in states], axis=0) for key in state}

        return _rate(one_round, start, len(shards))


def _start_worker(settings, shards, pool_first):
    torch.set_num_threads(1)
    network = settings.module((1, 28, 28), 10)
    if not pool_first:
        for at in [at for at, layer in enumerate(network) if isinstance(layer, nn.MaxPool2d)]:
            network[at], network[at + 1] = network[at + 1], network[at]
    _worker["network"] = network.to(memory_format=torch.channels_last)
    _worker["rate"] = settings.learning_rate
    _worker["shards"] = [(torch.tensor(to_unit(x)), torch.tensor(y).long()) for x, y in shards]


def _train(client, state):
    network, (x, y) = _worker["network"], _worker["shards"][client]
    network.load_state_dict({key: torch.from_numpy(value) for key, value in state.items()})
    optimizer = torch.optim.SGD(network.parameters(), lr=_worker["rate"])
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y)).split(BATCH):
            optimizer.zero_grad()
            batch = x[rows].to(memory_format=torch.channels_last)
            nn.functional.cross_entropy(network(batch), y[rows]).backward()
            optimizer.step()
    return {key: value.numpy() for key, value in network.state_dict().items()}
