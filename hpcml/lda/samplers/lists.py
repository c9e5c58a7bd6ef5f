"""Each document's topic counts as a short unordered list, which is read a vector at a time.

    place:  start        start + 1 ... start + n    then, to a multiple of LANES
    entry:  (n, K)       (count, topic) ...         (0, K) ...

The head and the padding have the topic K, whose weight is zero, so a vector loop needs no ends.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.tally import Tally, add, take_marks
from hpcml.kernels.vector import (
    CACHE_LINE,
    LANES,
    aligned_full,
    choose,
    convert,
    first_nonzero,
    half_bits,
    keep_rolled,
    lane,
    load,
    look_up,
    prefetch,
    round_up,
    splat,
    store,
)
from hpcml.lda.samplers.entries import count_at, one_count, topic_at, topic_mask

_TOKENS_AHEAD, _LINES_AHEAD = 8, 8
_NO_PLACE = 0  # no entry is there, since it is the first list's head


class DocumentLists(NamedTuple):
    entries: np.ndarray
    starts: np.ndarray  # of each document's list
    list_of: np.ndarray  # uint32: for each token, where its document's list starts

    @classmethod
    def empty(cls, lengths: np.ndarray, n_topics: int, dtype: Any) -> "DocumentLists":
        # A head, and a spare place: a token enters its new topic before it leaves the old.
        starts = starts_of(round_up(np.minimum(lengths, n_topics) + 2))
        entries = aligned_full(starts[-1], n_topics, dtype)
        return cls(entries, starts[:-1], np.empty(lengths.sum(), np.uint32))

    @staticmethod
    def bytes_per(entry_bytes: int, topic_bytes: int) -> tuple[int, int]:
        """At most, for a token and for a document."""
        return 4 + entry_bytes, 8 + (LANES + 1) * entry_bytes

    def place(self, first: int, starts: np.ndarray, slots: np.ndarray) -> None:
        """Learn the slots of the tokens of some documents, from the block's `first` on."""
        self.list_of[slots] = np.repeat(self.starts[first:][: len(starts) - 1], np.diff(starts))

    def fill(self, first: int, starts: np.ndarray, topics: np.ndarray, n_topics: int) -> None:
        """Count those documents' topics."""
        _fill(self.entries, self.starts[first:], starts, topics, Tally.zeros(n_topics))

    def tidy(self, n_topics: int) -> None:
        """Put every list in the order that `fill` gives, as the order changes what is drawn."""
        _tidy(self.entries, self.starts, Tally.zeros(n_topics))


@inline
def _write_list(entries: np.ndarray, start: Any, tally: Tally) -> None:
    topics = take_marks(tally)
    entries[start] = uint64(len(topics)) * one_count(entries) | topic_at(entries, start)
    for i, topic in enumerate(topics):
        entries[start + uint64(i + 1)] = uint64(tally.sums[topic]) * one_count(entries) | topic
        tally.sums[topic] = 0


@kernel
def _fill(
    entries: np.ndarray, lists: np.ndarray, starts: np.ndarray, topics: np.ndarray, tally: Tally
) -> None:
    for document in range(len(starts) - 1):
        for topic in topics[starts[document] : starts[document + 1]]:
            add(tally, topic, 1)
        _write_list(entries, uint64(lists[document]), tally)


@kernel
def _tidy(entries: np.ndarray, lists: np.ndarray, tally: Tally) -> None:
    for start in lists:
        for place in places_of(entries, uint64(start)):
            add(tally, topic_at(entries, place), np.int32(count_at(entries, place)))
        _write_list(entries, uint64(start), tally)


@inline
def places_of(entries: np.ndarray, start: Any) -> Any:
    return range(start + uint64(1), start + uint64(1) + count_at(entries, start))


@inline
def vectors_in(entries: np.ndarray, start: Any) -> Any:
    return count_at(entries, start) // uint64(LANES) + uint64(1)


@inline
def list_for(lists: DocumentLists, token: Any) -> Any:
    """Where the token's list starts. Has a later token's list brought into the cache meanwhile."""
    later = lists.list_of[min(token + uint64(_TOKENS_AHEAD), uint64(len(lists.list_of) - 1))]
    for line in range(_LINES_AHEAD):
        prefetch(lists.entries, later + uint64(line * CACHE_LINE * 4) // half_bits(lists.entries))
    return uint64(lists.list_of[token])


@inline
def _matched_place(matches: Any, start: Any) -> Any:
    """At most one lane of `matches` is not zero. It holds the end of the vector that matched."""
    which = first_nonzero(matches)
    place = start + uint64(lane(matches, which & uint64(LANES - 1))) + which - uint64(LANES)
    return choose(which < uint64(LANES), place, _NO_PLACE)


@inline
def weigh(entries: np.ndarray, start: Any, own: Any, weights: np.ndarray, sums: np.ndarray) -> Any:
    """count x weights[topic] over a list, but zero for the topic `own`.

    Leaves each lane's running sums in `sums`. Returns the lanes' totals, and the place of `own`.
    """
    totals, matches = splat(float32(0), LANES), splat(entries.dtype.type(0), LANES)
    end = matches
    for vector in range(vectors_in(entries, start)):
        keep_rolled()
        offset = vector * uint64(LANES)
        packed = load(entries, start + offset, LANES)
        is_own = (packed & topic_mask(entries)) == own
        counts = convert((packed - (packed & is_own)) >> half_bits(entries), float32)
        totals += counts * look_up(entries, start + offset, weights)
        store(sums, offset, totals)
        end += LANES
        matches |= is_own & end
    return totals, _matched_place(matches, start)


@inline
def find(entries: np.ndarray, start: Any, topic: Any) -> Any:
    """The place of a topic in a list. Zero if it has none."""
    end = matches = splat(entries.dtype.type(0), LANES)
    for vector in range(vectors_in(entries, start)):
        keep_rolled()
        packed = load(entries, start + vector * uint64(LANES), LANES)
        end += LANES
        matches |= ((packed & topic_mask(entries)) == topic) & end
    return _matched_place(matches, start)


@inline
def find_or_append(entries: np.ndarray, start: Any, topic: Any) -> Any:
    """A topic that is appended has the count zero."""
    place = find(entries, start, topic)
    is_new = place == _NO_PLACE
    entries[start] += uint64(is_new) * one_count(entries)
    place = choose(is_new, start + count_at(entries, start), place)
    entries[place] = choose(is_new, uint64(topic), entries[place])
    return place


@inline
def move_count(entries: np.ndarray, start: Any, source: Any, target: Any) -> None:
    """Move one count between two places. The last entry fills a place that is left empty.

    No branch is taken, since none of the cases could be predicted.
    """
    one, head = one_count(entries), uint64(entries[start])
    last_place, padding = start + (head >> half_bits(entries)), head & topic_mask(entries)
    entries[target] += one
    left, last = uint64(entries[source]) - one, uint64(entries[last_place])
    is_empty = left < one
    entries[source] = choose(is_empty, last, left)
    entries[choose(is_empty, last_place, start)] = choose(is_empty, padding, head)
    entries[start] = head - uint64(is_empty) * one
