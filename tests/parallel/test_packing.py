import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hpcml.kernels.rows import SparseRows
from hpcml.parallel.packing import pack, unpack


def round_trip(array):
    unpack(packed := pack(array), restored := np.empty_like(array))
    np.testing.assert_array_equal(restored, array)
    return len(packed)


@settings(max_examples=300)
@given(
    arrays(st.sampled_from([np.int32, np.int64]), st.sampled_from([(2,), (33,), (17, 2), (5, 3)]))
)
def test_any_integers_come_back_whole(array):
    round_trip(array)
    round_trip(np.sort(array, axis=0))


def test_sparse_rows_and_sorted_keys_take_little_more_than_their_entropy():
    is_filled = np.random.default_rng(0).random((2000, 1000)) < 0.05
    bits = -(0.05 * np.log2(0.05) + 0.95 * np.log2(0.95)) * is_filled.size
    assert 8 * round_trip(SparseRows.from_dense(is_filled).cells) < 1.05 * bits
    assert 8 * round_trip(np.flatnonzero(is_filled)) < 1.05 * bits
