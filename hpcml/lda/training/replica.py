"""A rank's own copy of its words' rows, as in Yahoo LDA.

The copy serves all rounds of a sweep, and any extra passes. It is the rows as they were fetched,
plus the rank's own changes since. So nothing is lost when fresh rows come.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from hpcml.data.drafts import draft_folder, writing_for
from hpcml.kernels.rows import SparseRows
from hpcml.parallel import packing
from hpcml.parallel.table import Selection
from hpcml.parallel.world import World

Kept = Callable[[], SparseRows]  # gives rows back, from memory or from the disk


class RowStorage:
    """Keeps rows in memory up to `capacity` bytes, and others packed in files under `scratch`."""

    def __init__(
        self, capacity: int, scratch: Path, stack: ExitStack, world: World, threads: int
    ) -> None:
        self.has_spilled = False
        self._free, self._scratch, self._stack = capacity, scratch, stack
        self._world, self._threads = world, threads
        self._folder: Path | None = None
        self._numbers = itertools.count()

    def keep(self, rows: SparseRows) -> Kept:
        """The room is given back when the result is dropped."""
        size = rows.starts.nbytes + rows.cells.nbytes
        if size > self._free:
            return self._spill(rows)
        self._free -= size
        weakref.finalize(kept := lambda: rows, self._give_back, size)
        return kept

    def _give_back(self, size: int) -> None:
        self._free += size

    def _spill(self, rows: SparseRows) -> Kept:
        """In a file for each thread, with a share of the cells."""
        if self._folder is None:
            with writing_for(self._scratch):
                self._scratch.mkdir(parents=True, exist_ok=True)
                self._folder = self._stack.enter_context(draft_folder(self._scratch))
        self.has_spilled, starts, size = True, rows.starts.shape, rows.size()

        def arrays_of(whole: SparseRows) -> list[np.ndarray]:
            return list(filter(len, [whole.starts, *np.array_split(whole.cells, self._threads)]))

        paths = [self._folder / str(next(self._numbers)) for _ in arrays_of(rows)]

        def on_threads(action: Callable[[Path, np.ndarray], None], whole: SparseRows) -> SparseRows:
            tasks = [partial(action, *pair) for pair in zip(paths, arrays_of(whole), strict=True)]
            with writing_for(self._scratch), self._world.timed("io"):
                self._world.compute(tasks, self._threads)
            return whole

        def kept() -> SparseRows:
            return on_threads(
                _read, SparseRows(np.empty(starts, np.int64), np.empty((size, 2), np.int32))
            )

        weakref.finalize(kept, _delete, paths)
        on_threads(_write, rows)
        return kept


def _write(path: Path, array: np.ndarray) -> None:
    path.write_bytes(packing.pack(array).data)


def _read(path: Path, array: np.ndarray) -> None:
    packing.unpack(np.frombuffer(path.read_bytes(), np.uint8), array)


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


class SliceCopy:
    """The copy of one slice of the vocabulary. Its rows are in the order of `selection.keys`."""

    def __init__(
        self,
        selection: Selection,
        storage: RowStorage,
        summed: Callable[[Sequence[SparseRows]], SparseRows],
    ) -> None:
        self._selection, self._storage, self._summed = selection, storage, summed
        self._fetched: Kept | None = None
        self._coming: Callable[[], SparseRows] | None = None
        # Sums of this rank's changes: those that the fetched rows lack, those that the coming rows
        # will lack, and those that the owners have yet to be sent.
        self._since_fetched: Kept | None = None
        self._since_request: Kept | None = None
        self._unsent: Kept | None = None

    @property
    def has_rows(self) -> bool:
        return self._fetched is not None

    def request(self) -> None:
        """Start to fetch the rows, unless they are on their way."""
        if self._coming is None:
            self._coming, self._since_request = self._selection.fetch(), self._unsent

    def receive(self, keep: bool) -> SparseRows:
        """Fresh rows, with all of this rank's changes. With `keep` they become the copy."""
        self.request()
        assert self._coming
        fresh = self._coming()
        changes, self._coming, self._since_request = self._since_request, None, None
        self._fetched = self._since_fetched = None
        if keep:
            self._fetched, self._since_fetched = self._storage.keep(fresh), changes
        return self._plus(fresh, changes)

    def rows(self) -> SparseRows:
        """The copy."""
        assert self._fetched
        return self._plus(self._fetched(), self._since_fetched)

    def record(self, deltas: SparseRows) -> None:
        """Changes that are not sent yet."""
        self._unsent = self._note(deltas, self._unsent)[self._unsent]

    def send(self, deltas: SparseRows | None, keep: bool) -> None:
        """Send these changes with all that are recorded. Collective in lockstep."""
        if not keep:
            self._fetched = self._since_fetched = None
        unsent, self._unsent = self._unsent, None
        if deltas is not None:
            self._note(deltas)
            self._selection.add(self._plus(deltas, unsent))
        elif unsent:
            self._selection.add(unsent())

    def _note(self, deltas: SparseRows, *others: Kept | None) -> dict[Kept | None, Kept]:
        """Add to the changes that rows lack, and to `others`. Equal sums are made and kept once."""
        old = {
            *others,
            *[self._since_fetched] * self.has_rows,
            *[self._since_request] * bool(self._coming),
        }
        new = {each: self._storage.keep(self._plus(deltas, each)) for each in old}
        if self.has_rows:
            self._since_fetched = new[self._since_fetched]
        if self._coming:
            self._since_request = new[self._since_request]
        return new

    def _plus(self, rows: SparseRows, more: Kept | None) -> SparseRows:
        return self._summed([rows, more()]) if more else rows
