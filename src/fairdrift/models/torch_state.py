"""Borrowing torch's process-wide state, and handing it back as it was."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fairdrift.core.errors import UserError

CPU = torch.device("cpu")

_generators_lock = threading.RLock()


def find_device(name: str) -> torch.device:
    """The device called `cpu`, `cuda` or `cuda:N`."""
    choices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    full_name = "cuda:0" if name == "cuda" else name
    if full_name not in choices:
        raise UserError(
            f"Torch {torch.__version__} sees no device {name!r}. Choices: {', '.join(choices)}."
        )
    return torch.device(full_name)


def generators(device: torch.device) -> list[torch.Generator]:
    if device.type == "cpu":
        return [torch.default_generator]
    torch.cuda.init()
    return [torch.default_generator, torch.cuda.default_generators[device.index]]


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Layers draw from global generators, so one thread at a time seeds and uses them."""
    with _generators_lock:
        saved = [(generator, generator.get_state()) for generator in generators(device)]
        try:
            for generator, _ in saved:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in saved:
                generator.set_state(state)


class OneThread:
    """Torch on one thread, inside `with`. Several threads may be inside at once.

    Clients already fill the cores, and a sum that is split between threads rounds differently.
    """

    def __init__(self) -> None:
        self._usual = torch.get_num_threads()  # later, this may be another borrower's 1

    def __enter__(self) -> None:
        torch.get_num_threads()  # a thread's first call resets its count, so make it now
        torch.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        torch.set_num_threads(self._usual)
