"""The model in training: n_wk in the table, with n_k beside it."""

from collections.abc import Callable, Iterator

import numpy as np

from hpcml.kernels import ragged
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows
from hpcml.lda.polya import Histogram
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import CountStore
from hpcml.parallel.table import SharedSums, Table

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
        # Among several ranks, deltas are merged while the threads sample. Alone, these are idle.
        mergers = threads if exchange.world.size == 1 else 1
        self.store = CountStore(word_counts[self._shard.keys()], n_topics, mergers)
        self.table = Table(exchange, self._shard, self.store, lockstep)
        self.totals = SharedSums(exchange, n_topics, lockstep)

    def fetch(self, words: np.ndarray) -> Callable[[], tuple[SparseRows, np.ndarray]]:
        """Start to get the words' rows and the totals."""
        rows, totals = self.table.fetch(words), self.totals.fetch()
        return lambda: (rows(), totals())

    def add(self, words: np.ndarray, deltas: SparseRows, totals: np.ndarray | None = None) -> None:
        """`totals` are the deltas' sums by topic, if they are at hand."""
        if totals is None:
            totals = np.bincount(deltas.cells[:, COLUMN], deltas.cells[:, COUNT], self._n_topics)
        self.table.add(words, deltas)
        self.totals.add(totals.astype(np.int64))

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
        return Histogram.join([Histogram.of(rows.cells[:, COUNT]) for _, rows in self.owned()])
