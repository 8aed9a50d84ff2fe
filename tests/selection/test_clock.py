import numpy as np
import pytest
from selection.playing import PARAMETERS, even, play

from fairdrift import UserError
from fairdrift.data.traces import read_trace
from fairdrift.federation.requests import Training
from fairdrift.selection import devices
from fairdrift.selection.schedule import Scheduling

BYTES = 4 * PARAMETERS


def trace(tmp_path, text):
    (tmp_path / "trace.csv").write_text(text)
    return str(tmp_path / "trace.csv")


def test_both_clocks_jain_waits_and_shares_by_hand(tmp_path):
    path = trace(tmp_path, f"client,compute,link\na,100,{BYTES}\nb,10,{BYTES / 2}\nc,1,{BYTES}\n")
    sizes = {"a": {"x": 200}, "b": {"x": 50, "y": 50}, "c": {"y": 100}}
    facts = play(sizes, 3, selector="comp-greedy", fraction=0.67, resources=path)[0].facts()
    assert facts["client_seconds"] == 3 * ((2 + 1) + (10 + 2))
    assert facts["wall_seconds"] == 3 * (10 + 2)
    assert (facts["counts"], facts["longest_wait"]) == ([3, 3, 0], 3)
    assert facts["jain"] == pytest.approx(2 / 3)
    assert facts["groups"]["y"] == {"share_of_rows": 150 / 400, "share_of_training": 50 / 300}


@pytest.mark.parametrize(("most_batches", "rows"), [(None, 600), (5, 160)])
def test_time_follows_the_rows_passed_over(tmp_path, most_batches, rows):
    path = trace(tmp_path, f"client,compute,link\n0,1,{BYTES}\n")
    training = Training(epochs=3, most_batches=most_batches)
    assert play(even(1, 200), 1, resources=path, training=training)[0].wall_seconds == rows + 1


def test_by_default_everyone_trains_and_a_named_selector_chooses():
    assert play(even(5), 2)[1] == [list("01234")] * 2
    assert Scheduling(selector="rbff").fraction == 0.4


@pytest.mark.parametrize("selector", ["random", "rbff", "cohort"])
def test_every_rule_meets_the_same_speeds(selector):
    schedule, trained = play(even(10), 6, seed=3, selector=selector, resources="volatile")
    wall = 0
    for number, chosen in enumerate(trained, 1):
        compute, link = devices.draw_speeds(3, 10, number)[list(map(int, chosen))].T
        wall += (1200 / compute + BYTES / link).max()
    assert schedule.wall_seconds == pytest.approx(wall)


def test_a_new_client_changes_nobody_elses_speed():
    assert np.array_equal(devices.draw_speeds(0, 9)[:5], devices.draw_speeds(0, 5))


def test_clients_are_away_and_drop_out_as_often_as_asked():
    schedule, _ = play(even(100), availability=0.6, drop_out=0.25)
    assert (schedule.counts.sum() + schedule.lost) / 5000 == pytest.approx(0.6, abs=0.02)
    assert schedule.lost / 3000 == pytest.approx(0.25, abs=0.03)
    # A client that drops out has worked for half of its time, on average.
    share = schedule.client_seconds / play(even(100))[0].client_seconds
    assert share == pytest.approx(0.6 * (0.75 + 0.25 / 2), abs=0.02)


def test_a_server_that_knows_only_past_speeds_learns_static_ones_and_not_volatile_ones():
    greedy = {"selector": "comp-greedy", "speeds": "last-observed"}
    schedule, trained = play(even(), **greedy)
    assert schedule.counts.min() == 1
    assert trained[-1] == play(even(), 1, selector="comp-greedy")[1][0]
    blind = play(even(), resources="volatile", **greedy)[0].client_seconds
    chance = play(even(), resources="volatile", selector="random")[0].client_seconds
    assert blind == pytest.approx(chance, rel=0.05)


def test_a_trace_holds_each_row_switches_clients_off_and_repeats(tmp_path):
    rows = "round,client,compute,link\n3,a,5,9\n1,a,7,9\n2,b,1,2\n3,b,0,2\n1,other,1,1\n"
    off = [np.nan] * 2
    expected = [[off, [7, 9]], [[1, 2], [7, 9]], [off, [5, 9]]]
    np.testing.assert_array_equal(read_trace(trace(tmp_path, rows), ["b", "a"]), expected)
    _, trained = play({"a": {"x": 1}, "b": {"x": 1}}, 5, resources=trace(tmp_path, rows))
    assert trained == [["a"], ["a", "b"], ["a"], ["a"], ["a", "b"]]


def test_a_trace_as_a_spreadsheet_saves_it(tmp_path):
    text = "Speeds in March\n\nClient;Compute;LINK;Owner\nNorth ;1,5;2000;x\n\nsouth;3,25;10;y\n"
    speeds = read_trace(trace(tmp_path, text), ["north", "south"])
    assert speeds.tolist() == [[[1.5, 2000], [3.25, 10]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("client,compute\na,1\n", "no column 'link'"),
        ("client,compute,link\n", "no rows"),
        ("client,compute,link\nb,1,1\n", "no speeds for 1 of the 1 clients, such as 'a'"),
        ("client,compute,link\na,-1,1\n", "column 'compute', row 2"),
        ("client,compute,link\na,1,\n", "column 'link', row 2: an empty cell"),
        ("client,compute,link\na,1,1\na,2,1\n", "other speeds"),
        ("round,client,compute,link\n0.5,a,1,1\n", "not a whole number"),
        ("round,client,compute,link\n0,a,1,1\n99000000,a,1,1\n", "spans more than"),
    ],
)
def test_a_bad_trace_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_trace(trace(tmp_path, text), ["a"])
