"""Each thread's own copies of the busiest rows.

A row that several cores write in turn is never in the cache of the one that needs it, and two
threads could be slower than one. So they share only the other rows, which they seldom meet in.
"""

from functools import partial

import numpy as np

from hpcml.kernels.compile import kernel
from hpcml.kernels.rows import DenseRows
from hpcml.parallel.ownership import shares_of
from hpcml.parallel.world import World
from hpcml.word2vec.merging import Merger
from hpcml.word2vec.skipgram import Block

BYTES_A_THREAD = 2**23
_BUSY_PAIRS = 100  # of a row on one thread in a tick, from which a copy pays


def spare_rows(stride: int, n_rows: int, threads: int) -> int:
    """That a block needs at its end."""
    return threads * min(BYTES_A_THREAD // (4 * stride), n_rows) if threads > 1 else 0


class ThreadCopies:
    """For one round. `uses` is [1 + senses, words]: each row's pairs on a thread in a tick."""

    def __init__(self, block: Block, uses: np.ndarray, dim: int, threads: int) -> None:
        room = spare_rows(block.rows.shape[1], uses.size, threads)
        keys = np.flatnonzero(uses >= _BUSY_PAIRS)
        keys = keys[np.argsort(-uses.flat[keys])[: room // threads]]
        self._rows, self._places = block.rows, block.places.flat[keys]
        self._keys, self._pairs = keys, uses.flat[keys]
        self._merger = Merger(block, uses, dim, threads)
        first, size = len(block.rows) - room, len(keys)
        self._copies = block.rows[first : first + threads * size].reshape(
            threads, size, block.rows.shape[1]
        )
        self._blocks = [block._replace(places=block.places.copy()) for _ in range(threads)]
        for thread, own in enumerate(self._blocks):
            own.places.flat[keys] = first + thread * size + np.arange(size)

    def renewed(self, thread: int) -> Block:
        """The thread's block. It calls this before each tick."""
        self._rows.take(self._places, axis=0, out=self._copies[thread], mode="clip")
        return self._blocks[thread]

    def merge(self, rate: float, variance: float, world: World) -> None:
        """After a tick."""

        def merge(part: range) -> None:
            at = slice(part.start, part.stop)
            deltas = np.zeros((len(part), self._rows.shape[1]), np.float32)
            _sum_changes(self._rows, self._places[at], self._copies, part.start, deltas)
            self._merger.damp(deltas, self._keys[at], self._pairs[at] * np.float32(rate))
            DenseRows(deltas).add_to(self._rows, self._places[at])

        self._merger.follow(variance)
        parts = shares_of(range(len(self._keys)), len(self._blocks))
        world.compute([partial(merge, part) for part in parts], len(parts))


@kernel
def _sum_changes(
    rows: np.ndarray, places: np.ndarray, copies: np.ndarray, first: int, deltas: np.ndarray
) -> None:
    for i, delta in enumerate(deltas):
        before = rows[places[i]]
        for own in copies:
            after = own[first + i]
            for column in range(len(delta)):
                delta[column] += after[column] - before[column]
