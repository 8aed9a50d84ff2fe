import numpy as np
import polars as pl
import pytest
from river.drift.binary import EDDM
from streaming import block, generated, on_arrays

import fairdrift
from fairdrift import UserError
from fairdrift.methods.facfed import FacFed, FacFedMemory
from fairdrift.methods.facfed_kernels import cfsote, eddm_update, work_through
from fairdrift.models.base import Inputs
from fairdrift.models.hedge import Hedge

IS_NUMBER = np.array([1, 1, 0, 0, 0, 0, 0], np.float32)  # then a category of 3, then the group


def signals(errors):
    state = FacFedMemory.empty(0).eddm
    return [eddm_update(state, bool(wrong)) for wrong in errors]


@pytest.mark.parametrize("seed", range(4))
def test_eddm_agrees_with_river(seed):
    rng = np.random.default_rng(seed)
    errors = rng.random(6000) < rng.uniform(0.02, 0.9, 12).repeat(500)
    reference, expected = EDDM(), []
    for wrong in errors:
        reference.update(wrong)
        expected.append(reference.drift_detected)
    assert sum(expected) > 2
    assert signals(errors) == expected


def test_eddm_signals_only_after_right_predictions_turn_wrong():
    found = np.flatnonzero(signals([False] * 1000 + [True] * 1000))
    assert len(found) == 1 and found[0] >= 1000


def window_of(cells):
    """Numbers near 10 * label; positives hold only the first two values of the category."""
    rng, cells = np.random.default_rng(0), np.array(cells)
    label, group = cells % 2, cells // 2
    category = np.where(label, rng.integers(2, size=len(cells)), 2)
    rows = np.column_stack(
        [10 * label + rng.random(len(cells)), label * 0 + 4, np.eye(3)[category], np.eye(2)[group]]
    )
    memory = FacFedMemory.empty(200).for_kernel(7)
    memory.window[: len(cells), :7], memory.cells[: len(cells)] = rows, cells
    memory.filled[:4] = np.bincount(cells, minlength=4)
    return memory


@pytest.mark.parametrize("cell", range(4))
def test_synthetic_rows_hold_valid_categories_and_their_own_group(cell):
    made = cfsote(window_of([0, 1, 2, 3] * 20), IS_NUMBER, cell, 50)
    label, group = cell % 2, cell // 2
    assert len(made) == 50 and len(np.unique(made[:, 0])) > 40
    assert (np.floor(made[:, 0]) == 10 * label).all() and (made[:, 1] == 4).all()
    allowed = {(1, 0, 0), (0, 1, 0)} if label else {(0, 0, 1)}
    assert set(map(tuple, made[:, 2:5].tolist())) <= allowed
    assert (made[:, 5:] == np.eye(2)[group]).all()


def test_synthetic_rows_lie_towards_the_five_nearest_positives_of_either_group():
    memory = window_of([1] + [3] * 8 + [0])
    memory.window[:10] = 0
    memory.window[:10, 0] = [0, 9, 1, 8, 2, 3, 7, 4, 5, -0.5]
    made = cfsote(memory, IS_NUMBER, 1, 500)[:, 0]
    assert made.min() >= 0 and 4 < made.max() <= 5


@pytest.mark.parametrize(
    ("cells", "cell", "count"),
    [([0, 0, 0], 0, 9), ([0, 2, 2], 0, 0), ([1, 3], 1, 9), ([1, 0], 1, 0), ([3, 3], 1, 0)],
)
def test_few_rows_shrink_the_neighbourhood_or_skip_the_oversampling(cells, cell, count):
    made = cfsote(window_of(cells), IS_NUMBER, cell, 9)
    assert len(made) == count and np.isfinite(made).all()


def test_the_window_holds_the_latest_rows_and_no_more():
    model = Hedge().build(Inputs((1,)), 2, 0)
    network = model.network(model.init(np.random.default_rng(0)))
    memory, labels = FacFedMemory.empty(40).for_kernel(1), np.arange(58, dtype=np.int32) % 2
    groups = (np.arange(58) >= 28).astype(np.int32)
    rows = np.ones((58, 1), np.float32), labels, groups
    assert work_through(network, memory, FacFed().cfsote().rule(), rows, False, 0)[1] == 0
    assert memory.filled[:4].tolist() == [5, 5, 15, 15]


@pytest.mark.parametrize("constraint", ["parity", "opportunity"])
@pytest.mark.parametrize("behind", [-1, 1])
def test_facfed_closes_the_gap_whichever_group_is_behind(constraint, behind, tmp_path):
    rng = np.random.default_rng(0)
    shifts = {"a": 0.3 * behind - 0.5, "b": -0.3 * behind - 0.5}
    clients = {name: [block(rng, shifts) for _ in range(40)] for name in "xy"}
    for steps in clients.values():  # it can tell the groups apart only if it reads them
        steps[:] = [(np.column_stack([x, g == "a", g == "b"]), y, g) for x, y, g in steps]
    plain = on_arrays(tmp_path / "acfed", "acfed", clients).summary["metrics"]
    fair = on_arrays(tmp_path / "facfed", "facfed", clients, constraint=constraint)
    gap = f"{constraint}_gap"
    assert fair.summary["metrics"][gap] < 0.04 < 0.1 < plain[gap]


def test_synthetic_rows_are_trained_on_and_never_scored(tmp_path):
    run = generated(tmp_path, "facfed")
    made = run.table("synthetic")["made"].sum()
    assert made > 0 and run.summary["cost"]["rows_trained"] == 12_000 + made
    assert run.total.rows.sum() == len(pl.read_parquet(tmp_path / "scored.parquet")) == 12_000


def test_facfed_refuses_a_third_group_and_acfed_does_not(tmp_path):
    rng = np.random.default_rng(0)
    clients = {"x": [block(rng, {"a": 0, "b": 0}), block(rng, {"c": 0})]}
    assert on_arrays(tmp_path / "acfed", "acfed", clients).total.groups == ("a", "b", "c")
    with pytest.raises(UserError, match="two groups"):
        on_arrays(tmp_path / "facfed", "facfed", clients)


@pytest.mark.parametrize("method", ["facfed", "auto", "faht"])
def test_four_classes_are_refused(method, tmp_path):
    step = (np.eye(4), np.arange(4), ["a", "b"] * 2)
    with pytest.raises(UserError, match="two classes"):
        on_arrays(tmp_path, method, {"x": [step, step]})


@pytest.mark.parametrize("method", ["facfed", "auto"])
def test_another_kind_of_model_is_refused(method, tmp_path):
    with pytest.raises(UserError, match="hedge"):
        generated(tmp_path, method, model="dense")


def test_a_rate_that_diverges_is_named(tmp_path):
    with pytest.raises(UserError, match="learning_rate"):
        generated(tmp_path, "facfed", learning_rate=1e6)


@pytest.mark.data("bank")
def test_facfed_on_bank_reaches_the_paper(tmp_path):
    run = fairdrift.run("bank-stream", method="facfed", out=tmp_path, jobs=1, report=False)
    assert run.summary["metrics"]["balanced_accuracy"] >= 0.815
    assert run.summary["metrics"]["parity_gap"] <= 0.01
