import pytest

import fairdrift
from fairdrift import UserError
from fairdrift.core.registry import find
from fairdrift.workflows.papers.lab import NOT_RUN, Lab
from fairdrift.workflows.reproduce import PAPERS


@pytest.mark.parametrize("paper", PAPERS)
def test_with_no_runs_every_result_is_shown_as_not_run(paper):
    lab = Lab(0)
    for study in find("paper", paper, PAPERS).STUDIES.values():
        for section in study(lab):
            assert not section.charts
            assert all(NOT_RUN in row for table in section.tables for row in table.rows)
    quick = [wish for wish in lab.wishes.values() if wish.quick]
    assert 0 < len(quick) < len(lab.wishes)
    assert [wish.job.config for wish in quick if isinstance(wish.job.config, UserError)] == []


def test_the_adult_study_is_the_papers_grid():
    lab = Lab(0)
    find("paper", "group-drift", PAPERS).STUDIES["adult"](lab)
    assert sum(wish.job.settings["method"] != "auto" for wish in lab.wishes.values()) == 220


def test_a_quick_study_sets_ours_beside_the_published(tmp_path):
    said = []
    results = fairdrift.reproduce(
        "selection", quick=True, only=["clock", "fashion"], out=tmp_path, announce=said.append
    )
    assert "Expected time" in said[0]
    assert "no training" in said[0]
    clock, fashion = (section.tables[0].rows for section in results.sections)
    _, _, published, ours, difference, *_ = next(r for r in clock if r[:2] == ["volatile", "rbff"])
    assert float(difference) == pytest.approx(float(ours) - float(published), abs=0.011)
    assert abs(float(difference)) < 0.4
    assert all(NOT_RUN in row for row in fashion)
