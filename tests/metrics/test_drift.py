from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import poisson

from fairdrift.core import codec
from fairdrift.core.randomness import keyed_rng
from fairdrift.metrics import evidence
from fairdrift.metrics.drift import FALSE_ALARM_RATE, Finding, Watch, observe, rebase
from fairdrift.metrics.summary import summarise

GROUPS = ("few", "many")
BOTH_READINGS = pytest.mark.parametrize("errors_only", [False, True])


def scored(group, label, score, names=GROUPS):
    return summarise(names, group, label, (score > 0.4) * 1, np.column_stack([1 - score, score]))


def year(seed, *, sites=5, rows=1000, season=0.0, mix=0.0, flipped=lambda step, site, group: 0):
    """Twelve steps of summaries. Each site and group has its own features, risk and slope."""
    rng = keyed_rng(seed, "year")
    offset, centre = rng.normal(0, 0.5, (2, sites, 2))
    slope, phase = rng.uniform(1, 2.2, (sites, 2)), rng.uniform(0, 6, sites)
    for step in range(12):
        summaries = {}
        for site in range(sites):
            group = (rng.random(rows) > 0.1) * 1
            x = rng.normal(centre[site, group] + mix * np.cos(phase[site]) * step / 11)
            risk = slope[site, group] * x + offset[site, group] - 1
            label = rng.logistic(size=rows) < risk + season * np.sin(step / 2 + phase[site])
            label ^= rng.random(rows) < flipped(step, site, group)
            summaries[str(site)] = scored(group, label * 1, expit(1.5 * x - 1))
        yield summaries


def findings(steps, errors_only=False, watch=None):
    watch = watch or Watch(errors_only)
    return [(at, found) for at, step in enumerate(steps) for found in observe(watch, at, step)]


def of_kind(kind, found):
    return [(at, each) for at, each in found if each.kind == kind]


def test_the_cumulants_are_those_of_every_shuffle(monkeypatch):
    monkeypatch.setattr(evidence, "WOBBLE", 0)
    values = np.array([0.1, 0.2, 0.2, 0.4, 1.0, 6.0, 0.3, 3.0])
    powers = values ** np.arange(1, 4)[:, None]
    sums = np.array([sum(picked) for picked in combinations(values, 2)])
    centred = sums - sums.mean()
    found = evidence.compare(np.array(6), powers[:, :6].sum(1), np.array(2), powers[:, 6:].sum(1))
    assert found == pytest.approx([3.3 - sums.mean(), sums.var(), (centred**3).mean(), 1.5])


def test_a_few_rare_events_are_not_taken_for_many_deviations():
    count, expected = 4, 0.5  # 4.9 standard deviations, and yet one in 570
    deviate = evidence.rise(np.array([count - expected, expected, expected, 1]))
    assert poisson.sf(count - 1, expected) > 1e-4 and 2.7 < deviate < 3.3


@BOTH_READINGS
@pytest.mark.parametrize("rows", [100, 1000])
def test_the_false_alarm_rate_holds_for_sites_that_differ(errors_only, rows):
    alarmed = [bool(findings(year(seed, rows=rows), errors_only)) for seed in range(100)]
    assert np.mean(alarmed) <= FALSE_ALARM_RATE


@BOTH_READINGS
def test_seasons_and_a_new_case_mix_are_not_a_groups_drift(errors_only):
    years = [findings(year(seed, season=0.7, mix=1), errors_only) for seed in range(60)]
    assert np.mean([bool(of_kind("group", found)) for found in years]) <= FALSE_ALARM_RATE
    assert all(of_kind("base-rate", found) for found in years)


@BOTH_READINGS
def test_a_reversed_outcome_is_named_once_by_site_group_and_step(errors_only):
    steps = year(0, season=0.3, flipped=lambda at, site, group: (group == 0) * (site < 2 <= at - 4))
    watch = Watch(errors_only)
    expected = [(6, Finding("group", site, "few", 6)) for site in "01"]
    assert of_kind("group", findings(steps, watch=watch)) == expected
    assert watch.open == {"0": {"few": 6}, "1": {"few": 6}}


def test_an_alarm_closes_when_the_group_recovers_and_a_relapse_is_seen():
    watch = Watch()
    steps = list(year(1, sites=1, flipped=lambda at, _, group: (group == 0) * (at in (3, 4, 9))))
    opened = []
    for at, step in enumerate(steps):
        observe(watch, at, step)
        opened += [at] * bool(watch.open)
    assert opened == [3, 4, 9]


def test_a_faint_drift_builds_up():
    def faint(at, site, group):
        return 0.2 * (group == 0) * (site == 0 and at >= 5)

    firsts = [of_kind("group", findings(year(seed, flipped=faint)))[:1] for seed in range(10)]
    caught = [at for first in firsts for at, found in first if found.client == "0"]
    assert len(caught) >= 8 and min(caught) >= 5 and max(caught) > 5


def test_a_group_that_drifts_faintly_everywhere_is_caught_by_pooling():
    steps = year(2, sites=30, rows=300, flipped=lambda at, _, group: 0.07 * (group == 0) * (at > 5))
    found = of_kind("group", findings(steps))
    assert found[0][0] <= 8 and {each.group for _, each in found} == {"few"}


def test_a_change_for_everyone_is_reported_as_such():
    steps = year(3, flipped=lambda at, site, _: 0.3 * (site == 1 and at >= 4))
    found = [each for _, each in findings(steps) if each.kind != "base-rate"]
    assert found == [Finding("all-groups", "1", None, 4)]


@BOTH_READINGS
def test_right_predictions_then_wrong_ones_alarm_after_the_change_only(errors_only):
    label = np.arange(100) % 2
    steps = [{"a": scored(label * 0, label, abs(label - (at >= 10)) * 1.0)} for at in range(20)]
    assert [(at, each.since) for at, each in findings(steps, errors_only)] == [(10, 10)]


def test_two_of_twenty_classes_that_swap_for_one_group():
    rng, steps = keyed_rng(0, "classes"), []
    for at in range(4):
        group, seen = rng.integers(3, size=1500), rng.integers(20, size=1500)
        label = np.where(rng.random(1500) < 0.9, seen, rng.integers(20, size=1500))
        label = np.where((at == 3) & (group == 2) & (label < 2), 1 - label, label)
        scores = np.eye(20)[seen] * 0.9 + 0.005
        steps.append({"a": summarise("xyz", group, label, seen, scores)})
    assert findings(steps) == [(3, Finding("group", "a", "z", 3))]


def test_sites_and_groups_come_and_go_and_the_state_can_be_stored():
    steps = list(year(4, flipped=lambda at, site, group: (group == 0) * (site == 4 and at >= 9)))
    for at, step in enumerate(steps):
        del step[str(at % 4)]
        if at < 3:
            del step["4"]
    steps[5] = {}
    steps[7]["new"] = scored(np.zeros(3, int), np.ones(3, int), np.full(3, 0.2), ("third",))
    watch, stored = Watch(), []
    for at, step in enumerate(steps):
        stored += [(at, found) for found in observe(watch, at, step)]
        watch = codec.loads(Watch, codec.dumps(watch))
    assert stored == findings(steps)
    assert of_kind("group", stored) == [(9, Finding("group", "4", "few", 9))]


def test_after_a_rebase_the_old_past_does_not_count():
    steps = list(year(5, flipped=lambda at, _, group: (group == 0) * (at >= 6)))
    watch = Watch()
    findings(steps[:6], watch=watch)
    rebase(watch, steps[6])
    assert not of_kind("group", findings(steps[7:], watch=watch))


def test_the_state_stays_small_over_many_steps():
    watch, step = Watch(), next(year(0, sites=1, rows=50))
    for at in range(600):
        observe(watch, at, step)
    assert len(watch.starts) <= 30
