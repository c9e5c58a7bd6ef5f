"""What the kernel trains on: centre words with their contexts, and the noise words."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from hpcml.kernels.compile import kernel
from hpcml.kernels.random import below, bits, uniform, uniform32

CENTRE, FIRST, END = range(3)
_MOST_NOISE = 2**20 - 3  # a prime, so that its laps do not fall in step with the windows


class Windows(NamedTuple):
    """A window's contexts are words[FIRST:END], but for its centre word at CENTRE."""

    words: np.ndarray  # int32
    spans: np.ndarray  # uint32 [windows, 3]

    @classmethod
    def of_text(
        cls,
        starts: np.ndarray,
        tokens: np.ndarray,
        first_token: int,
        kept: np.ndarray,
        reach: tuple[int, int],
        key: Any,
    ) -> "Windows":
        """Each word is kept with its chance, and reaches from reach[0] to reach[1] words a side."""
        words, spans = np.empty_like(tokens), np.empty((len(tokens), 3), uint32)
        size = _cut(starts, tokens, first_token, kept, reach, key, words, spans)
        return cls(words[:size], spans[:size])

    def part(self, windows: range) -> "Windows":
        return Windows(self.words, self.spans[windows.start : windows.stop])

    def add_uses(self, uses: np.ndarray) -> None:
        """Add the pairs in which each word is the context, and those in which it is the centre."""
        _count(self, uses)


def chances_to_keep(word_counts: np.ndarray, subsample: float) -> np.ndarray:
    """As in the word2vec tool and gensim."""
    ratio = (subsample or 1) * word_counts.sum() / np.maximum(word_counts, 1)
    return np.minimum(np.sqrt(ratio) + ratio, 1).astype(np.float32)


class Noise:
    """Words by their counts to the power 3/4."""

    def __init__(self, word_counts: np.ndarray) -> None:
        self._ends = np.cumsum(word_counts**0.75)

    def pool(self, draws: int, key: Any) -> np.ndarray:
        """An even sample in random order, to be read round and round: that misses no cache."""
        pool = np.empty(min(draws + 1, _MOST_NOISE), np.int32)
        _fill(self._ends, key, pool)
        return pool


@kernel
def _cut(
    starts: np.ndarray,
    tokens: np.ndarray,
    first_token: int,
    kept: np.ndarray,
    reach: tuple[int, int],
    key: Any,
    words: np.ndarray,
    spans: np.ndarray,
) -> int:
    end = 0
    for document in range(len(starts) - 1):
        begin = end
        for token in range(starts[document], starts[document + 1]):
            word, random_bits = uint32(tokens[uint64(token)]), bits(key, first_token + token)
            words[uint64(end)] = word
            spans[uint64(end), END] = below(random_bits, reach[1] - reach[0] + 1)
            end += uniform32(random_bits) < kept[word]
        for centre in range(begin, end):
            span = spans[uint64(centre)]
            own = reach[0] + np.int64(span[END])
            span[CENTRE] = centre
            span[FIRST] = max(centre - own, begin)
            span[END] = min(centre + own + 1, end)
    return end


@kernel
def _count(windows: Windows, uses: np.ndarray) -> None:
    """A context is taken to be in as many pairs as the average one."""
    pairs = 0.0
    for span in windows.spans:
        uses[1, uint32(windows.words[span[CENTRE]])] += max(span[END] - span[FIRST] - 1, 1e-3)
        pairs += span[END] - span[FIRST] - 1
    for word in windows.words:
        uses[0, uint32(word)] += max(pairs, 1) / len(windows.words)


@kernel
def _fill(ends: np.ndarray, key: Any, pool: np.ndarray) -> None:
    word, offset, step = 0, uniform(key), ends[-1] / len(pool)
    for i in range(len(pool)):
        while ends[word] <= (i + offset) * step and word < len(ends) - 1:
            word += 1
        other = below(bits(key, i), i + 1)
        pool[i] = pool[other]
        pool[other] = word
