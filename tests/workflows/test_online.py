from copy import deepcopy

import numpy as np
import pytest
from river import evaluate, metrics

from fairdrift import OnlineClassifier, UserError


def stream(rows):
    rng = np.random.default_rng(0)
    for row in range(rows):
        sex, income = str(rng.choice(["f", "m"])), rng.normal(40_000, 9000)
        job = str(rng.choice(["a", "b"] if row < 500 else ["a", "b", "late"]))
        log_odds = (income - 45_000) / 4000 + 1.5 * (sex == "m") - 4 * (job == "late")
        x = {"sex": sex, "income": income if row % 50 else None, "job": job}
        yield x, bool(log_odds > rng.logistic())


def test_it_runs_under_river_and_closes_the_gap():
    gaps = {}
    for constraint in ("parity", None):
        model, score = OnlineClassifier("sex", constraint), metrics.BalancedAccuracy()
        assert evaluate.progressive_val_score(stream(4000), model, score).get() > 0.7
        twin, decisions = model.clone(), {"f": [], "m": []}
        for x, y in stream(4000):
            decisions[x["sex"]].append(twin.predict_one(x) or False)
            twin.learn_one(x, y)
        assert twin.predict_proba_one(x) == model.predict_proba_one(x)
        gaps[constraint] = abs(np.mean(decisions["f"]) - np.mean(decisions["m"]))
    assert gaps["parity"] < 0.03 < 0.1 < gaps[None]

    row = {"sex": "m", "income": 48_000}
    assert model.predict_one(row | {"job": "a"}) and not model.predict_one(row | {"job": "late"})
    assert model.predict_proba_one(row | {"job": "unseen"}) == model.predict_proba_one(row)


def test_a_copy_learns_on_as_the_original_does():
    model, rows = OnlineClassifier("sex"), list(stream(600))
    for x, y in rows[:300]:
        model.learn_one(x, y)
    copy = deepcopy(model)
    for x, y in rows[300:]:
        model.learn_one(x, y)
        copy.learn_one(x, y)
    assert copy.predict_proba_one(x) == model.predict_proba_one(x)


def test_labels_may_be_words_once_the_positive_one_is_named():
    model = OnlineClassifier("g", positive="yes")
    for label in ("yes", "no"):
        model.learn_one({"g": 0}, label)
    assert set(model.predict_proba_one({"g": 0})) == {"yes", "no"}


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"g": 0}, "yes", "positive="),
        ({"g": 2}, True, "two groups"),
        ({"h": 0}, True, "no 'g'"),
        ({"g": 0, "v": float("inf")}, True, "too large"),
    ],
)
def test_a_bad_row_is_refused_and_changes_nothing(x, y, message):
    model = OnlineClassifier("g")
    for group in (0, 1):
        model.learn_one({"g": group, "v": 3.0}, group)
    before = model.predict_proba_one({"g": 0, "v": 1.0})
    with pytest.raises(UserError, match=message):
        model.learn_one(x, y)
    assert model.predict_proba_one({"g": 0, "v": 1.0}) == before
