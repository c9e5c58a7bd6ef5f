"""Writing an HDF5 file so that a full disk is an ordinary error.

HDF5 holds writes back until an object is freed, where h5py cannot raise, and a failure leaves the
library unable to close the file. So it is never told of one: the error is raised when it is done.
"""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from hpcml import signals

_CHECKED_BYTES = 2**23


class _ForgivingFile(io.FileIO):
    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def writing_hdf5(path: Path) -> Iterator[h5py.File]:
    """A new file, or one that exists. A signal waits until it is closed, for the same reason."""
    exists = path.exists()
    with signals.deferred(), _ForgivingFile(path, "r+" if exists else "x+") as raw:
        try:
            with h5py.File(raw, "r+" if exists else "w") as file:
                yield file
        finally:
            if raw.failure:
                raise OSError(raw.failure.errno, raw.failure.strerror, str(path))
    signals.check()


def checksum_of(array: h5py.Dataset) -> int:
    """Its CRC-32, read a part at a time."""
    checksum, rows = 0, max(_CHECKED_BYTES * len(array) // max(array.nbytes, 1), 1)
    for start in range(0, len(array), rows):
        checksum = zlib.crc32(array[start : start + rows], checksum)
    return checksum
