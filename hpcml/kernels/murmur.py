"""MurmurHash3 (Austin Appleby), in its 32-bit form for x86."""

from typing import Any

import numpy as np
from numpy import uint32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.strings import Strings
from hpcml.kernels.vector import keep_rolled, load, reinterpret


@inline
def _rotated(word: Any, bits: int) -> Any:
    return uint32(uint32(word) << uint32(bits) | uint32(word) >> uint32(32 - bits))


@inline
def _scrambled(word: Any) -> Any:
    return uint32(_rotated(word * uint32(0xCC9E2D51), 15) * uint32(0x1B873593))


@inline
def murmur(data: np.ndarray, start: Any, end: Any, seed: Any) -> Any:
    """Of data[start:end], after which four more bytes must be readable."""
    state, at = uint32(seed), uint64(start)
    while at + uint64(4) <= uint64(end):
        keep_rolled()
        mixed = _rotated(state ^ _scrambled(reinterpret(load(data, at, 4), uint32)), 13)
        state, at = uint32(mixed * uint32(5) + uint32(0xE6546B64)), at + uint64(4)
    tail = (uint64(1) << uint64(8) * (uint64(end) - at)) - uint64(1)
    state ^= _scrambled(uint32(reinterpret(load(data, at, 4), uint32) & tail))
    state = uint32(state ^ uint32(end - start))
    state = uint32((state ^ state >> uint32(16)) * uint32(0x85EBCA6B))
    state = uint32((state ^ state >> uint32(13)) * uint32(0xC2B2AE35))
    return uint32(state ^ state >> uint32(16))


def murmur_of(texts: Strings, seed: int = 0) -> np.ndarray:
    hashes = np.empty(texts.size(), uint32)
    _hash_all(texts.starts.copy(), np.pad(texts.data, (0, 4)), seed, hashes)
    return hashes


@kernel
def _hash_all(starts: np.ndarray, data: np.ndarray, seed: int, hashes: np.ndarray) -> None:
    for i in range(len(hashes)):
        hashes[i] = murmur(data, starts[i], starts[i + 1], seed)
