"""The parameter table, for users' own algorithms."""

import atexit
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse as scipy_sparse

from hpcml.errors import InputError
from hpcml.kernels.rows import DenseRows
from hpcml.parallel import table as engine
from hpcml.parallel.guard import Guard, guarded
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import DenseStore
from hpcml.parallel.world import world_of
from hpcml.plugin import table_files
from hpcml.plugin.rules import RULES, OwnRule, RuleTable, row_by_row
from hpcml.plugin.server import Server
from hpcml.plugin.stores import ObjectRows, ObjectStore, SparseStore, ValueRows
from hpcml.runs.settings import SyncSettings
from hpcml.settings import STALL_SECONDS

Block = TypeVar("Block")
_FRACTIONAL = ("average", "weighted-sum", "histogram")
_POLL_SECONDS = 0.05
_OPEN: list["Table"] = []


class Table:
    """Rows with the keys 0 to `rows` - 1, divided among the ranks of `comm`: by default, all.

    Making one and closing it are collective, so use it in a `with` block. docs/own-algorithms.md
    describes the merge rules. `start(keys)` gives the first values of those dense rows.
    """

    def __init__(
        self,
        rows: int,
        width: int = 1,
        *,
        dtype: Any = np.float32,
        sparse: bool = False,
        merge: str | OwnRule = "sum",
        start: Callable[[np.ndarray], Any] | None = None,
        sync: str | None = None,
        staleness: int = 1,
        peers: int = 4,
        schedule: str = "random",
        stall_seconds: float = STALL_SECONDS,
        comm: Any = None,
    ) -> None:
        self._world = world = world_of(comm)
        self._comm, self._is_left = world.comm, False
        self.rank, self.ranks, self.clocks = world.rank, world.size, 0
        self.shape, self.dtype, self._is_sparse = (rows, width), np.dtype(dtype), sparse
        self._rule = row_by_row(merge) if callable(merge) else RULES.get(merge)
        options = {
            "staleness": staleness,
            "peers": peers,
            "schedule": schedule,
            "stall_seconds": stall_seconds,
        }
        with guarded(world, runs_users_code=True):
            shapes = world.allgather((self.shape, self.dtype, sparse, sync))
            with world.together():
                settings = SyncSettings.of(
                    options | {"sync": sync or ("bsp" if self._rule else "ssp")}
                )
                self._check(merge, start, settings, shapes)
            self._shard, self._lockstep = Shard(rows, world.rank, world.size), settings.lockstep
            self._store = self._new_store(start)
        self._guard = Guard(world, settings.stall_seconds, runs_users_code=True)
        with self._guard.closed_on_failure():
            self._server = Server(world, settings)
            self._table = self._server.call(self._new_table)
        _OPEN.append(self)
        atexit.register(self.close)
        self._held: list[
            tuple[np.ndarray, Any, np.ndarray]
        ] = []  # keys, values, weights: until a clock
        self._since_fetch: list[list[tuple[np.ndarray, Any, np.ndarray]]] = []  # for each `stream`

    def _check(self, merge: Any, start: Any, settings: SyncSettings, shapes: list[Any]) -> None:
        problems = {
            "The ranks must all make the same table.": shapes.count(shapes[0]) < len(shapes),
            "A table needs rows and columns.": min(self.shape) < 1,
            f"merge must be sum, {', '.join(RULES)} or a function.": merge != "sum"
            and not self._rule,
            "Rules other than sum apply at the clock, and so need bsp.": self._rule
            and not settings.lockstep,
            "Sparse rows are merged by sum, and start empty.": self._is_sparse
            and (self._rule or start),
            "This rule makes fractions, so it needs floats.": merge in _FRACTIONAL
            and self.dtype.kind == "i",
            "Objects need a function for merge.": self.dtype == object and not callable(merge),
            "dtype must be float32, float64, int32, int64 or object.": self.dtype.char
            not in "fdilqO",
            "A histogram's row is pairs, so its width is even.": merge == "histogram"
            and self.shape[1] % 2,
        }
        if problem := next(filter(problems.get, problems), None):
            raise InputError(problem)

    def _new_store(self, start: Any) -> Any:
        if self._is_sparse:
            return SparseStore(self._shard.size, self.shape[1], self.dtype)
        is_object = self.dtype == object
        store = (
            ObjectStore(self._shard.size)
            if is_object
            else DenseStore(self._shard.size, self.shape[1], self.dtype)
        )
        if start and self._shard.size:
            store.values[:] = self._checked_values(start(self._shard.keys()), self._shard.size)
        elif self._rule and self._rule.start:
            limits: Any = (np.iinfo if self.dtype.kind == "i" else np.finfo)(self.dtype)
            store.values[:] = limits.max if self._rule.start > 0 else limits.min
        return store

    def _new_table(self) -> engine.Table:
        parts = self._server.exchange, self._shard, self._store
        if self._rule:
            return RuleTable(*parts, self._rule, partial(self._checked_values, casting="unsafe"))
        return engine.Table(*parts, self._lockstep)

    def get(self, keys: Any) -> Any:
        """A copy of the rows: an array, a CSR matrix or a list. Sums have this rank's adds."""
        keys = self._checked_keys(keys)
        return self._presented(self._call(partial(self._table.get, keys)), keys, self._held)

    def add(self, keys: Any, values: Any, weights: Any = 1.0) -> None:
        """A row of `values` for each key: deltas to sum, or proposals. They are copied."""
        keys = self._checked_keys(keys)
        values = self._checked_values(values, len(keys))
        if self._rule is None and np.any(np.not_equal(weights, 1)):
            raise InputError('Weights need a rule that uses them, such as merge="weighted-sum".')
        if self._lockstep or self._since_fetch:
            change = keys.copy(), values.copy(), np.broadcast_to(weights, keys.shape).astype(float)
            for changes in [self._held] if self._lockstep else self._since_fetch:
                changes.append(change)
        if not self._lockstep:
            self._call(partial(self._table.send, keys, self._as_rows(values).take))

    def clock(self) -> None:
        """End a step: wait as `sync` says. Ranks need not all take as many."""
        self._call(
            partial(self._merge, False) if self._lockstep else lambda: self._server.clock.tick()
        )
        self.clocks += 1

    def stream(
        self, blocks: Iterable[Block], keys_of: Callable[[Block], Any]
    ) -> Iterator[tuple[Block, Any]]:
        """Each block with its keys' rows. The next block's are fetched while this one is in use.

        So they may lack what other ranks did meanwhile. Under `bsp` they are got when needed.
        """
        if self._lockstep:
            yield from ((block, self.get(keys_of(block))) for block in blocks)
            return
        changes: list[Any] = []
        self._since_fetch.append(changes)
        try:
            coming = None
            for block in blocks:
                keys = self._checked_keys(keys_of(block)).copy()
                ready = coming and (
                    coming[0],
                    self._presented(self._call(coming[2]), coming[1], changes),
                )
                changes.clear()
                coming = block, keys, self._call(partial(self._table.fetch, keys))
                if ready:
                    yield ready
            if coming:
                yield coming[0], self._presented(self._call(coming[2]), coming[1], changes)
        finally:
            self._since_fetch = [each for each in self._since_fetch if each is not changes]

    def barrier(self) -> None:
        """Collective. Afterwards all adds so far are in, also in the same ranks' other tables.

        Otherwise a rank that waits here would hold up those that still take clocks on another.
        """
        self._check_open()
        others = self._of_the_same_ranks()
        meetings = [table._server.start(table._meet) for table in others]
        for table, meeting in zip(others, meetings, strict=True):
            table._result_of(meeting)

    def save(self, folder: str | PathLike[str]) -> None:
        """Collective. Write a snapshot there. The one before it is kept too."""
        description = self._description()
        self.barrier()
        with self._guard.sharing_failures():
            self.clocks = max(self._world.allgather(self.clocks))
            table_files.save(Path(folder), self._table, description, self.clocks, self._world)

    def restore(self, folder: str | PathLike[str]) -> bool:
        """Collective. Take the rows and `clocks` of the folder's latest snapshot, if it has one."""
        description = self._description()
        self.barrier()
        with self._guard.sharing_failures():
            clocks = table_files.restore(Path(folder), self._table, description, self._world)
        self.clocks = self.clocks if clocks is None else clocks
        return clocks is not None

    def close(self) -> None:
        """Collective."""
        if self not in _OPEN:
            return
        atexit.unregister(self.close)
        try:
            if self._guard.failure is None:
                self.barrier()
        finally:
            _OPEN.remove(self)
            self._server.close()
            self._guard.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, _: Any) -> None:
        if isinstance(error, InputError | OSError):
            self._guard.report(error)
        if (
            error is None
            or self.ranks == 1
            or self._guard.failure
            or getattr(error, "shared", False)
        ):
            is_news = error is None and self in _OPEN
            self.close()
            if is_news and self._guard.failure:
                raise self._guard.failure
        else:  # the others may not be coming
            self._is_left = True
            self._guard.leave()

    def _call(self, action: Callable[[], Any]) -> Any:
        self._check_open()
        with self._guard.sharing_failures():
            return self._result_of(self._server.start(action))

    def _result_of(self, call: Future[Any]) -> Any:
        """A rank that has failed in another table will not come to this one either."""
        with self._guard.sharing_failures():
            while not (call.done() or wait([call], _POLL_SECONDS).done):
                for table in self._of_the_same_ranks():
                    if table._guard.failure is not None:
                        self._guard.adopt(table._guard.failure)
            return call.result()

    def _of_the_same_ranks(self) -> list["Table"]:
        return [
            table
            for table in _OPEN
            if table is self or (table._comm == self._comm and not table._is_left)
        ]

    def _check_open(self) -> None:
        if self not in _OPEN:
            raise InputError("The table is closed.")

    def _description(self) -> dict[str, Any]:
        if self.dtype == object:
            raise InputError("A table of objects has no snapshots, since no pickle is ever loaded.")
        return {"shape": list(self.shape), "dtype": self.dtype.name, "sparse": self._is_sparse}

    def _meet(self) -> None:
        while self._lockstep and not self._merge(True):
            pass  # another rank is still taking steps
        self._server.meet()

    def _merge(self, is_meeting: bool) -> bool:
        """The owners merge what all ranks hold. True once all are meeting."""
        held, self._held = self._held, []
        for keys, values, weights in held:
            self._table.send(keys, partial(self._change_at, self._as_rows(values), weights))
        self._table.merge()
        return not self._server.world.max(np.array([int(not is_meeting)]))[0]

    def _change_at(self, rows: Any, weights: np.ndarray, at: np.ndarray) -> Sequence[np.ndarray]:
        return [weights[at], *rows.take(at)] if self._rule else rows.take(at)

    def _checked_keys(self, keys: Any) -> np.ndarray:
        keys = np.asarray(keys)
        if keys.ndim != 1 or (len(keys) and keys.dtype.kind not in "iu"):
            raise InputError(f"Keys must be a list of whole numbers, not {keys!r:.60}.")
        keys = np.ascontiguousarray(keys, np.int64)
        if keys.view(np.uint64).max(initial=0) >= self.shape[0]:
            raise InputError(f"Keys must be from 0 to {self.shape[0] - 1:,}.")
        return keys

    def _checked_values(self, values: Any, rows: int, casting: Any = "same_kind") -> Any:
        if self.dtype == object:
            values, shape = np.fromiter(values, object), (rows,)
        elif self._is_sparse:
            values, shape = scipy_sparse.csr_array(values, copy=True), (rows, self.shape[1])  # type: ignore[assignment]
            values.sum_duplicates()
        else:
            values, shape = np.asarray(values), (rows, self.shape[1])  # type: ignore[assignment]
            values = (
                values.reshape(shape)
                if values.ndim == 1 and values.size == rows * self.shape[1] and 1 in shape
                else values
            )
        if not rows and not values.shape[0]:
            empty = np.zeros(shape, self.dtype)
            return scipy_sparse.csr_array(empty) if self._is_sparse else empty
        if values.shape != shape or not np.can_cast(values.dtype, self.dtype, casting):
            raise InputError(
                f"The values must be {self.dtype} of shape {shape}, "
                f"not {values.dtype} of {values.shape}."
            )
        converted = values.astype(self.dtype, copy=False)
        if self.dtype.kind == "i" and converted is not values and (converted != values).sum():
            raise InputError(f"A value does not fit in {self.dtype}.")
        return converted

    def _as_rows(self, values: Any) -> Any:
        if self._is_sparse:
            return ValueRows(
                values.indptr.astype(np.int64), values.indices.astype(np.int64), values.data
            )
        return ObjectRows.of(values) if self.dtype == object else DenseRows(values)

    def _presented(self, rows: Any, keys: np.ndarray, changes: list[Any]) -> Any:
        """With the sums of this rank's `changes`, which the rows lack."""
        if self.dtype == object:
            return list(rows.values)
        shape = len(keys), self.shape[1]
        result = scipy_sparse.csr_array(rows[::-1], shape) if self._is_sparse else rows.values
        for changed, values, _ in changes if self._rule is None else ():
            result = result + _matches(keys, changed, self.dtype) @ values
        return result


def _matches(keys: np.ndarray, others: np.ndarray, dtype: Any) -> Any:
    """[keys, others], with ones where they are equal."""
    distinct, places = np.unique(np.append(keys, others), return_inverse=True)
    ones = scipy_sparse.csr_array(
        (np.ones(len(places), dtype), places, np.arange(len(places) + 1)),
        (len(places), len(distinct)),
    )
    return ones[: len(keys)] @ ones[len(keys) :].T
