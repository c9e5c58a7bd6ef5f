"""Sets of rows as bits, so that a split handles 64 rows at a time and moves no data.

A set lists only its words that are not empty, so a small leaf of a deep tree costs little.
A split is a set of bins, as 256 bits: that covers thresholds, missing values and categories.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.vector import (
    count_bits,
    keep_rolled,
    load,
    nonzero_bits,
    permute,
    prefetch,
    store,
    trailing_zeros,
    where_bits,
)

WORD = 64
BIN_SET_BYTES = 32
_ONE = uint64(1)
_POWERS = np.tile(1 << np.arange(8), 4).astype(np.uint8)
_AHEAD = 48


class RowSet(NamedTuple):
    words: np.ndarray  # uint32, ascending
    masks: np.ndarray  # uint64: bit i of masks[j] is row 64 words[j] + i
    size: int

    @classmethod
    def of_range(cls, first: int, last: int) -> "RowSet":
        """`first` starts a word."""
        words = np.arange(first // WORD, -(-last // WORD), dtype=uint32)[: last - first]
        masks = np.full(len(words), 2**64 - 1, uint64)
        masks[-1:] >>= uint64(-last % WORD)
        return cls(words, masks, last - first)

    def going_left(self, bins: np.ndarray, bin_set: np.ndarray) -> np.ndarray:
        """Masks like this set's own, given a feature's bins."""
        left = np.empty_like(self.masks)
        _test(self.words, self.masks, bins, bin_set, left)
        return left

    def divided(self, left: np.ndarray) -> tuple["RowSet", "RowSet"]:
        """It uses up this set's arrays and `left`."""
        words = np.empty_like(self.words)
        on_left, on_right, size = _divide(self.words, self.masks, words, left)
        return (
            RowSet(words[:on_left], left[:on_left], size),
            RowSet(self.words[:on_right], self.masks[:on_right], self.size - size),
        )

    def count_within(self, bag: np.ndarray) -> int:
        return _count_within(self.words, self.masks, bag)

    def rows(self, bag: np.ndarray, room: np.ndarray) -> np.ndarray:
        """Those that are in the bag too. `room` needs 4 spare places."""
        return room[: _list(self.words, self.masks, bag, room)]

    def mark(self, leaves: np.ndarray, leaf: int) -> None:
        _mark(self.words, self.masks, leaves, leaf)

    def packed(self, left: np.ndarray) -> np.ndarray:
        """One bit for each of the set's rows."""
        bits = np.zeros(self.size // WORD + 1, uint64)
        _transfer(self.masks, left, bits, True)
        return bits

    def unpacked(self, bits: np.ndarray) -> np.ndarray:
        left = np.empty_like(self.masks)
        _transfer(self.masks, left, bits.copy(), False)
        return left


@inline
def are_in(bin_set: Any, bins: np.ndarray, first: Any) -> Any:
    """A bit for each of the 64 bins from `first` on. `bin_set` is a vector of its bytes."""
    powers, result = load(_POWERS, 0, BIN_SET_BYTES), uint64(0)
    for half in range(2):
        some = load(bins, first + uint64(32 * half), 32)
        found = permute(bin_set, some >> 3) & permute(powers, some & 7)
        result |= nonzero_bits(found) << uint64(32 * half)
    return result


@inline
def mark_word(leaves: np.ndarray, first: Any, mask: Any, leaf: Any) -> None:
    store(leaves, first, where_bits(mask, leaf, load(leaves, first, WORD)))


@kernel
def _test(
    words: np.ndarray, masks: np.ndarray, bins: np.ndarray, bin_set: np.ndarray, left: np.ndarray
) -> None:
    wanted = load(bin_set, 0, BIN_SET_BYTES)
    for i in range(len(words)):
        prefetch(bins, uint64(words[min(i + _AHEAD, len(words) - 1)]) * uint64(WORD))
        left[i] = masks[i] & are_in(wanted, bins, uint64(words[i]) * uint64(WORD))


@kernel
def _divide(
    words: np.ndarray, masks: np.ndarray, left_words: np.ndarray, left: np.ndarray
) -> tuple[Any, Any, Any]:
    """Both sides close up in place. Returns their words, and the left one's rows."""
    on_left = on_right = size = uint64(0)
    for i in range(len(words)):
        word, own, other = words[i], left[i], masks[i] ^ left[i]
        left_words[on_left] = word
        left[on_left] = own
        words[on_right] = word
        masks[on_right] = other
        on_left, on_right = on_left + uint64(own != 0), on_right + uint64(other != 0)
        size += count_bits(own)
    return on_left, on_right, size


@kernel
def _count_within(words: np.ndarray, masks: np.ndarray, bag: np.ndarray) -> Any:
    size = uint64(0)
    for i in range(len(words)):
        size += count_bits(masks[i] & bag[words[i]])
    return size


@kernel
def _list(words: np.ndarray, masks: np.ndarray, bag: np.ndarray, rows: np.ndarray) -> Any:
    """Four at a time, needed or not: a loop over single bits would mispredict at every word."""
    end = uint64(0)
    for i in range(len(words)):
        mask, first, at = masks[i] & bag[words[i]], uint64(words[i]) * uint64(WORD), end
        end += count_bits(mask)
        while True:
            keep_rolled()
            for place in range(4):
                rows[at + uint64(place)] = first + trailing_zeros(mask)
                mask &= mask - _ONE
            at += uint64(4)
            if not mask:
                break
    return end


@kernel
def _mark(words: np.ndarray, masks: np.ndarray, leaves: np.ndarray, leaf: int) -> None:
    for i in range(len(words)):
        mark_word(leaves, uint64(words[i]) * uint64(WORD), masks[i], leaf)


@kernel
def _transfer(masks: np.ndarray, left: np.ndarray, bits: np.ndarray, packing: bool) -> None:
    at = uint64(0)
    for i in range(len(masks)):
        mask, own = masks[i], left[i] if packing else uint64(0)
        while mask:
            row, word, bit = trailing_zeros(mask), at >> uint64(6), at & uint64(63)
            if packing:
                bits[word] |= (own >> row & _ONE) << bit
            else:
                own |= (bits[word] >> bit & _ONE) << row
            mask, at = mask & mask - _ONE, at + _ONE
        left[i] = own
