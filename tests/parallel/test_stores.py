import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcml.kernels.rows import SparseRows
from hpcml.parallel.stores import CountStore
from tests.helpers import dense


@given(st.integers(1, 40), st.integers(0, 10**6))
def test_the_hybrid_store_agrees_with_a_dense_matrix(width, seed):
    random, sums = np.random.default_rng(seed), np.array([0, 1, 2, 7, 19, 100])
    store, truth, rows = CountStore(sums, width), np.zeros((6, width), int), np.arange(6)
    for _ in range(4):
        moved = random.multinomial(sums, random.dirichlet(np.full(width, 0.3)))
        store.add(rows[::-1].copy(), SparseRows.from_dense((moved - truth)[::-1]))
        truth, read = moved, store.read(rows)
        np.testing.assert_array_equal(dense(read, width), truth)
        np.testing.assert_array_equal(read.cells, SparseRows.from_dense(truth).cells)


def test_a_row_cannot_spill_into_the_next():
    with pytest.raises(OverflowError):
        CountStore(np.array([1, 1]), 9).add(np.array([0]), SparseRows.from_dense(np.ones((1, 9))))


def test_its_size_follows_the_tokens_and_not_the_width():
    assert CountStore(np.full(1000, 5), 1_000_000).nbytes < 60_000
