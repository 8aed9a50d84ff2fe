import numpy as np
import pytest

from fairdrift import UserError
from fairdrift.data.splits import quantity_skew, split_rows

LABELS = np.arange(10).repeat(300)


def assert_partition(parts, clients):
    assert len(parts) == clients
    assert min(map(len, parts)) >= 1
    assert np.array_equal(np.sort(np.concatenate(parts)), np.arange(len(LABELS)))


@pytest.mark.parametrize("split", ["iid", "two-classes", "quantity-skew"])
@pytest.mark.parametrize("clients", [5, 6, 50, 700])
def test_every_row_once_and_sizes_that_ignore_row_order(split, clients):
    for seed in range(5):
        parts = split_rows(split, LABELS, clients, np.random.default_rng(seed))
        assert_partition(parts, clients)
        shuffled = np.random.default_rng(seed).permutation(LABELS)
        again = split_rows(split, shuffled, clients, np.random.default_rng(seed))
        assert list(map(len, again)) == list(map(len, parts))


def test_a_very_uneven_dirichlet_split_leaves_no_client_empty():
    parts = quantity_skew(len(LABELS), 100, np.random.default_rng(0), concentration=0.1)
    assert_partition(parts, 100)
    assert max(map(len, parts)) > 20 * np.median(list(map(len, parts)))


@pytest.mark.parametrize("clients", [5, 8, 50])
def test_two_classes_each_shared_evenly(clients):
    parts = split_rows("two-classes", LABELS, clients, np.random.default_rng(1))
    held = np.array([np.bincount(LABELS[part], minlength=10) for part in parts])
    assert ((held > 0).sum(axis=1) == 2).all()
    assert all(np.ptp(column[column > 0]) <= 1 for column in held.T)


@pytest.mark.parametrize(
    ("split", "clients", "message"),
    [
        ("iid", 3001, "too few"),
        ("two-classes", 4, "cannot hold 10"),
        ("two-classes", 2000, "too few"),
    ],
)
def test_impossible_splits_are_refused(split, clients, message):
    with pytest.raises(UserError, match=message):
        split_rows(split, LABELS, clients, np.random.default_rng(0))
