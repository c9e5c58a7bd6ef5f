"""NPMI coherence: how much more often than by chance a topic's top words share a document."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from hpcml.data.corpus import Chunk
from hpcml.kernels.compile import kernel
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.tally import Tally, mark, take_marks
from hpcml.kernels.vector import trailing_zeros
from hpcml.lda.saved import SavedTopics
from hpcml.parallel.world import World

TOP_WORDS = 10


def coherence(model: SavedTopics, chunks: Iterable[Chunk], world: World) -> np.ndarray:
    """Collective. Each topic's mean over the pairs of its top words, from -1 to 1.

    A pair that no document has counts as -1. A topic with fewer than two words gets NaN.
    """
    top, counts = model.top_words(TOP_WORDS)
    n, listed = top.shape[1], np.flatnonzero(counts > 0)
    words = top.reshape(-1)[listed]
    places = listed[np.argsort(words, kind="stable")]
    starts = starts_of(np.bincount(words, minlength=len(model.word_counts)))
    together, documents = np.zeros((len(top), n * (n + 1) // 2), np.uint32), 0
    for chunk in chunks:
        tallies = Tally.zeros(len(model.word_counts)), Tally.zeros(len(top))
        _count_pairs(chunk.starts, chunk.words, starts, places, n, *tallies, together)
        documents += int(np.count_nonzero(np.diff(chunk.starts)))
    world.sum(together)
    documents = sum(world.allgather(documents))

    def share(i: int, j: int) -> np.ndarray:
        return together[:, i * (i + 1) // 2 + j] / documents

    sums, pairs = np.zeros((2, len(top)))
    with np.errstate(divide="ignore", invalid="ignore"):
        for j, i in combinations(range(n), 2):
            both = share(i, j)
            npmi = np.log(both / (share(i, i) * share(j, j))) / -np.log(both)
            sums += np.select([counts[:, i] == 0, both == 0, both == 1], [0, -1, 1], npmi)
            pairs += counts[:, i] > 0
        return sums / pairs


@kernel
def _count_pairs(
    starts: np.ndarray,
    words: np.ndarray,
    place_starts: np.ndarray,
    places: np.ndarray,
    n: int,
    distinct: Tally,
    present: Tally,
    together: np.ndarray,
) -> None:
    """`places` lists, for each word, where it stands in the [topics, n] top words."""
    for document in range(len(starts) - 1):
        for word in words[starts[document] : starts[document + 1]]:
            mark(distinct, word)
        for word in take_marks(distinct):
            for place in places[place_starts[word] : place_starts[word + 1]]:
                present.sums[place // n] |= 1 << place % n
                mark(present, place // n)
        for topic in take_marks(present):
            firsts, earlier, present.sums[topic] = present.sums[topic], 0, 0
            while firsts:
                i = trailing_zeros(firsts)
                firsts, earlier = firsts & (firsts - 1), earlier | 1 << i
                seconds = earlier
                while seconds:
                    together[topic, i * (i + 1) // 2 + trailing_zeros(seconds)] += 1
                    seconds &= seconds - 1
