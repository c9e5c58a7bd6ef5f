"""Blocks of data that need not all fit in memory."""

import io
import tempfile
from collections.abc import Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from hpcml.errors import InputError
from hpcml.kernels.vector import CACHE_LINE, aligned_empty, round_up
from hpcml.parallel.world import World

Block = TypeVar("Block", bound=tuple)  # a NamedTuple of vectors, and of such tuples


class _Stored(NamedTuple):
    """Where a vector lies in the file."""

    offset: int
    size: int
    dtype: np.dtype


class Shelf(Generic[Block]):
    """Keeps at most `capacity` blocks in memory, and the others in a file under `folder`.

    The file has no name, so it goes with the process, however that ends. One thread writes the
    last round's blocks and reads the next round's while this round is in use.
    """

    def __init__(
        self, size: int, capacity: int, folder: Path, world: World, changing: Container[str]
    ) -> None:
        """Only the vectors named in `changing` are written a second time."""
        self._changing = changing
        self._capacity, self._folder, self._world = capacity, folder, world
        self._loaded: list[Future[Block] | None] = [None] * size
        self._stored: list[Any] = [None] * size
        self._changed: set[int] = set()
        self._file: io.RawIOBase | None = None
        self._end = 0
        self._disk = ThreadPoolExecutor(1)  # so a block is written before the next is read
        self._writes: list[Future[None]] = []

    def put(self, index: int, block: Block, width: int = 1) -> None:
        """The caller may build `width` further blocks at a time."""
        self._loaded[index] = ready = Future[Block]()
        ready.set_result(block)
        self._changed.add(index)
        if index >= self._residents(width):
            self._put_away(index)
            self._await([])

    def rounds(self, width: int = 1, changing: bool = False) -> Iterator[list[Block]]:
        """All blocks, `width` at a time. A round's list is emptied when the next is asked for."""
        indices, residents = range(len(self._loaded)), self._residents(width)
        for index in indices[max(residents, width) :]:
            self._put_away(index)
        for first in indices[::width]:
            current = indices[first : first + width]
            blocks = self._await([self._load(index) for index in current])
            following = indices[current.stop : current.stop + width] or indices[:width]
            for index in following:
                self._load(index)
            self._changed.update(current if changing else ())
            yield blocks
            blocks.clear()
            for index in current:
                if index >= residents and index not in following:
                    self._put_away(index)

    def close(self) -> None:
        self._disk.shutdown(cancel_futures=True)
        self._loaded.clear()
        if self._file:
            self._file.close()

    def _residents(self, width: int) -> int:
        """How many blocks can stay, beside two rounds that pass through."""
        return (
            len(self._loaded) if len(self._loaded) <= self._capacity else self._capacity - 2 * width
        )

    def _await(self, loads: list[Future[Block]]) -> list[Block]:
        writes, self._writes = self._writes, []
        with self._world.timed("io"):
            try:
                # Waiting for the last round's writes here would undo the overlap.
                self._world.results([job for job in writes if job.done() or not loads])
                self._writes = [job for job in writes if not job.done() or job.exception()]
                return self._world.results(loads)
            except OSError as error:
                raise InputError(
                    f"{self._folder}: {error.strerror}. Make room, or give another --scratch."
                ) from None

    def _load(self, index: int) -> Future[Block]:
        job = self._loaded[index] or self._disk.submit(lambda: self._read(self._stored[index]))
        self._loaded[index] = job
        return job

    def _put_away(self, index: int) -> None:
        job, self._loaded[index] = self._loaded[index], None
        if job and index in self._changed:
            self._changed.remove(index)
            self._writes.append(self._disk.submit(self._store, index, job))

    def _store(self, index: int, job: Future[Block]) -> None:
        old, self._stored[index] = self._stored[index], OSError(0, "a block could not be written")
        self._stored[index] = self._write(job.result(), old)

    def _write(self, part: Any, old: Any, name: str = "") -> Any:
        """Over the part's old place, if that fits."""
        if not isinstance(part, np.ndarray):
            olds = old if type(old) is type(part) else [None] * len(part)
            return type(part)(*map(self._write, part, olds, part._fields))
        if not isinstance(old, _Stored) or (old.size, old.dtype) != (part.size, part.dtype):
            old = _Stored(self._end, part.size, part.dtype)
            self._end += round_up(part.nbytes, CACHE_LINE)
        elif name not in self._changing:
            return old
        self._transfer("write", old, part)
        return old

    def _read(self, stored: Any) -> Any:
        if isinstance(stored, OSError):
            raise stored
        if not isinstance(stored, _Stored):
            return type(stored)(*map(self._read, stored))
        array = aligned_empty(stored.size, stored.dtype)
        self._transfer("readinto", stored, array)
        return array

    def _transfer(self, method: str, stored: _Stored, array: np.ndarray) -> None:
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        self._file.seek(stored.offset)
        rest = array.view(np.uint8).data
        while rest:
            moved = getattr(self._file, method)(rest)
            if not moved:
                raise OSError(0, "the file of blocks ends early")
            rest = rest[moved:]
