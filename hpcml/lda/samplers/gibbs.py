"""The exact, vectorised Gibbs sampler.

With q[k] = (n_wk + beta) / (n_k + V beta) and the token itself left out,

    p(k) = n_dk q[k] + alpha_k q[k].

Tokens come word by word, so q is one vector that stays in the cache. The first term runs over the
document's list, a vector at a time. The second is kept summed in a tree, at O(log K) a change.
"""

from typing import Any

import numpy as np
from numpy import float32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import bits, uniform, uniform32
from hpcml.kernels.vector import LANES, lane, prefix_sums
from hpcml.lda.samplers.entries import one_count, topic_at
from hpcml.lda.samplers.lists import (
    DocumentLists,
    find_or_append,
    list_for,
    move_count,
    vectors_in,
    weigh,
)
from hpcml.lda.samplers.search import search_lanes, search_tree, tree_total
from hpcml.lda.samplers.word import (
    Task,
    WordView,
    change_count,
    finish,
    slots_of,
    topic_vector,
    turn_to,
)


def sample(task: Task, lists: DocumentLists, mh_steps: int) -> None:
    _sample(task, lists, WordView.for_task(task, True), topic_vector(len(task.totals) + LANES))


def sample_forward(task: Task, lists: DocumentLists, mh_steps: int) -> None:
    """Give first topics to tokens that are not counted yet, each given those before it."""
    _forward(task, lists, WordView.for_task(task, True), topic_vector(len(task.totals) + LANES))


@inline
def _draw(
    task: Task, view: WordView, entries: np.ndarray, start: Any, totals: Any, sums: np.ndarray, key: Any
) -> Any:
    """The place in the weighed list of a topic drawn from p."""
    lane_sums, vectors = prefix_sums(totals), vectors_in(entries, start)
    in_document, in_prior = lane(lane_sums, LANES - 1), tree_total(view.tree)
    while True:  # again only if rounding loses the point, about once in ten million draws
        point = uniform32(key) * (in_document + float32(in_prior))
        if point < in_document:
            index = search_lanes(sums, vectors, lane_sums, point)
            if index < vectors * uint64(LANES):
                return start + index
        else:  # with fresh bits: 24 would not tell a million topics apart
            topic = search_tree(view.tree, view.q, task.alpha, uniform(bits(key, 1)) * in_prior)
            if topic < uint64(len(task.totals)):
                return find_or_append(entries, start, topic)
        key = bits(key, 2)


@kernel
def _sample(task: Task, lists: DocumentLists, view: WordView, sums: np.ndarray) -> None:
    entries, topics = lists.entries, task.tokens.topics
    for word in range(len(task.row_of)):
        turn_to(task, view, word)
        for token in slots_of(task, word):
            start, old = list_for(lists, token), uint64(topics[token])
            change_count(task, view, old, -1)
            totals, source = weigh(entries, start, old, view.q, sums)
            target = _draw(task, view, entries, start, totals, sums, bits(task.key, token))
            topics[token] = new = topic_at(entries, target)
            change_count(task, view, new, 1)
            move_count(entries, start, source, target)
    finish(task, view)


@kernel
def _forward(task: Task, lists: DocumentLists, view: WordView, sums: np.ndarray) -> None:
    entries, no_topic = lists.entries, len(task.totals) + 1
    for word in range(len(task.row_of)):
        turn_to(task, view, word)
        for token in slots_of(task, word):
            start = list_for(lists, token)
            totals, _ = weigh(entries, start, no_topic, view.q, sums)
            target = _draw(task, view, entries, start, totals, sums, bits(task.key, token))
            task.tokens.topics[token] = new = topic_at(entries, target)
            change_count(task, view, new, 1)
            entries[target] += one_count(entries)
    finish(task, view)
