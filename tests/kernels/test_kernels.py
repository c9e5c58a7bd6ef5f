import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpcml.kernels import alias, ragged, vector
from hpcml.kernels.random import key_of, uniform
from hpcml.kernels.rows import SparseRows
from hpcml.kernels.strings import MISSING, Numbering, Strings
from hpcml.kernels.tally import Tally
from hpcml.lda.tokens import count_rows
from tests.helpers import dense, rows_of

rows = st.lists(st.lists(st.integers(0, 9999), max_size=9), max_size=9)


def flat(lists):
    return ragged.starts_of(list(map(len, lists))), np.array(
        [x for r in lists for x in r], np.uint32
    )


@numba.njit
def scan(values, limit, out):
    sums = vector.prefix_sums(vector.load(values, 0, 16))
    vector.store(out, 0, sums)
    return vector.first_above(sums, limit)


@given(st.lists(st.integers(0, 99), min_size=16, max_size=16), st.integers(0, 1600))
def test_prefix_sums_and_their_search(values, limit):
    out = np.empty(16, np.float32)
    assert scan(np.float32(values), limit, out) == np.searchsorted(
        np.cumsum(values), limit, "right"
    )
    assert out.tolist() == np.cumsum(values).tolist()


@given(rows, st.data())
def test_taking_ragged_rows(lists, data):
    chosen = data.draw(st.lists(st.sampled_from(range(len(lists))))) if lists else []
    assert rows_of(*ragged.take(*flat(lists), np.array(chosen, int))) == [lists[i] for i in chosen]


@given(rows, st.integers(1, 12))
def test_batches_tile_the_rows(lists, size):
    batches = [lists[first:last] for first, last in ragged.batches(flat(lists)[0], size)]
    assert [row for batch in batches for row in batch] == lists
    assert all(len(batch) == 1 or sum(map(len, batch)) <= size for batch in batches)


@given(rows)
def test_a_tally_gives_sorted_counts(lists):
    counts = SparseRows.with_room(len(lists), 100)
    count_rows(*flat(lists), Tally.zeros(10_000), counts)
    for row, cells in zip(lists, rows_of(counts.starts, counts.cells.tolist()), strict=True):
        assert cells == [[value, row.count(value)] for value in sorted(set(row))]
    assert dense(counts.trimmed(), 10_000).sum() == sum(map(len, lists))


@given(st.lists(st.lists(st.text(st.characters(codec="utf-8"), max_size=3))))
def test_numbering_agrees_with_a_dict(batches):
    numbering, known = Numbering(), {}
    for texts in batches:
        spans = Strings.of(texts).spans()
        assert numbering.find(spans).tolist() == [known.get(text, MISSING) for text in texts]
        assert numbering.add(spans).tolist() == [known.setdefault(t, len(known)) for t in texts]
    assert numbering.strings().tolist() == list(known)


@numba.njit
def build_alias(table):
    return alias.build(table, len(table.keep))


@given(st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=30))
def test_an_alias_table_holds_its_weights(weights):
    table = alias.AliasTable.with_room(len(weights))
    table.keep[:] = weights
    total, keep = build_alias(table), np.minimum(table.keep, 1)
    mass = keep + np.bincount(table.alias, 1 - keep, len(weights))
    np.testing.assert_allclose(mass * total / len(weights), weights, atol=1e-9 * total)


def test_random_streams_are_uniform_and_unrelated():
    first, second = (uniform(key_of(seed, np.arange(100_000))) for seed in (0, 1))
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 10_000).max() < 400
    assert np.abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 0.015
