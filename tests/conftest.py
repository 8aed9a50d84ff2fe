import pytest

from fairdrift.data.sources import locate


def pytest_runtest_setup(item):
    for mark in item.iter_markers("data"):
        if locate(mark.args[0]) is None:
            pytest.skip(f"needs real data: run `fairdrift data get {mark.args[0]}`")
