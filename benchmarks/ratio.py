"""One speed claim: our rate and a peer's, measured in the same run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    job: str
    ours: float  # rows a second
    peer_name: str
    peer: float
