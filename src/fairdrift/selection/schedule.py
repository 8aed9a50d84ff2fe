"""What the round asks of selection."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fairdrift.core.options import Options


@dataclass
class Schedule:
    """The part of the server's state that selection keeps."""

    counts: dict[str, int] = field(default_factory=dict)

    def facts(self) -> dict[str, Any]:
        """The `selection` entry of summary.json."""
        return {"counts": list(self.counts.values())}


class Scheduling(Options):
    def choose(self, schedule: Schedule, sizes: Mapping[str, Mapping[str, int]]) -> list[str]:
        for client in sizes:
            schedule.counts[client] = schedule.counts.get(client, 0) + 1
        return list(sizes)
