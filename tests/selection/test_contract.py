"""What every registered selector must do."""

import numpy as np
import pytest
from selection.playing import even, play

import fairdrift
from fairdrift.core import codec
from fairdrift.selection import SELECTORS
from fairdrift.selection.schedule import Schedule

pytestmark = pytest.mark.parametrize("selector", SELECTORS)
ROUGH = {"resources": "volatile", "availability": 0.8, "drop_out": 0.1, "speeds": "last-observed"}


def uneven(clients, seed=0):
    rng = np.random.default_rng(seed)
    return {
        f"site {client}": {
            group: int(rng.integers(1, 500)) for group in "abc" if rng.random() < 0.6
        }
        for client in range(clients)
    }


@pytest.mark.parametrize(("clients", "fraction"), [(1, 0.4), (2, 0.01), (7, 0.99), (90, 0.3)])
def test_chooses_the_share_asked_for_among_clients_with_rows(selector, clients, fraction):
    sizes = uneven(clients) | {"empty": {}, "full": {"a": 5}}
    holders = {name for name, groups in sizes.items() if groups}
    _, trained = play(sizes, 25, selector=selector, fraction=fraction, loss=len)
    for chosen in trained:
        assert len(set(chosen)) == len(chosen) == max(1, round(fraction * len(holders)))
        assert set(chosen) <= holders


def test_a_stored_ledger_continues_as_if_never_stored(selector):
    sizes = uneven(20)
    whole, expected = play(sizes, 45, selector=selector, loss=len, **ROUGH)
    half, first = play(sizes, 23, selector=selector, loss=len, **ROUGH)
    restored = codec.loads(Schedule, codec.dumps(half))
    _, second = play(sizes, 22, schedule=restored, selector=selector, loss=len, **ROUGH)
    assert first + second == expected
    assert restored.facts() == whole.facts()
    assert play(sizes, 45, seed=1, selector=selector, loss=len, **ROUGH)[1] != expected


def test_clients_and_groups_may_come_and_go(selector):
    schedule, _ = play(even(5), 3, selector=selector)
    later = {"9": {"new": 10}, "1": {"all": 1200}, "8": {"new": 10, "all": 3}}
    _, trained = play(later, 3, schedule=schedule, selector=selector)
    assert all(len(chosen) == 1 and chosen[0] in later for chosen in trained)
    facts = schedule.facts()
    assert facts["clients"] == ["0", "1", "2", "3", "4", "9", "8"]
    assert sum(facts["counts"]) == 3 * 2 + 3
    assert facts["groups"]["new"]["share_of_rows"] == pytest.approx(60 / (18_000 + 3 * 1223))


@pytest.mark.parametrize("sizes", [{}, {"a": {}, "b": {}}])
def test_a_round_with_no_rows_is_recorded(selector, sizes):
    schedule, trained = play(sizes, 2, selector=selector, **ROUGH)
    facts = schedule.facts()
    assert trained == [[], []]
    assert (facts["rounds"], facts["jain"], facts["wall_seconds"]) == (2, None, 0)


@pytest.mark.parametrize("method", ["fairfeddrift", "auto"])
def test_trains_with_a_drift_method_alike_on_one_and_two_workers(selector, method, tmp_path):
    settings = {"method": method, "rounds": 2, "epochs": 1, "cell_rows": 30, **ROUGH}
    one, two = (
        fairdrift.run(
            "sea-drift",
            out=tmp_path / str(jobs),
            jobs=jobs,
            selector=selector,
            report=False,
            **settings,
        ).summary
        for jobs in (1, 2)
    )
    assert (one["metrics"], one["selection"]) == (two["metrics"], two["selection"])
    facts = one["selection"]
    assert 0 < sum(facts["counts"]) < sum(facts["counts"]) + facts["lost"] <= 4 * facts["rounds"]


@pytest.mark.parametrize("method", ["facfed", "auto"])
def test_a_stream_scores_every_row_whoever_trains(selector, method, tmp_path):
    settings = {"method": method, "clients": 5, "rows": 2000, "sync_every": 50, **ROUGH}
    run = fairdrift.run("drift-stream", out=tmp_path, selector=selector, report=False, **settings)
    assert run.counts["rows"].sum() == 2000
    assert 0 < sum(run.summary["selection"]["counts"]) <= 2 * 8
