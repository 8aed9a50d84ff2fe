"""A selector in one file: whoever has waited longest goes next.

Run it with `python examples/add_selector.py DIR`, or from this folder use it in any command:

    fairdrift run fashion-edge --set selector=add_selector:LongestWait --out DIR
"""

import sys
from pathlib import Path

import numpy as np

import fairdrift
from fairdrift.core.codec import Array
from fairdrift.selection.base import Candidates, Selector, top


class LongestWait(Selector):
    def choose(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Array:
        return top(candidates.waited, count, rng)


def main(out: Path) -> None:
    for name, selector in {
        "longest-wait": LongestWait,
        "random": "random",
        "cohort": "cohort",
    }.items():
        run = fairdrift.run("fashion-edge", selector=selector, clock_only=True, out=out / name)
        facts = run.summary["selection"]
        print(
            f"{name}: Jain {facts['jain']:.3f}, {facts['wall_seconds']:.0f} wall seconds, "
            f"longest wait {facts['longest_wait']}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "selectors"))
