"""Packing arrays of integers for the way between hosts.

Sorted keys, and the columns of sparse rows, become the gaps between them. The numbers are then
split into planes of their first bytes, their second bytes and so on, and each plane is compressed
by itself, since a plane's bytes are alike. A (topic, count) cell takes about 1.5 bytes at 1,000
topics, and 2.3 at a million.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import int64, uint64

from hpcml.kernels.compile import inline, kernel

_FEWEST_BYTES = 256
_PLANES = 8
# A vector's head: whether it has gaps, its least value, its span, and each plane's packed size.
_HEAD = 3 + _PLANES


def is_packable(array: np.ndarray) -> bool:
    return array.dtype.kind == "i" and array.nbytes >= _FEWEST_BYTES


def pack(array: np.ndarray) -> np.ndarray:
    """As bytes. A matrix of two columns is taken for cells, though any values come back whole."""
    parts: list[np.ndarray] = []
    for number, vector in enumerate(_vectors_of(array)):
        low, high, descents = _survey(vector)
        has_gaps = number == 0 if _has_cells(array) else descents == 0
        greatest = high - low if has_gaps else 2 * max(high, -low - 1) + 1
        planes = np.empty((-(-greatest.bit_length() // 8), len(vector)), np.uint8)
        span = uint64((high - low + 1) % 2**64)
        _split(vector, has_gaps, low, span, planes)
        packed = [np.frombuffer(_codec().compress(plane), np.uint8) for plane in planes]
        sizes = [*map(len, packed), *[0] * (_PLANES - len(packed))]
        head = np.array([has_gaps, low, span.view(int64), *sizes], int64)
        parts += [_as_bytes(head), *packed]
    return np.concatenate(parts)


def unpack(data: np.ndarray, array: np.ndarray) -> None:
    """Fill an array of the shape and type that was packed."""
    for vector in _vectors_of(array):
        (has_gaps, low, span, *sizes), data = _from_bytes(data)
        bounds = np.cumsum([0, *filter(None, sizes)]).tolist()
        planes = np.empty((len(bounds) - 1, len(vector)), np.uint8)
        for plane, (start, end) in zip(planes, pairwise(bounds), strict=True):
            plane[:] = np.frombuffer(_codec().decompress(data[start:end], len(vector)), np.uint8)
        _join(planes, bool(has_gaps), low, int64(span).view(uint64), vector)
        data = data[bounds[-1] :]


def _has_cells(array: np.ndarray) -> bool:
    return array.shape[1:] == (2,)


def _vectors_of(array: np.ndarray) -> list[np.ndarray]:
    return list(array.T) if _has_cells(array) else [array.reshape(-1)]


def _as_bytes(head: np.ndarray) -> np.ndarray:
    """Most of a head's bytes are zeros, so it is a bit for each byte, and then the others."""
    flat = head.view(np.uint8)
    return np.concatenate([np.packbits(flat != 0), flat[flat != 0]])


def _from_bytes(data: np.ndarray) -> tuple[list[int], np.ndarray]:
    """A head, and the bytes after it."""
    flat = np.unpackbits(data[:_HEAD])
    end = _HEAD + np.count_nonzero(flat)
    flat[flat != 0] = data[_HEAD:end]
    return flat.view(int64).tolist(), data[end:]


@cache
def _codec() -> Any:
    import pyarrow

    return pyarrow.Codec("zstd", 1)


@kernel
def _survey(values: np.ndarray) -> tuple[int, int, int]:
    """The least, the greatest, and how many are less than the one before."""
    low = high = before = int64(values[0])
    descents = 0
    for i in range(len(values)):
        value = int64(values[i])
        low, high, descents = min(low, value), max(high, value), descents + int(value < before)
        before = value
    return int(low), int(high), descents


@inline
def _zigzag(value: Any) -> Any:
    """0, -1, 1, -2, ... become 0, 1, 2, 3, ..."""
    return uint64((value << 1) ^ (value >> 63))


@kernel
def _split(values: np.ndarray, has_gaps: bool, low: int, span: Any, planes: np.ndarray) -> None:
    """A gap is taken modulo the span, so the first column of a row needs no case of its own."""
    before = int64(low)
    for i in range(len(values)):
        value = int64(values[i])
        gap = uint64(value) - uint64(before) + span * uint64(value < before)
        code, before = gap if has_gaps else _zigzag(value), value
        for plane in range(len(planes)):
            planes[plane, i] = code >> uint64(8 * plane)


@kernel
def _join(planes: np.ndarray, has_gaps: bool, low: int, span: Any, values: np.ndarray) -> None:
    place = uint64(0)  # above `low`
    for i in range(len(values)):
        code = uint64(0)
        for plane in range(len(planes)):
            code |= uint64(planes[plane, i]) << uint64(8 * plane)
        if has_gaps:
            place += code - span * uint64(code >= span - place)
            values[i] = int64(place + uint64(low))
        else:
            values[i] = int64(code >> uint64(1)) ^ -int64(code & uint64(1))
