"""The model in training: n_wk in the table, with n_k beside it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hpcml.kernels import ragged
from hpcml.kernels.rows import COUNT, SparseRows
from hpcml.lda.polya import Histogram
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import THREADED_CELLS, CountStore
from hpcml.parallel.table import SharedSums, Table
from hpcml.parallel.world import run_on_threads

BATCH_CELLS = 2**20


class Counts:
    """Making one is collective."""

    def __init__(
        self,
        exchange: Exchange,
        word_counts: np.ndarray,
        n_topics: int,
        lockstep: bool,
        threads: int,
    ) -> None:
        self._exchange, self._n_topics = exchange, n_topics
        self._shard = Shard(len(word_counts), exchange.world.rank, exchange.world.size)
        self._threads = threads
        self.store = CountStore(word_counts[self._shard.keys()], n_topics, threads)
        self.table = Table(exchange, self._shard, self.store, lockstep)
        self.totals = SharedSums(exchange, n_topics, lockstep)

    def clear(self) -> None:
        """Collective."""
        self.totals.contribute(np.zeros(self._n_topics, np.int64))
        self._exchange.settle()
        self.store.clear()
        self._exchange.settle()

    def owned(self) -> Iterator[tuple[np.ndarray, SparseRows]]:
        """This rank's words and their rows, in batches."""
        words = self._shard.keys()
        for first, last in ragged.batches(ragged.starts_of(self.store.sizes), BATCH_CELLS):
            yield words[first:last], self.store.read(np.arange(first, last))

    def owned_histogram(self) -> Histogram:
        """Of the counts in this rank's rows."""
        parts = []
        for _, rows in self.owned():
            threads = self._threads if rows.size() >= THREADED_CELLS else 1
            shares = np.array_split(rows.cells[:, COUNT], threads)
            parts += run_on_threads([partial(Histogram.of, share) for share in shares])
        return Histogram.join(parts)
