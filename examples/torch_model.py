"""Bring your own PyTorch model: `python examples/torch_model.py OUT`.

Four sites see two groups. From step 3, the labels of the smaller group flip at two of the sites.
"""

import sys

import numpy as np
from torch import nn

import fairdrift

SITES, STEPS, ROWS = ("north", "south", "east", "west"), 7, 400


def network(input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """Any module that maps a batch to logits."""
    return nn.Sequential(
        nn.Linear(input_shape[0], 32),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(32, classes),
    )


def batch(rng: np.random.Generator, drifted: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One site's (x, y, group) for one step."""
    x = rng.normal(size=(ROWS, 3))
    rural = rng.random(ROWS) < 0.15
    x[:, 2] += 6 * rural  # the groups differ in their features
    y = (x[:, 0] + x[:, 1] > 0) ^ (rural & drifted)
    return x, y, np.where(rural, "rural", "urban")


def main(out: str) -> None:
    rng = np.random.default_rng(0)
    clients = {
        site: [batch(rng, step >= 3 and site in ("east", "west")) for step in range(STEPS)]
        for site in SITES
    }
    for method in ("fedavg", "fairfeddrift"):
        result = fairdrift.run_arrays(
            clients,
            out=f"{out}/{method}",
            method=method,
            model=network,
            optimiser="adam",
            learning_rate=0.02,
            rounds=3,
            batch_size=50,
            report=False,  # `fairdrift report OUT/*` compares the two on one page
        )
        worst = result.summary["metrics"]["worst_group_accuracy"]
        print(f"{method}: the worst group's accuracy is {worst:.2f}")
        for alarm in result.summary["alarms"]:
            print(f"  drift for {alarm['group']} at {alarm['client']}, step {alarm['step']}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "torch-example")
