import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import hpcml
from hpcml.parallel import launch
from tests.helpers import own_rows, themed_texts

ALL = np.arange(97)


def dense(rows):
    return rows.toarray() if sparse.issparse(rows) else rows


def changes_of(rank, steps):
    random = np.random.default_rng(rank)
    return [
        (
            random.integers(97, size=20),
            random.integers(-2, 3, (20, 7)) * (random.random((20, 7)) < 0.3),
        )
        for _ in range(steps)
    ]


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "asp", "bsp"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_sums_after_unequal_numbers_of_clocks_and_a_snapshot(world, folder, sync, is_sparse):
    expected = np.zeros((97, 7))
    for keys, deltas in (
        change for rank in range(world.size) for change in changes_of(rank, 3 * rank + 1)
    ):
        np.add.at(expected, keys, deltas)
    with hpcml.Table(97, 7, sparse=is_sparse, sync=sync) as table:
        assert not table.restore(folder)
        for keys, deltas in changes_of(world.rank, 3 * world.rank + 1):
            table.add(keys, deltas)
            deltas[:] = 99  # the table has its own copy
            table.clock()
        table.save(folder)
        np.testing.assert_array_equal(dense(table.get(ALL[::-1])), expected[::-1])
    with hpcml.Table(97, 7, sparse=is_sparse, comm=launch.mpi().COMM_SELF) as alone:
        alone.add([3], np.ones((1, 7)))
        assert alone.restore(folder) and alone.clocks == 3 * world.size - 2
        np.testing.assert_array_equal(dense(alone.get(ALL)), expected)


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "bsp"])
def test_a_rank_sees_its_own_adds_even_in_rows_fetched_ahead(world, sync):
    own = np.arange(world.size) == world.rank
    with hpcml.Table(97, world.size, dtype=np.int64, sync=sync) as table:
        for step, rows in table.stream(range(5), lambda _: [5, 60, 5]):
            assert rows[:, world.rank].tolist() == [2 * step, step, 2 * step]
            table.add([5, 5, 60], [own] * 3)


@pytest.mark.mpi
def test_a_rank_is_served_while_another_runs_its_own_code(world):
    with hpcml.Table(97, start=lambda keys: keys) as table:
        if world.is_root:
            request = world.comm.Ibarrier()
            while not request.Test():  # it never calls the table
                time.sleep(0.01)
        else:
            assert table.get(ALL)[:, 0].tolist() == ALL.tolist()
            world.comm.Ibarrier().Wait()


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "bsp"])
def test_two_tables_with_unequal_clocks(world, sync):
    with hpcml.Table(4, sync=sync) as one, hpcml.Table(4, sync=sync) as two:
        for table in [one, two] * (1 + 4 * world.rank):
            table.add([0], [1])
            table.clock()
        two.barrier()
        assert one.get([0]) == two.get([0]) == sum(range(1, 4 * world.size, 4))


PROPOSALS, WEIGHTS = np.array([[1, 5], [4, 2], [4, 7], [3, 2]]), np.array([1, 2, 1, 4])


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("merge", "expected"),
    [
        ("average", [25 / 8, 3]),
        ("weighted-sum", [25, 24]),
        ("max", [4, 7]),
        ("min", [1, 2]),
        ("vote", [3, 2]),
        ("best-gain", [4, 2]),
        ("histogram", [(5 + 16 + 28 + 24) / 24, 24]),
        (lambda row, values, weights: np.median(values, axis=0), [3.5, 3.5]),
    ],
)
def test_a_rule_applies_at_the_clock(world, merge, expected):
    own = own_rows(4, world)
    with hpcml.Table(97, 2, merge=merge) as table:
        before = table.get([13, 14])
        for key in (13, 70):
            table.add([key] * len(WEIGHTS[own]), PROPOSALS[own], WEIGHTS[own])
        np.testing.assert_array_equal(table.get([13, 14]), before)
        table.clock()
        np.testing.assert_allclose(
            table.get([13, 70, 14]), [expected, expected, before[1]], rtol=1e-6
        )


@pytest.mark.mpi
def test_an_ensemble_of_objects(world):
    with hpcml.Table(
        3, dtype=object, merge=lambda row, models, _: [*(row or []), *models]
    ) as table:
        table.add([1], [{"rank": world.rank}])
        table.clock()
        assert table.get([1, 2]) == [[{"rank": rank} for rank in range(world.size)], None]


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=9))
def test_sparse_rows_add_as_dense_ones_do(seeds):
    expected = np.zeros((97, 7))
    with hpcml.Table(97, 7, sparse=True) as table:
        for keys, deltas in (changes_of(seed, 1)[0] for seed in seeds):
            np.add.at(expected, keys % 5, deltas)
            table.add(keys % 5, sparse.coo_array(deltas))
        assert table.get(ALL).nnz == np.count_nonzero(expected)
        np.testing.assert_array_equal(table.get(ALL).toarray(), expected)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda table: table.get([97]), "from 0 to 96"),
        (lambda table: table.get([-1]), "from 0 to 96"),
        (lambda table: table.get([0.5]), "whole numbers"),
        (lambda table: table.add([1, 2], np.ones((2, 3), int)), r"shape \(2, 2\)"),
        (lambda table: table.add([1], [[0.5, 1]]), "must be int64"),
        (lambda table: table.add([1], [[1, 1]], 0.5), "Weights need a rule"),
        (lambda _: hpcml.Table(3, dtype=int, merge="average"), "needs floats"),
        (lambda table: table.add([1], np.full((1, 2), 2**63, np.uint64)), "does not fit"),
        (lambda table: (table.close(), table.get([1])), "closed"),
        (lambda _: hpcml.Table(3, merge="max", sync="asp"), "need bsp"),
    ],
)
def test_misuse_is_refused(use, message):
    with (
        hpcml.Table(97, 2, dtype=np.int64) as table,
        pytest.raises(hpcml.InputError, match=message),
    ):
        use(table)


@pytest.mark.mpi
def test_map_reduce(world):
    texts = themed_texts(101)
    own = texts[own_rows(101, world)]
    counts = hpcml.map_reduce(own, lambda text: ((word, 1) for word in text.split()))
    assert sum(map(Counter, world.allgather(counts)), Counter()) == Counter(" ".join(texts).split())
    assert sum(world.allgather(len(counts))) == 28
    extremes = hpcml.map_reduce(
        own, lambda text: [("all", [len(text), -len(text)])], np.maximum, everywhere=True
    )
    assert extremes["all"].tolist() == [max(map(len, texts)), -min(map(len, texts))]


@pytest.mark.mpi
def test_bad_input_reaches_a_rank_that_waits_on_another_table(world):
    def work():
        with hpcml.Table(9, sync="bsp") as first, hpcml.Table(9, sync="bsp") as second:
            first.get([99 if world.rank == world.size - 1 else 1])
            first.clock()
            second.clock()

    with pytest.raises(hpcml.InputError, match="Keys"):
        work()
