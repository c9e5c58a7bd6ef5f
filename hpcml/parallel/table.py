"""The parameter table: every rank is a worker, and the server of its share of the rows."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcml.kernels.rows import DenseRows
from hpcml.parallel.exchange import Answer, Arrays, Exchange, Respond
from hpcml.parallel.ownership import Shard, group_by_owner
from hpcml.parallel.stores import DenseStore, Store

QUEUED_ADDS = 2  # batches of deltas under way before `add` waits for the owners


class Table:
    """Rows with int64 keys, divided by hash. A worker sees its own earlier writes in what it gets.

    Making one is collective. In `lockstep`, which is `bsp`, so is `add`.
    """

    def __init__(self, exchange: Exchange, shard: Shard, store: Store, lockstep: bool) -> None:
        self.shard, self.store, self.lockstep = shard, store, lockstep
        self._exchange, self._world = exchange, exchange.world
        self._unconfirmed: deque[list[Answer]] = deque()
        self._held: list[Arrays] = []  # in lockstep, until all ranks' deltas are here
        self._get, self._add = exchange.serve(self._on_get), exchange.serve(self._on_add)

    def get(self, keys: np.ndarray) -> Any:
        """A copy of the rows, in the order of `keys`."""
        return self.fetch(keys)()

    def fetch(self, keys: np.ndarray) -> Callable[[], Any]:
        """Start to get rows: one request and one answer for each owner. Call the result once."""
        parts = self.fetch_parts(keys)
        return lambda: _in_key_order(*parts())

    def fetch_parts(self, keys: np.ndarray) -> Callable[[], tuple[list[Any], list[np.ndarray]]]:
        """Likewise, but the result gives each owner's rows as they came, and their positions."""
        groups = self._groups(keys)
        answers = [self._exchange.ask(owner, self._get, [keys[at]]) for owner, at in groups.items()]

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
        if len(self._unconfirmed) == QUEUED_ADDS:
            self._exchange.collect(self._unconfirmed.popleft())
        sender = np.array([self._world.rank])
        self._unconfirmed.append(
            [
                self._exchange.ask(owner, self._add, [sender, keys[at], *deltas_at(at)])
                for owner, at in self._groups(keys).items()
            ]
        )

    def merge(self) -> None:
        """Collective. The one BSP merge: owners apply what they hold, in the order of the ranks."""
        self._exchange.settle()  # so no rank is still reading the rows that are about to change
        self._held.sort(key=lambda request: request[0][0])  # float sums depend on their order
        held, self._held = self._held, []
        self._apply([request[1:] for request in held])
        self._world.barrier()

    def _groups(self, keys: np.ndarray) -> dict[int, np.ndarray]:
        return group_by_owner(keys, self._world.size) or {self._world.rank: keys}

    def _on_get(self, request: Arrays, respond: Respond) -> None:
        respond(self.store.read(self.shard.rows_of(request[0])))

    def _on_add(self, request: Arrays, respond: Respond) -> None:
        if self.lockstep:
            self._held.append(request)
        else:
            self._apply([request[1:]])
        respond(())

    def _apply(self, changes: list[Arrays]) -> None:
        """Each is keys, and then the arrays of their deltas."""
        for keys, *deltas in changes:
            self.store.add(self.shard.rows_of(keys), self.store.rows_type(*deltas))


def _in_key_order(parts: Sequence[Any], positions: Sequence[np.ndarray]) -> Any:
    """One batch of rows from the owners' parts, given the positions that `group_by_owner` gave."""
    if len(parts) == 1:
        return parts[0]
    sources = np.concatenate(positions)
    order = np.empty_like(sources)
    order[sources] = np.arange(len(sources))
    return parts[0].join(parts).take(order)


class SavedShards:
    """A table's rows as its owners saved them, a part for each. Any one process can read them."""

    def __init__(self, parts: Sequence[Any], n_keys: int) -> None:
        self._parts = parts
        self._shards = [Shard(n_keys, rank, len(parts)) for rank in range(len(parts))]

    def get(self, keys: np.ndarray) -> Any:
        """A copy of the rows, in the order of `keys`."""
        groups = group_by_owner(keys, len(self._parts)) or {0: keys}
        parts = [
            self._parts[rank].take(self._shards[rank].rows_of(keys[at]))
            for rank, at in groups.items()
        ]
        return _in_key_order(parts, list(groups.values()))


class SharedSums:
    """A vector of int64 sums that all ranks add to, as a table of short dense rows."""

    _WIDTH = 1024

    def __init__(self, exchange: Exchange, size: int, lockstep: bool) -> None:
        width, world = min(size, self._WIDTH), exchange.world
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
