from dataclasses import dataclass
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fairdrift import UserError
from fairdrift.core import codec
from fairdrift.core.codec import Array
from fairdrift.core.files import replacing, write_file
from fairdrift.core.randomness import keyed_rng
from fairdrift.core.registry import find
from fairdrift.data.rows import Rows


@dataclass
class Nested:
    arrays: dict[int, Array]
    names: tuple[str, ...]
    limit: float | None


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    arrays(st.sampled_from(["f4", "f8", "i8", "u1", "?"]), array_shapes(min_dims=0, min_side=0)),
    st.text(),
    st.sampled_from([None, inf, 0.1]),
)
def test_the_codec_keeps_values_shapes_and_types(array, text, limit):
    back = codec.loads(Nested, codec.dumps(Nested({7: array.T}, (text,), limit)))
    np.testing.assert_array_equal(back.arrays[7], array.T, strict=True)
    assert (back.names, back.limit) == ((text,), limit)


def test_the_codec_refuses_another_type():
    with pytest.raises(ValueError, match="arrays"):
        codec.loads(Nested, codec.dumps({"names": []}, dict[str, list[str]]))


def test_rows_cannot_be_put_in_a_message():
    with pytest.raises(Exception, match="schema"):
        codec.dumps(Rows(np.zeros((1, 1)), np.zeros(1), np.zeros(1), ("a",)))


def test_each_key_has_its_own_draws():
    keys = [(0, "a", 1, 23), (0, "a", 12, 3), (1, "a", 1, 23), (0, "b", 1, 23)]
    draws = [keyed_rng(*key).random() for key in keys + keys]
    assert len(set(draws)) == len(keys)


def test_a_failed_write_keeps_the_old_content(tmp_path):
    def write_half():
        with replacing(tmp_path / "file") as draft:
            draft.write_text("ha")
            raise KeyboardInterrupt

    write_file(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_finding_by_name_and_by_path():
    assert find("thing", "pi", {"pi": "math:pi"}) == find("thing", "math:pi", {}) == np.pi
    with pytest.raises(UserError, match="Did you mean 'euler'"):
        find("thing", "Eular", {"pi": "math:pi", "euler": "math:e"})
    with pytest.raises(UserError, match="Cannot load"):
        find("thing", "math:nothing", {})
