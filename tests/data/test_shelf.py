import weakref
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest

from hpcml.data.shelf import Shelf
from hpcml.parallel.world import World


class Block(NamedTuple):
    numbers: np.ndarray
    nothing: np.ndarray


@pytest.mark.parametrize(("size", "capacity"), [(1, 1), (5, 5), (3, 2), (11, 2), (11, 4), (7, 6)])
def test_changes_survive_and_few_blocks_are_in_memory(tmp_path, size, capacity):
    seen = []
    with closing(Shelf(size, capacity, tmp_path, World(), ["numbers"])) as shelf:
        for index in range(size):
            shelf.put(index, Block(np.full(100 + index, 100 * index), np.zeros(0)))
        for sweep in range(6):
            index = 0
            for blocks in shelf.rounds(1 + sweep % max(capacity // 2, 1), changing=True):
                for numbers in (block.numbers for block in blocks):
                    assert numbers.tolist() == [100 * index + sweep] * (100 + index)
                    numbers += 1
                    index += 1
                    seen.append(weakref.ref(numbers))
                assert len({id(each()) for each in seen if each() is not None}) <= capacity
            assert index == size
    assert not list(tmp_path.iterdir())
