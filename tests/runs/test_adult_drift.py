import numpy as np
import pytest

import fairdrift
from fairdrift.data.adult import load_adult
from fairdrift.data.oversampling import smote
from fairdrift.data.rows import concatenate
from fairdrift.runs.presets.adult_drift import AdultDrift

adult = pytest.mark.data("adult")


@adult
@pytest.mark.parametrize("alpha", [0.1, 0.3])
def test_alpha_is_the_minoritys_size(alpha):
    batches, _ = AdultDrift(alpha=alpha).deal(0, np.zeros((2, 3), int))
    sizes = concatenate([rows for step in batches for rows in step]).group_sizes()
    assert sizes["0"] / sizes["1"] == pytest.approx(alpha, rel=1e-3)
    assert 7080 in sizes.values() or 41762 in sizes.values()  # one group is as published


@adult
@pytest.mark.parametrize(
    ("occupations", "jobs"),
    [
        ("as-published", ["Adm-clerical", "Exec-managerial"]),
        ("all", ["Adm-clerical", "Exec-managerial", "Prof-specialty", "Tech-support"]),
    ],
)
def test_concept_c_raises_the_minoritys_professional_women(occupations, jobs):
    preset, table = AdultDrift(alpha=0.16, occupations=occupations), load_adult()
    before, after = (preset.deal(0, np.array([[concept]]))[0][0][0] for concept in (0, 2))
    raised = table.filter(table["race"] != "White", table["occupation"].is_in(jobs), sex="Female")
    changed = before.y != after.y
    assert changed.sum() == len(raised.filter(income="<=50K"))
    assert not before.group[changed].any()


@adult
def test_fairfeddrift_is_fairer_than_feddrift_on_4_5(tmp_path):
    aeq = {
        method: fairdrift.run(
            "adult-drift",
            method=method,
            delta=0.5,
            scenario=4.5,
            out=tmp_path / method,
            report=False,
        ).summary["cells"]["settled"]["aeq"]
        for method in ("fairfeddrift", "feddrift")
    }
    assert aeq["fairfeddrift"] > max(0.92, aeq["feddrift"] + 0.02)


@pytest.mark.parametrize(("rows", "made"), [(1, 0), (3, 8)])
def test_oversampling_from_few_rows(rows, made):
    line = np.arange(rows, dtype=np.float32)[:, None] * [1, 2, 0]
    new = smote(line, 8, np.random.default_rng(0))
    assert len(new) == made
    np.testing.assert_allclose(new, new[:, :1] * [1, 2, 0])
    assert ((new[:, 0] >= 0) & (new[:, 0] <= 2)).all()
