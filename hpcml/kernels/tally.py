"""A dense vector of sums that can list its touched entries, in order, without a full scan."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import inline
from hpcml.kernels.vector import trailing_zeros


class Tally(NamedTuple):
    sums: np.ndarray  # whoever takes the marks zeroes these
    marks: np.ndarray  # a bit for each sum
    pages: np.ndarray  # a bit for each word of marks
    marked: np.ndarray  # filled by take_marks

    @classmethod
    def zeros(cls, size: int, dtype: Any = np.int32) -> "Tally":
        marks, pages = np.zeros(size // 64 + 1, uint64), np.zeros(size // 64**2 + 1, uint64)
        return cls(np.zeros(size, dtype), marks, pages, np.empty(size, np.uint32))


@inline
def mark(tally: Tally, index: Any) -> None:
    word = uint64(index) >> uint64(6)
    tally.marks[word] |= uint64(1) << (uint64(index) & uint64(63))
    tally.pages[word >> uint64(6)] |= uint64(1) << (word & uint64(63))


@inline
def add(tally: Tally, index: Any, value: Any) -> None:
    tally.sums[uint64(index)] += value
    mark(tally, index)


@inline
def take_marks(tally: Tally) -> np.ndarray:
    """The indices touched since the last call, ascending. Valid until the next call."""
    found = 0
    for page in range(len(tally.pages)):
        words, tally.pages[page] = tally.pages[page], 0
        while words:
            word = uint64(64 * page) + trailing_zeros(words)
            words &= words - uint64(1)
            marks, tally.marks[word] = tally.marks[word], 0
            while marks:
                tally.marked[uint64(found)] = uint64(64) * word + trailing_zeros(marks)
                marks &= marks - uint64(1)
                found += 1
    return tally.marked[:found]
