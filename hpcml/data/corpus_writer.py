"""Writing a corpus file from all ranks at once.

HDF5 has one writer at a time. So the root lays the file out, with each array in one piece, and
then every rank writes its own part of them as plain bytes.
"""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from hpcml.data.corpus import DTYPES, FORMAT, VERSION
from hpcml.data.drafts import sync
from hpcml.data.hdf5 import writing_hdf5
from hpcml.kernels.strings import Strings
from hpcml.parallel.world import World

_CRC_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31  # with the lowest power in the highest bit


class Sizes(NamedTuple):
    """Of a rank's documents."""

    documents: int
    tokens: int
    id_bytes: int

    def by_array(self) -> dict[str, int]:
        return {
            "documents/starts": self.documents,
            "documents/tokens": self.tokens,
            "ids/starts": self.documents,
            "ids/utf8": self.id_bytes,
        }


def write_corpus(
    path: Path,
    words: Strings,
    counts: np.ndarray,
    about: dict[str, Any],
    own: Sizes,
    batches: Iterable[tuple[Strings, np.ndarray, np.ndarray]],
    world: World,
) -> None:
    """Collective. Each of a rank's batches holds ids, the documents' starts, and their word ids.

    Word ids beyond the last start belong to a document that a later batch ends.
    """
    sizes = np.array(world.allgather(own))
    before, whole = (Sizes(*sizes[:end].sum(axis=0).tolist()) for end in (world.rank, world.size))
    offsets = world.on_root(lambda: _lay_out(path, words, counts, about, whole))
    with world.together(), open(path, "r+b") as file:
        parts = {name: _Part(file, name, offsets[name], n) for name, n in before.by_array().items()}
        for ids, starts, tokens in batches:
            for name, ends, data in (("ids/utf8", *ids), ("documents/tokens", starts, tokens)):
                parts[name.partition("/")[0] + "/starts"].append(ends[1:] + parts[name].end)
                parts[name].append(data)
        if {name: part.end - part.first for name, part in parts.items()} != own.by_array():
            raise RuntimeError(f"the batches do not add up to {own}")
    with world.together():
        if not world.is_root:  # the root's own bytes follow when the file is published
            sync(path)
    checksums = world.gather({name: (part.checksum, part.bytes) for name, part in parts.items()})
    world.on_root(lambda: _finish(path, checksums))


class _Part:
    """One rank's stretch of an array, which starts at the item `first`."""

    def __init__(self, file: IO[bytes], name: str, offset: int, first: int) -> None:
        self._file, self._dtype = file, np.dtype(DTYPES[name])
        self._offset = offset + first * self._dtype.itemsize
        self.first = self.end = first
        self.checksum = self.bytes = 0

    def append(self, values: np.ndarray) -> None:
        data = np.ascontiguousarray(values, self._dtype)
        self._file.seek(self._offset + self.bytes)
        self._file.write(data.data)
        self.checksum = zlib.crc32(data.data, self.checksum)
        self.end, self.bytes = self.end + len(data), self.bytes + data.nbytes


def _lay_out(
    path: Path, words: Strings, counts: np.ndarray, about: dict[str, Any], whole: Sizes
) -> dict[str, int]:
    """Write all but the documents. Returns where in the file their arrays are to go."""
    given = {
        "vocabulary/starts": words.starts,
        "vocabulary/utf8": words.data,
        "vocabulary/counts": counts,
    }
    offsets = {}
    with writing_hdf5(path) as file:
        file.attrs.update(format=FORMAT, version=VERSION, about=json.dumps(about))
        for name, values in given.items():
            values = np.ascontiguousarray(values, DTYPES[name])
            file.create_dataset(name, data=values).attrs["crc32"] = zlib.crc32(values.data)
        for name, size in whole.by_array().items():
            zero = np.zeros(int(name.endswith("/starts")), DTYPES[name])  # the first start
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            array = file.create_dataset(name, (len(zero) + size,), zero.dtype, dcpl=layout)
            array[: len(zero)], array.attrs["crc32"] = zero, zlib.crc32(zero.data)
            offsets[name] = (array.id.get_offset() or 0) + zero.nbytes
    return offsets


def _finish(path: Path, checksums: list[dict[str, tuple[int, int]]]) -> None:
    with writing_hdf5(path) as file:
        for name in checksums[0]:
            checksum = int(file[name].attrs["crc32"])
            for of_rank in checksums:
                checksum = joined_checksum(checksum, *of_rank[name])
            file[name].attrs.modify("crc32", checksum)


def joined_checksum(first: int, second: int, second_bytes: int) -> int:
    """The CRC-32 of two strings of bytes laid end to end, from their own.

    A CRC is a polynomial's remainder, so n further bytes multiply the first one by x^(8n).
    """
    factor = _ONE >> 8
    while second_bytes:
        if second_bytes & 1:
            first = _times(first, factor)
        factor, second_bytes = _times(factor, factor), second_bytes >> 1
    return first ^ second


def _times(left: int, right: int) -> int:
    product = 0
    for power in range(32):
        if left & _ONE >> power:
            product ^= right
        right = right >> 1 ^ _CRC_POLYNOMIAL * (right & 1)
    return product
