"""SparseLDA (Yao, Mimno and McCallum 2009): exact, at O(K_d + K_w) a token.

With m_k = n_k + V beta, p(k) is split into three buckets:

    alpha_k beta / m_k   +   n_dk beta / m_k   +   n_wk (alpha_k + n_dk) / m_k

Tokens come document by document, so the first two are running sums. The third is summed over the
word's list, which is kept sorted by falling count so that a search of it ends early. Those lists
change as tokens are drawn, so each thread works on its own copy of the rows that it needs.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int64, uint32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.random import bits, uniform
from hpcml.kernels.rows import COLUMN, COUNT, drain_into_row
from hpcml.kernels.tally import Tally, add
from hpcml.kernels.vector import LANES, keep_rolled, prefetch
from hpcml.lda.samplers.entries import count_at, one_count, topic_at
from hpcml.lda.samplers.lists import DocumentLists, find, find_or_append, move_count, places_of
from hpcml.lda.samplers.word import Task, slots_of

_SMOOTHING, _DOCUMENT = 0, 1
_SLOT, _WORD = 0, 1
_TOKENS_AHEAD = 4


class _State(NamedTuple):
    word_entries: np.ndarray  # uint64; each word's list ends in an entry with the count zero
    word_starts: np.ndarray
    counts: np.ndarray  # n_dk of the current document
    coefficients: np.ndarray  # (alpha_k + n_dk) / m_k
    buckets: np.ndarray  # the sums of the first two
    sums: np.ndarray  # running sums of the third


def sample(task: Task, lists: DocumentLists, mh_steps: int) -> None:
    n_topics, rows, tokens = len(task.totals), task.rows.take(task.row_of), task.tokens
    starts = starts_of(np.minimum(np.diff(rows.starts) + np.diff(tokens.starts), n_topics) + 1)
    word_of = rows.row_of_cells()
    cells = rows.cells[np.argsort((word_of << 32) - rows.cells[:, COUNT], kind="stable")].astype(
        uint64
    )
    entries = np.zeros(starts[-1], uint64)
    places = np.arange(len(cells)) + (starts - rows.starts)[word_of]
    entries[places] = cells[:, COUNT] << uint64(32) | cells[:, COLUMN]
    counts, coefficients, sums = np.zeros((3, n_topics))
    before = tokens.topics[tokens.starts[0] : tokens.starts[-1]].copy()
    visits = np.empty((len(before), 2), uint32)
    _order_by_document(
        task, lists.list_of, np.zeros(len(lists.entries) // LANES + 1, uint32), visits
    )
    _sample(task, lists, _State(entries, starts, counts, coefficients, np.zeros(2), sums), visits)
    _count_changes(task, before, Tally.zeros(n_topics))


@kernel
def _order_by_document(
    task: Task, list_of: np.ndarray, ends: np.ndarray, visits: np.ndarray
) -> None:
    """A counting sort."""
    for start in list_of[task.tokens.starts[0] : task.tokens.starts[-1]]:
        ends[start // LANES + 1] += 1
    for i in range(1, len(ends)):
        ends[i] += ends[i - 1]
    for word in range(len(task.row_of)):
        for token in slots_of(task, word):
            at = ends[list_of[token] // LANES]
            visits[at, _SLOT], visits[at, _WORD] = token, word
            ends[list_of[token] // LANES] += 1


@kernel
def _count_changes(task: Task, before: np.ndarray, tally: Tally) -> None:
    for word in range(len(task.row_of)):
        for token in slots_of(task, word):
            add(tally, before[token - uint64(task.tokens.starts[0])], -1)
            add(tally, task.tokens.topics[token], 1)
        drain_into_row(tally, task.deltas, word)


@inline
def _weigh_topic(task: Task, state: _State, topic: Any, sign: int) -> None:
    """Add a topic's terms to the running sums, or take them out."""
    inverse = 1 / (task.totals[topic] + task.beta_sum)
    state.buckets[_SMOOTHING] += sign * float64(task.alpha[topic]) * task.beta * inverse
    state.buckets[_DOCUMENT] += sign * state.counts[topic] * task.beta * inverse
    state.coefficients[topic] = (task.alpha[topic] + state.counts[topic]) * inverse


@inline
def _change(task: Task, state: _State, topic: Any, in_document: Any, in_total: int) -> None:
    _weigh_topic(task, state, topic, -1)
    state.counts[topic] += in_document
    task.totals[topic] += in_total
    _weigh_topic(task, state, topic, 1)


@inline
def _add_document(task: Task, state: _State, entries: np.ndarray, start: Any, sign: int) -> None:
    for place in places_of(entries, start):
        _change(task, state, topic_at(entries, place), sign * int64(count_at(entries, place)), 0)


@inline
def _find_in_word(entries: np.ndarray, place: Any, topic: Any) -> Any:
    """The topic's place, or the end of the list."""
    while count_at(entries, place) and topic_at(entries, place) != topic:
        place += uint64(1)
    return place


@inline
def _take_from_word(entries: np.ndarray, start: Any, topic: Any) -> None:
    place = _find_in_word(entries, start, topic)
    entry = entries[place] - one_count(entries)
    while count_at(entries, place + uint64(1)) * one_count(entries) > entry:
        entries[place] = entries[place + uint64(1)]
        place += uint64(1)
    entries[place] = entry


@inline
def _give_to_word(entries: np.ndarray, start: Any, topic: Any) -> None:
    place = _find_in_word(entries, start, topic)
    count = count_at(entries, place) + uint64(1)
    while place > start and count_at(entries, place - uint64(1)) < count:
        entries[place] = entries[place - uint64(1)]
        place -= uint64(1)
    entries[place] = count * one_count(entries) | topic


@inline
def _draw(task: Task, state: _State, entries: np.ndarray, start: Any, word: Any, key: Any) -> Any:
    words, size, in_word = state.word_entries, uint64(0), 0.0
    while count_at(words, word + size) > 0:
        keep_rolled()
        topic, count = topic_at(words, word + size), int64(count_at(words, word + size))
        in_word += state.coefficients[topic] * count
        state.sums[size] = in_word
        size += uint64(1)
    point = uniform(key) * (in_word + state.buckets[_DOCUMENT] + state.buckets[_SMOOTHING])
    if point < in_word:
        index = uint64(0)
        while state.sums[index] <= point:
            index += uint64(1)
        return topic_at(words, word + index)
    point = (point - in_word) / task.beta
    for place in places_of(entries, start):
        topic = topic_at(entries, place)
        point -= state.counts[topic] / (task.totals[topic] + task.beta_sum)
        if point < 0:
            return topic
    last = uint64(len(task.totals) - 1)
    for k in range(last):
        point -= task.alpha[k] / (task.totals[k] + task.beta_sum)
        if point < 0:
            return k
    return last


@kernel
def _sample(task: Task, lists: DocumentLists, state: _State, visits: np.ndarray) -> None:
    entries, topics, start = lists.entries, task.tokens.topics, uint64(0)
    for topic in range(len(task.totals)):
        _weigh_topic(task, state, topic, 1)
    _add_document(task, state, entries, start, 1)
    for visit in range(len(visits)):
        later = min(visit + _TOKENS_AHEAD, len(visits) - 1)
        prefetch(state.word_entries, state.word_starts[visits[later, _WORD]])
        prefetch(topics, visits[later, _SLOT])
        prefetch(lists.list_of, visits[later, _SLOT])
        token, word = visits[visit, _SLOT], uint64(state.word_starts[visits[visit, _WORD]])
        if lists.list_of[token] != start:
            _add_document(task, state, entries, start, -1)
            start = uint64(lists.list_of[token])
            _add_document(task, state, entries, start, 1)
        old = uint64(topics[token])
        _change(task, state, old, -1, -1)
        _take_from_word(state.word_entries, word, old)
        topics[token] = new = _draw(task, state, entries, start, word, bits(task.key, token))
        _change(task, state, new, 1, 1)
        _give_to_word(state.word_entries, word, new)
        if new != old:
            move_count(
                entries, start, find(entries, start, old), find_or_append(entries, start, new)
            )
