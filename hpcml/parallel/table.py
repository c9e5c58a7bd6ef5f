"""The parameter table: every rank is a worker, and the server of its share of the rows."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import count, pairwise
from typing import Any

import numpy as np

from hpcml.kernels.rows import DenseRows, SparseRows
from hpcml.parallel.exchange import Answer, Arrays, Exchange, Respond
from hpcml.parallel.ownership import Shard, group_by_owner
from hpcml.parallel.stores import DenseStore, Store

QUEUED_ADDS = 2  # batches of deltas under way before `add` waits for the owners
_UNNAMED = -1  # in place of a selection's number
_NO_KEYS = np.zeros(0, np.int64)


class Table:
    """Rows with int64 keys, divided by hash. A worker sees its own earlier writes in what it gets.

    Making one is collective. In `lockstep`, which is `bsp`, so is `add`.
    """

    def __init__(self, exchange: Exchange, shard: Shard, store: Store, lockstep: bool) -> None:
        self.shard, self.store, self.lockstep = shard, store, lockstep
        self._exchange, self._world = exchange, exchange.world
        self._unconfirmed: deque[list[Answer]] = deque()
        self._held: list[tuple[int, Arrays]] = []  # in lockstep, until all ranks' deltas are here
        self._selections = count()  # this rank's own
        self._selected: dict[tuple[int, int], np.ndarray] = {}  # rows, by rank and selection
        self._get, self._add = exchange.serve(self._on_get), exchange.serve(self._on_add)

    def get(self, keys: np.ndarray) -> Any:
        """A copy of the rows, in the order of `keys`."""
        return self.fetch(keys)()

    def fetch(self, keys: np.ndarray) -> Callable[[], Any]:
        """Start to get rows: one request and one answer for each owner. Call the result once."""
        parts = self.fetch_parts(keys)
        return lambda: in_key_order(*parts())

    def fetch_parts(self, keys: np.ndarray) -> Callable[[], tuple[list[Any], list[np.ndarray]]]:
        """As `fetch`, but the result gives each owner's rows as they came, and their positions."""
        groups = self._groups(keys)
        answers = [self._ask_for(owner, _UNNAMED, keys[at]) for owner, at in groups.items()]

        def rows() -> tuple[list[Any], list[np.ndarray]]:
            parts = [self.store.rows_type(*part) for part in self._exchange.collect(answers)]
            answers.clear()
            return parts, list(groups.values())

        return rows

    def add(self, keys: np.ndarray, deltas: Any) -> None:
        """Add a row of `deltas` to the row of each key. The deltas must stay unchanged."""
        self.add_parts(keys, lambda at: deltas if len(at) == len(keys) else deltas.take(at))

    def add_parts(self, keys: np.ndarray, deltas_at: Callable[[np.ndarray], Any]) -> None:
        """As `add`, with each owner's deltas made when they are needed, from their positions."""
        self.send(keys, deltas_at)
        if self.lockstep:
            self.merge()

    def send(self, keys: np.ndarray, deltas_at: Callable[[np.ndarray], Any]) -> None:
        """The local half of `add_parts`. In lockstep, the owners hold the deltas until `merge`."""
        groups = self._groups(keys).items()
        self._send((owner, _UNNAMED, keys[at], deltas_at(at)) for owner, at in groups)

    def select(self, keys: np.ndarray) -> "Selection":
        """For sparse rows that this rank will fetch and change again and again."""
        return Selection(self, next(self._selections), keys, self._groups(keys))

    def merge(self) -> None:
        """Collective. The one BSP merge: owners apply what they hold, in the order of the ranks."""
        self._exchange.settle()  # so no rank is still reading the rows that are about to change
        self._held.sort(key=lambda request: request[0])  # float sums depend on their order
        held, self._held = self._held, []
        self._apply([change for _, change in held])
        self._world.barrier()

    def _groups(self, keys: np.ndarray) -> dict[int, np.ndarray]:
        return group_by_owner(keys, self._world.size) or {self._world.rank: keys}

    def _ask_for(self, owner: int, selection: int, keys: np.ndarray) -> Answer:
        tag = np.array([self._world.rank, selection], np.int32)
        return self._exchange.ask(owner, self._get, [tag, keys], writes=False)

    def _send(self, parts: Iterable[tuple[int, int, np.ndarray, Arrays]]) -> None:
        """Each is an owner, a selection, keys and their deltas."""
        if len(self._unconfirmed) == QUEUED_ADDS:
            self._exchange.collect(self._unconfirmed.popleft())
        answers = []
        for owner, selection, keys, deltas in parts:
            tag = np.array([self._world.rank, selection], np.int32)
            answers.append(self._exchange.ask(owner, self._add, [tag, keys, *deltas]))
        self._unconfirmed.append(answers)

    def _rows_of(self, request: Arrays) -> np.ndarray:
        """A selection's keys come with its first request alone."""
        (sender, selection), keys = request[0].tolist(), request[1]
        if selection == _UNNAMED:
            return self.shard.rows_of(keys)
        if (sender, selection) not in self._selected:
            self._selected[sender, selection] = self.shard.rows_of(keys)
        return self._selected[sender, selection]

    def _on_get(self, request: Arrays, respond: Respond) -> None:
        respond(self.store.read(self._rows_of(request)))

    def _on_add(self, request: Arrays, respond: Respond) -> None:
        change = [self._rows_of(request), *request[2:]]
        if self.lockstep:
            self._held.append((int(request[0][0]), change))
        else:
            self._apply([change])
        respond(())

    def _apply(self, changes: list[Arrays]) -> None:
        """Each is rows by their local numbers, and then the arrays of their deltas."""
        for rows, *deltas in changes:
            self.store.add(rows, self.store.rows_type(*deltas))


class Selection:
    """Keys that their owners are told once. Their rows and deltas are in the order of `keys`.

    That order is by owner, so that no row is ever moved to reach it.
    """

    def __init__(
        self, table: Table, number: int, keys: np.ndarray, groups: dict[int, np.ndarray]
    ) -> None:
        self._table, self._number, self._is_known = table, number, False
        self.keys = keys[np.concatenate(list(groups.values()))]
        bounds = pairwise(np.cumsum([0, *map(len, groups.values())]).tolist())
        self._owners = dict(zip(groups, bounds, strict=True))

    def fetch(self) -> Callable[[], SparseRows]:
        """Start to get the rows. Call the result once."""
        table = self._table
        answers = [table._ask_for(owner, self._number, keys) for owner, keys, _ in self._parts()]
        return lambda: SparseRows.join(
            [SparseRows(*part) for part in table._exchange.collect(answers)]
        )

    def add(self, deltas: SparseRows) -> None:
        """A row for each key. They must stay unchanged. Collective in lockstep."""
        self._table._send(
            (owner, self._number, keys, deltas.part(*rows)) for owner, keys, rows in self._parts()
        )
        if self._table.lockstep:
            self._table.merge()

    def _parts(self) -> list[tuple[int, np.ndarray, tuple[int, int]]]:
        """Each owner, the keys that it has yet to learn, and the range of its rows."""
        was_known, self._is_known = self._is_known, True
        return [
            (owner, _NO_KEYS if was_known else self.keys[slice(*rows)], rows)
            for owner, rows in self._owners.items()
        ]


def in_key_order(parts: Sequence[Any], positions: Sequence[np.ndarray]) -> Any:
    """One batch of rows from the owners' parts, given the positions that `group_by_owner` gave."""
    if len(parts) == 1:
        return parts[0]
    sources = np.concatenate(positions)
    order = np.empty_like(sources)
    order[sources] = np.arange(len(sources))
    return parts[0].join(parts).take(order)


class SharedSums:
    """A vector of int64 sums that all ranks add to, as a table of short dense rows."""

    _WIDTHS = (128, 1024)  # narrow enough that several ranks share the requests for a short one

    def __init__(self, exchange: Exchange, size: int, lockstep: bool) -> None:
        world = exchange.world
        width = min(size, int(np.clip(-(-size // world.size), *self._WIDTHS)))
        self._size, self._keys = size, np.arange(-(-size // width))
        shard = Shard(len(self._keys), world.rank, world.size)
        self._table = Table(exchange, shard, DenseStore(shard.size, width, np.int64), lockstep)
        self._added = np.zeros(size, np.int64)

    def add(self, deltas: np.ndarray) -> None:
        rows = np.zeros((len(self._keys), self._table.store.width), np.int64)
        rows.reshape(-1)[: self._size] = deltas
        self._table.add(self._keys, DenseRows(rows))
        self._added += deltas

    def contribute(self, part: np.ndarray) -> None:
        """Replace all that this rank has added so far."""
        self.add(part - self._added)

    def get(self) -> np.ndarray:
        return self.fetch()()

    def fetch(self) -> Callable[[], np.ndarray]:
        """Start to get the sums. They will include what this rank adds in the meantime."""
        rows, added_before = self._table.fetch(self._keys), self._added.copy()
        return lambda: rows().values.reshape(-1)[: self._size] + (self._added - added_before)
