import pytest

from fairdrift import UserError
from fairdrift.data.scenarios import PUBLISHED, read_scenario


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_scenarios_start_without_drift(name):
    concepts = read_scenario(name, 5)
    assert concepts.shape == (10, 10)
    assert not concepts[:2].any()
    assert concepts.any() == (name != "none")


@pytest.mark.parametrize(
    "text",
    [
        "0,0,0\n0,1,4",
        "0, 0, 0\r\n0, 1, 4\r\n",
        "\ufeff0;0;0\n\n;;\n0;1;4;\n",
        "Our plan, second draft\n\nnorth\tsouth\teast\nA\tA\ta\nA\tB\te\n",
        '"0","0","0"\n"0.0","1.000000000000000000e+00","4E+00"\n',
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "plan.csv").write_bytes(text.encode())
    assert read_scenario(str(tmp_path / "plan.csv"), 5).tolist() == [[0, 0, 0], [0, 1, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,0\n0,7\n", "line 2, column 2: '7'"),
        ("0,0,0\n0,,1\n", "line 2, column 2: ''"),
        ("0,0\n0,1,1\n", "line 2: 3 clients"),
        ("9,9\n0,0\n0,1\n", "line 1, column 1: '9'"),
        ("0,1,2\n0,0,0\n0,1,1\n", "line 1.*header"),
        ("step,a,b\n0,0,0\n1,0,1\n2,1,1\n", "step|index"),
        ("", "two or more rows"),
    ],
)
def test_a_bad_file_names_the_place(tmp_path, text, message):
    (tmp_path / "plan.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_scenario(str(tmp_path / "plan.csv"), 5)
