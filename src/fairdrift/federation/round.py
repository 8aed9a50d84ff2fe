"""The one round that every federated method uses: select, train, aggregate."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np

from fairdrift.federation.client import Request
from fairdrift.federation.conversation import Conversation
from fairdrift.federation.events import Event, Note
from fairdrift.federation.requests import Update
from fairdrift.federation.step import Step

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class RoundRecord(Event):
    table = "rounds"
    round: int
    trained: int  # clients whose updates were averaged


@dataclass(frozen=True)
class Outcome(Generic[Key]):
    means: dict[Key, Update]  # a model that nobody trained is absent
    updates: dict[str, dict[Key, Any]]  # what went into the means, by client
    idle: dict[str, Any]  # the replies to `otherwise`


def average(updates: Iterable[Update]) -> Update:
    """The weighted mean of updates, as an update that stands for them all."""
    parts = list(updates)
    weight = sum(part.weight for part in parts)
    params = np.zeros_like(parts[0].params)
    for part in parts:
        params += np.float32(part.weight / weight) * part.params
    return Update(params, weight, sum(part.rows_trained for part in parts))


def run_round(
    step: Step,
    number: int,
    jobs: Mapping[str, Mapping[Key, Request[Update]]],
    sizes: Mapping[str, Mapping[str, int]],
    otherwise: Mapping[str, Request[Any]] | None = None,
) -> Conversation[Outcome[Key]]:
    """Have some of the clients in `jobs` train, and average the updates that share a key.

    Each job is a request with a `params` field. `sizes` is each client's rows by group, for the
    selector. A client that is not chosen gets its request in `otherwise`, in the same message.
    """
    started = perf_counter()
    chosen = step.scheduling.choose(step.schedule, {client: sizes[client] for client in jobs})
    training = {client: list(jobs[client].values()) for client in chosen}
    resting = {name: [job] for name, job in (otherwise or {}).items() if name not in training}
    replies = yield {**training, **resting}

    updates: dict[str, dict[Key, Update]] = {}
    by_key: dict[Key, list[Update]] = {}
    for client in chosen:
        for (key, job), update in zip(jobs[client].items(), replies.get(client, ()), strict=False):
            if fault := _fault(job, update):
                step.record(Note(f"An update was left out of round {number}: {fault}.", client))
            elif update.weight > 0:
                updates.setdefault(client, {})[key] = update
                by_key.setdefault(key, []).append(update)
    means = {key: average(parts) for key, parts in by_key.items()}

    step.record(RoundRecord(number, len(updates)))
    step.cost.rows_trained += sum(mean.rows_trained for mean in means.values())
    step.cost.train_seconds += perf_counter() - started
    step.on_round()
    idle = {client: replies[client][0] for client in resting if client in replies}
    return Outcome(means, updates, idle)


def _fault(job: Any, update: Update) -> str | None:
    if update.params.shape != job.params.shape or update.params.dtype != job.params.dtype:
        return "it has the wrong shape"
    if not (np.isfinite(update.params).all() and np.isfinite(update.weight)):
        return "it holds values that are not finite"
    return None
