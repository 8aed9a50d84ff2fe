import math

import numpy as np
import pytest

import fairdrift
from fairdrift.data.scenarios import read_scenario
from fairdrift.runs.presets.toy_drift import CircleDrift, SeaDrift, SineDrift
from fairdrift.runs.settings import resolve_preset


def sea_share(threshold):
    above = 1 - threshold**2 / 200
    return 0.9 * above + 0.1 * (1 - above)


@pytest.mark.parametrize(
    ("kind", "shares"),
    [
        (SineDrift, [1 - math.cos(1), math.cos(1)]),
        (CircleDrift, [1 - math.pi * 0.15**2, 1 - math.pi * 0.25**2]),
        (SeaDrift, [sea_share(threshold) for threshold in (8, 9, 7, 9)]),
    ],
)
def test_the_share_of_ones_is_the_area(kind, shares):
    (cells,), _ = kind(cell_rows=50_000, alpha=0.25).deal(0, np.arange(len(shares))[None])
    assert [rows.y.mean() for rows in cells] == pytest.approx(shares, abs=0.007)
    assert cells[0].group_sizes() == {"0": 10_000, "1": 40_000}


@pytest.mark.parametrize("kind", [SeaDrift, SineDrift, CircleDrift])
def test_every_scenario_keeps_to_the_concepts_that_exist(kind):
    for name in kind.scenarios:
        assert read_scenario(name, kind.concept_count, kind.scenarios).max() < kind.concept_count


def test_every_default_is_a_setting():
    settings = resolve_preset("sea-drift", {"method": "feddrift"})
    assert settings.problem.defaults().keys() <= settings.flat().keys()


def test_the_papers_delta_goes_only_to_its_methods():
    eager, fair = (
        resolve_preset("sea-drift", {"method": name}).method
        for name in ("feddrift-eager", "fairfeddrift")
    )
    assert (eager.test, eager.delta) == ("accuracy", 0.04)
    assert fair == type(fair)()


@pytest.mark.parametrize("method", ["feddrift", "feddrift-eager"])
def test_feddrift_follows_the_flipped_sine(method, tmp_path):
    quick = {"rounds": 10, "cell_rows": 200, "hidden": 16, "learning_rate": 0.05}
    summary = fairdrift.run(
        "sine-drift", out=tmp_path, method=method, report=False, **quick
    ).summary
    assert summary["cells"]["settled"]["accuracy"] > 0.93
    steps = {int(alarm["client"]): int(alarm["step"]) for alarm in summary["alarms"]}
    assert [steps[client] for client in range(10)] == [6, 3, 4, 4, 8, 4, 6, 3, 5, 8]
