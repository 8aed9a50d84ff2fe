from math import inf

import numpy as np
import pytest
from streaming import generated

from fairdrift import UserError
from fairdrift.methods.csmote import ClassRows
from fairdrift.methods.fabboo import Boundary
from fairdrift.methods.faht import FairGain


def test_fabboo_lowers_the_boundary_to_the_score_that_repays_the_protected_group():
    boundary = Boundary("parity")
    for score in (0.1, 0.4, 0.3, 0.2):
        assert not boundary.decide_then_move(score, 1, True)
    for score in (0.1, 0.9):
        boundary.decide_then_move(score, 1, False)
    assert boundary.threshold == 0.2  # two of four are owed, so entry 2 of 0.4, 0.3, 0.2, 0.1
    assert boundary.decide_then_move(0.25, 0, True)
    assert not boundary.decide_then_move(0.25, 0, False)


def test_faht_merit_by_hand():
    left = {(False, 1): 30.0, (True, 1): 10.0}
    right = {(False, 0): 10.0, (True, 0): 30.0}
    # The split gains one bit. The groups' shares of positives go from 0.75 and 0.25 to equal.
    assert FairGain(0.01, "published").merit_of_split(left | right, [left, right]) == 0.5
    assert FairGain(0.01, "released").merit_of_split(left | right, [left, right]) == 1.0
    assert FairGain(0.01, "published").merit_of_split(left | right, [left | right, {}]) == -inf


def test_csmote_mixes_numbers_takes_the_commonest_category_and_forgets_with_the_seed():
    window = ClassRows()
    for row in ([0, 7], [1, 2], [2, 2], [3, 2], [900, 5]):
        window.append(np.array(row, float))
    made = np.array([window.synthesise(0, 1, 3, np.random.default_rng(s)) for s in range(20)])
    assert 0 < made[:, 0].min() < made[:, 0].max() < 3 and (made[:, 1] == 2).all()
    assert window.total == 25
    window.drop_oldest()
    for _ in range(5):
        window.append(np.array([4.0, 2]))
    assert window.total == 9 and window.rows[:, 0].tolist() == [1, 2, 3, 900, 4, 4, 4, 4, 4]


def test_the_baselines_learn_and_each_does_its_own_job(tmp_path):
    settings = {"rows": 4000, "drift": "none"}
    faht = generated(tmp_path / "faht", "faht", **settings).summary["metrics"]
    fabboo = generated(tmp_path / "fabboo", "fabboo", members=3, **settings).summary["metrics"]
    csmote = generated(tmp_path / "csmote", "csmote", **settings)
    # Once the classes are level, each real row calls for one of the other class.
    assert csmote.table("synthetic")["made"].sum() == pytest.approx(4000, abs=100)
    assert fabboo["parity_gap"] < 0.01 < 0.05 < csmote.summary["metrics"]["parity_gap"]
    for metrics in (faht, fabboo, csmote.summary["metrics"]):
        assert metrics["balanced_accuracy"] > 0.7


def test_several_clients_are_refused_with_the_reason(tmp_path):
    with pytest.raises(UserError, match="faht is centralised"):
        generated(tmp_path, "faht", clients=3)
