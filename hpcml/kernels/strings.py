"""Many short texts as one UTF-8 array, and a hash table that numbers the distinct ones.

A vocabulary of 20 million words would take gigabytes as Python objects.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import uint64

from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import bits
from hpcml.kernels.vector import prefetch

MISSING = -1
_LOOK_AHEAD = 8
_BATCH = 2**16


class Spans(NamedTuple):
    """Text i is data[starts[i] : ends[i]]."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def hashes(self) -> np.ndarray:
        hashes = np.empty(len(self.starts), uint64)
        _hash_all(self, hashes)
        return hashes


class Strings(NamedTuple):
    """Text i is data[starts[i] : starts[i + 1]]."""

    starts: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Strings":
        encoded = [text.encode(errors="backslashreplace") for text in texts]
        data = np.frombuffer(bytearray().join(encoded), np.uint8)
        return cls(ragged.starts_of(np.fromiter(map(len, encoded), np.int64)), data)

    @classmethod
    def join(cls, parts: Sequence["Strings"]) -> "Strings":
        starts = ragged.join_starts([part.starts for part in parts])
        return cls(starts, np.concatenate([part.data for part in parts]))

    def size(self) -> int:
        return len(self.starts) - 1

    def take(self, indices: np.ndarray) -> "Strings":
        return Strings(*ragged.take(self.starts, self.data, indices))

    def part(self, first: int, last: int) -> "Strings":
        starts = self.starts[first : last + 1]
        return Strings(starts - starts[0], self.data[starts[0] : starts[-1]])

    def spans(self) -> Spans:
        return Spans(self.data, self.starts[:-1], self.starts[1:])

    def tolist(self) -> list[str]:
        data = self.data.tobytes()
        return [data[start:end].decode() for start, end in pairwise(self.starts.tolist())]


class Numbering:
    """Gives distinct texts the numbers 0, 1, 2, ... in the order in which they first come."""

    def __init__(self, first: Strings | None = None) -> None:
        self.size = 0
        self._known = Strings(np.zeros(1, np.int64), np.zeros(0, np.uint8))
        self._slots = np.full(1, MISSING, np.int32)
        if first is not None:
            self.add(first.spans())

    def add(self, texts: Spans) -> np.ndarray:
        """The number of each text."""
        numbers = np.empty(len(texts.starts), np.int32)
        for first in range(0, len(numbers), _BATCH):  # room is made as if every text were new
            part = slice(first, first + _BATCH)
            starts, ends = texts.starts[part], texts.ends[part]
            self._reserve(len(starts), int((ends - starts).sum()))
            numbers[part] = self._number(Spans(texts.data, starts, ends), add=True)
        return numbers

    def find(self, texts: Spans) -> np.ndarray:
        """The number of each text, or MISSING."""
        return self._number(texts, add=False)

    def strings(self) -> Strings:
        starts = self._known.starts[: self.size + 1]
        return Strings(starts, self._known.data[: starts[-1]])

    def _number(self, texts: Spans, add: bool) -> np.ndarray:
        numbers = np.empty(len(texts.starts), np.int32)
        self.size = _number(
            self._slots, self._known, self.size, texts, texts.hashes(), add, numbers
        )
        return numbers

    def _reserve(self, texts: int, text_bytes: int) -> None:
        known = self.strings()
        self._known = Strings(
            _with_room(self._known.starts, len(known.starts), texts),
            _with_room(self._known.data, len(known.data), text_bytes),
        )
        slots = 3 * (self.size + texts) // 2 + 1
        if slots > len(self._slots):
            self._slots, self.size = np.full(1 << slots.bit_length(), MISSING, np.int32), 0
            self._number(known.spans(), add=True)


def _with_room(array: np.ndarray, used: int, more: int) -> np.ndarray:
    if used + more <= len(array):
        return array
    grown = np.empty(2 * used + more, array.dtype)
    grown[:used] = array[:used]
    return grown


@kernel
def _hash_all(texts: Spans, hashes: np.ndarray) -> None:
    """FNV-1a, stirred so that every bit is usable."""
    for i in range(len(hashes)):
        state = uint64(0xCBF29CE484222325)
        for at in range(uint64(texts.starts[i]), uint64(texts.ends[i])):
            state = (state ^ uint64(texts.data[at])) * uint64(0x100000001B3)
        hashes[i] = bits(state, 0)


@inline
def _is_text(known: Strings, number: int, text: np.ndarray) -> bool:
    other = known.data[known.starts[number] : known.starts[number + 1]]
    if len(other) != len(text):
        return False
    for i in range(len(text)):  # noqa: SIM110 (numba has no generator expressions)
        if other[i] != text[i]:
            return False
    return True


@kernel
def _number(
    slots: np.ndarray,
    known: Strings,
    size: int,
    texts: Spans,
    hashes: np.ndarray,
    add: bool,
    numbers: np.ndarray,
) -> int:
    """Open addressing with linear probing. Returns how many texts are known afterwards."""
    mask = uint64(len(slots) - 1)
    for i in range(len(numbers)):
        prefetch(slots, hashes[min(i + _LOOK_AHEAD, len(hashes) - 1)] & mask)
        text, slot = texts.data[texts.starts[i] : texts.ends[i]], hashes[i] & mask
        while slots[slot] != MISSING and not _is_text(known, slots[slot], text):
            slot = (slot + uint64(1)) & mask
        if add and slots[slot] == MISSING:
            start = known.starts[size]
            for j in range(len(text)):
                known.data[start + j] = text[j]
            slots[slot], known.starts[size + 1] = size, start + len(text)
            size += 1
        numbers[i] = slots[slot]
    return size
