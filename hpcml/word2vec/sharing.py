"""When rows are exchanged: a round is cut into ticks, after which those used enough travel."""

import math

import numpy as np

from hpcml.parallel.checkout import Checkout
from hpcml.word2vec.merging import Merger
from hpcml.word2vec.model import CENTRE, CONTEXT
from hpcml.word2vec.settings import Word2VecSettings
from hpcml.word2vec.skipgram import Block
from hpcml.word2vec.windows import Windows

# The pairs that a row is in on one rank between two exchanges: of two ranks, and of very many.
_PAIRS_OF_TWO, _FEWEST_PAIRS = 2000, 125


def uses_of(
    windows: list[Windows], noise: np.ndarray, negative: int, exists: np.ndarray
) -> np.ndarray:
    """[1 + senses, words]: the dot products that each row will be in. Zero only if none."""
    uses = np.zeros((2, exists.shape[1]), np.float32)
    for each in windows:
        each.add_uses(uses)
    per_draw = negative * max(uses[CENTRE].sum(), 1) / len(noise)
    uses[CENTRE] += np.bincount(noise, minlength=uses.shape[1]) * per_draw
    uses[CONTEXT] *= 1 + negative
    return uses[[CONTEXT] + [CENTRE] * (len(exists) - 1)] * exists


class SharedRound:
    """Making one checks out the rows, sorted by their periods: powers of two, in ticks."""

    def __init__(
        self,
        checkout: Checkout,
        uses: np.ndarray,
        ticks: int,
        settings: Word2VecSettings,
        ranks: int,
    ) -> None:
        self._checkout, self._ticks, self._tick = checkout, ticks, 0
        keys = np.flatnonzero(uses)
        per_tick = uses.reshape(-1)[keys] / ticks
        enough = max(_PAIRS_OF_TWO * (2 / ranks) ** 1.5, _FEWEST_PAIRS)
        levels = np.clip(np.log2(enough / per_tick), 0, math.log2(ticks)).astype(np.uint8)
        order = np.argsort(levels, kind="stable")
        checkout.take(keys[order])
        self._periods = 1 << levels[order].astype(int)
        self._pairs = (per_tick[order] * self._periods).astype(np.float32)
        places = np.arange(len(keys))
        self.block = Block.of(checkout.room, checkout.keys, places, uses.shape, settings.dim)
        # Out of lockstep a rank gets the others' changes a tick late, and misses twice as many.
        unseen = ranks if settings.lockstep else 2 * ranks - 1
        self._merger = Merger(self.block, uses, settings.dim, unseen)

    def end_tick(self, rate: float, variance: float) -> None:
        """Collective in lockstep. After the last one, all changes have been sent."""
        self._tick += 1
        self._merger.follow(variance)

        def damp(deltas: np.ndarray, places: np.ndarray) -> None:
            efforts = self._pairs[places] * np.float32(rate)
            self._merger.damp(deltas, self._checkout.keys[places], efforts)

        due = np.arange(np.searchsorted(self._periods, self._tick & -self._tick, "right"))
        self._checkout.send(due, damp)
        if self._tick < self._ticks:
            self._checkout.refresh(due)
