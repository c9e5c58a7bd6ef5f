"""Walker's alias tables: O(n) to build, and O(1) a draw."""

from typing import Any, NamedTuple

import numpy as np

from hpcml.kernels.compile import inline
from hpcml.kernels.random import below, uniform32
from hpcml.kernels.vector import choose, prefetch


class AliasTable(NamedTuple):
    """Bin i gives i with probability keep[i], and otherwise alias[i]."""

    keep: np.ndarray  # float64; before `build`, the weights
    alias: np.ndarray
    pending: np.ndarray  # work space

    @classmethod
    def with_room(cls, size: int) -> "AliasTable":
        return cls(np.empty(size), np.empty(size, np.uint32), np.empty(size, np.uint32))


@inline
def build(table: AliasTable, size: int) -> float:
    """Turn the first `size` weights into a table, by Vose's method. Returns their sum."""
    keep, pending, total = table.keep, table.pending, 0.0
    for i in range(size):
        total += keep[i]
    small, large = 0, size  # two stacks, which grow from the two ends of `pending`
    for i in range(size):
        keep[i] *= size / total
        table.alias[i] = pending[small] = pending[large - 1] = i
        small, large = small + (keep[i] < 1), large - (keep[i] >= 1)
    while small > 0 and large < size:
        short, tall = pending[small - 1], pending[large]
        table.alias[short] = pending[small - 1] = tall
        keep[tall] -= 1 - keep[short]
        small, large = small - (keep[tall] >= 1), large + (keep[tall] < 1)
    return total


@inline
def prefetch_draw(table: AliasTable, random_bits: Any) -> None:
    """For a table that is full."""
    i = below(random_bits, len(table.keep))
    prefetch(table.keep, i)
    prefetch(table.alias, i)


@inline
def draw(table: AliasTable, size: Any, random_bits: Any) -> Any:
    i = below(random_bits, size)
    return choose(uniform32(random_bits) < table.keep[i], i, table.alias[i])
