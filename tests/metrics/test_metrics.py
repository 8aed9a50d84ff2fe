import fairlearn.metrics as fairlearn
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn

from fairdrift.metrics.cells import cell_metrics, mean_over_cells
from fairdrift.metrics.overall import overall_metrics
from fairdrift.metrics.rates import Rate, gap, group_rates
from fairdrift.metrics.seeds import estimate
from fairdrift.metrics.summary import COUNTS, HISTOGRAMS, summarise, total
from fairdrift.metrics.table import pooled, to_table


def scored(classes, groups=3, rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    labels, group = rng.integers(classes, size=rows), rng.integers(groups, size=rows)
    odds = np.exp(rng.normal(size=(rows, classes)) + np.eye(classes)[labels] * group[:, None])
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    return group, labels, probabilities.argmax(axis=1), probabilities


def by_hand(*rows, classes=2):
    """From (group, label, prediction) rows, each prediction made with probability 0.8."""
    group, labels, predictions = np.array(rows).T
    probabilities = np.where(np.eye(classes)[predictions], 0.8, 0.2 / (classes - 1))
    return summarise("ab", group, labels, predictions, probabilities)


def test_two_classes_match_scikit_learn_and_fairlearn():
    group, y, predicted, probabilities = rows = scored(2)
    found = overall_metrics(summarise("abc", *rows))
    assert found.pop("auc") == pytest.approx(
        sklearn.roc_auc_score(y, probabilities[:, 1]), abs=5e-4
    )
    by = {"sensitive_features": group}
    assert found == pytest.approx(
        {
            "accuracy": sklearn.accuracy_score(y, predicted),
            "worst_group_accuracy": fairlearn.accuracy_score_group_min(y, predicted, **by),
            "balanced_accuracy": sklearn.balanced_accuracy_score(y, predicted),
            "gmean": stats.gmean(sklearn.recall_score(y, predicted, average=None)),
            "loss": sklearn.log_loss(y, probabilities),
            "parity_gap": fairlearn.demographic_parity_difference(y, predicted, **by),
            "opportunity_gap": fairlearn.equal_opportunity_difference(y, predicted, **by),
        }
    )


@pytest.mark.parametrize(("name", "average"), [("auc", "macro"), ("auc_micro", "micro")])
def test_auc_of_many_classes_matches_scikit_learn(name, average):
    _, y, _, probabilities = rows = scored(5)
    expected = sklearn.roc_auc_score(y, probabilities, multi_class="ovr", average=average)
    assert overall_metrics(summarise("abc", *rows))[name] == pytest.approx(expected, abs=5e-4)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 4), st.integers(0, 60), st.integers(0, 99))
def test_summaries_add_up_whatever_the_order_of_groups(classes, cut, seed):
    group, *rest = scored(classes, rows=60, seed=seed)
    whole = summarise("abc", group, *rest)
    first = summarise("abc", group[:cut], *(array[:cut] for array in rest))
    second = summarise("cba", 2 - group[cut:], *(array[cut:] for array in rest))
    table = to_table([("x", 1, 0, first), ("y", 1, 0, second)])
    for added in (total([first, second]), pooled(table, classes)):
        for field in COUNTS + HISTOGRAMS:
            np.testing.assert_allclose(getattr(added, field), getattr(whole, field))


def test_the_papers_metrics_on_a_cell_worked_by_hand():
    # a: recalls 1/2 and 1/2, precisions 1/2 and 1/2. b: recalls 1 and 2/3, precisions 1/2 and 1.
    rows = [(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 0, 0), (1, 1, 1), (1, 1, 1), (1, 1, 0)]
    cells = cell_metrics(to_table([("x", step, 0, by_hand(*rows)) for step in (1, 2, 3)]))
    assert mean_over_cells(cells) == pytest.approx(
        {
            "aeq": 2 / 3,
            "oeq": (1 / 2 + 3 / 4) / 2,
            "opp": (1 + 1 / 2) / 2,
            "accuracy": 5 / 8,
            "worst_group_accuracy": 1 / 2,
            "loss_disparity": np.log(4) / 4,
            "cumulative_loss_disparity": 3 * np.log(4) / 4,
        }
    )


def test_disjoint_classes_compare_each_groups_mean():
    rows = [(0, 0, 0), (0, 0, 2), (0, 1, 1), (1, 2, 2), (1, 2, 2), (1, 3, 3), (1, 3, 1)]
    table = to_table([("x", 1, 0, by_hand(*rows, classes=4))])
    cell = cell_metrics(table, disjoint_classes=True).row(0, named=True)
    assert cell["oeq"] == pytest.approx(1)  # recalls 1/2 and 1, against 1 and 1/2
    assert cell["opp"] == pytest.approx((1 + 1 / 2) / (2 / 3 + 1))


def test_a_group_with_no_positives_has_no_recall():
    summary = by_hand((0, 0, 0), (0, 0, 1), (1, 1, 1), (1, 0, 1))
    assert group_rates(summary)["true_positive_rate"]["a"] == Rate(0, 0)
    found = overall_metrics(summary)
    assert (found["opportunity_gap"], found["parity_gap"], found["accuracy"]) == (None, 0.5, 0.5)


def test_one_class_leaves_the_rest_computed():
    found = overall_metrics(by_hand((0, 0, 0), (1, 0, 1)))
    assert (found["auc"], found["balanced_accuracy"], found["accuracy"]) == (None, None, 0.5)


def test_zero_over_zero_is_undefined_not_fair():
    summary = by_hand((0, 1, 0), (1, 1, 0))
    cell = cell_metrics(to_table([("x", 1, 0, summary)])).row(0, named=True)
    assert (cell["aeq"], cell["oeq"], cell["opp"]) == (None, None, None)


@pytest.mark.parametrize(("hits", "out_of"), [(0, 3), (1, 1), (4, 5), (400, 500)])
def test_intervals_match_scipy(hits, out_of):
    expected = stats.binomtest(hits, out_of).proportion_ci(method="wilson")
    assert Rate(hits, out_of).interval() == pytest.approx(expected)


def test_the_same_rate_on_few_rows_gives_a_wide_gap():
    few, many = (gap({"a": own, "b": Rate(400, 500)}) for own in (Rate(4, 5), Rate(400, 500)))
    assert few.value == many.value == few.low == 0
    assert few.high > 0.4
    assert many.high < 0.06


def test_many_equal_groups_rarely_look_different():
    draws = np.random.default_rng(0).binomial(200, 0.3, (200, 12))
    gaps = [gap({str(group): Rate(hits, 200) for group, hits in enumerate(row)}) for row in draws]
    assert np.mean([found.low > 0 for found in gaps]) <= 0.07


def test_the_interval_over_seeds_matches_scipy():
    values = [0.91, 0.95, 0.92, 0.97]
    found, expected = estimate(values), stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(expected)
    assert estimate([0.9]).margin is None
