"""The exact, vectorised Gibbs sampler.

With q[k] = (n_wk + beta) / (n_k + V beta) and the token itself left out,

    p(k) = n_dk q[k] + alpha_k q[k].

Tokens come word by word, so q is one vector that stays in the cache. The first term runs over the
document's list, a vector at a time. The second is kept summed in a tree, at O(log K) a change.

Each token waits for the one before, so latency is the limit. About half of all tokens keep their
topic, so that outcome is weighed apart and tested first: it needs no search and writes nothing.
"""

from typing import Any

import numpy as np
from numpy import float32, float64, int64, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import bits, uniform32
from hpcml.kernels.vector import LANES, lane, prefix_sums
from hpcml.lda.samplers.entries import count_at, one_count, topic_at
from hpcml.lda.samplers.lists import (
    DocumentLists,
    find_or_append,
    list_for,
    move_count,
    vectors_in,
    weigh,
)
from hpcml.lda.samplers.search import draw_from_tree, rebuild_tree, search_lanes, tree_total
from hpcml.lda.samplers.word import (
    Task,
    WordView,
    change_count,
    finish,
    slots_of,
    topic_vector,
    turn_to,
    word_factor,
)


def sample(task: Task, lists: DocumentLists, mh_steps: int) -> None:
    _sample(task, lists, WordView.for_task(task, True), topic_vector(len(task.totals) + LANES))


def sample_forward(task: Task, lists: DocumentLists, mh_steps: int) -> None:
    """Give first topics to tokens that are not counted yet, each given those before it."""
    _forward(task, lists, WordView.for_task(task, True), topic_vector(len(task.totals) + LANES))


@inline
def _draw_from_prior(task: Task, view: WordView, key: Any) -> Any:
    while True:  # again only if rounding loses the draw, about once in ten million
        key = bits(key, 0)
        topic = draw_from_tree(view.tree, view.q, task.alpha, key)
        if topic < uint64(len(task.totals)):
            return topic
        rebuild_tree(view.tree, view.q, task.alpha)


@inline
def _place_at(
    task: Task,
    view: WordView,
    entries: np.ndarray,
    start: Any,
    lane_sums: Any,
    sums: np.ndarray,
    point: Any,
    key: Any,
) -> Any:
    """The place in the weighed list that covers `point`. Beyond the list lies the second term."""
    if point < lane(lane_sums, LANES - 1):
        vectors = vectors_in(entries, start)
        index = search_lanes(sums, vectors, lane_sums, point)
        if index < vectors * uint64(LANES):
            return start + index
    return find_or_append(entries, start, _draw_from_prior(task, view, key))


@kernel
def _sample(task: Task, lists: DocumentLists, view: WordView, sums: np.ndarray) -> None:
    entries, topics = lists.entries, task.tokens.topics
    for word in range(len(task.row_of)):
        turn_to(task, view, word)
        for token in slots_of(task, word):
            start, old, key = list_for(lists, token), uint64(topics[token]), bits(task.key, token)
            q = word_factor(task, view.counts, old, 1)
            own_part = float64(task.alpha[old]) * (view.q[old] - float64(q))
            in_prior = float32(tree_total(view.tree) - own_part)
            totals, source = weigh(entries, start, old, view.q, sums)
            lane_sums = prefix_sums(totals)
            staying = float32(int64(count_at(entries, source)) - 1) * q
            point = uniform32(key) * (lane(lane_sums, LANES - 1) + in_prior + staying) - staying
            if point < 0:  # within n_dk q[k] of its own topic
                continue
            change_count(task, view, old, -1)
            target = _place_at(task, view, entries, start, lane_sums, sums, point, key)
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
            lane_sums, key = prefix_sums(totals), bits(task.key, token)
            point = uniform32(key) * (lane(lane_sums, LANES - 1) + float32(tree_total(view.tree)))
            target = _place_at(task, view, entries, start, lane_sums, sums, point, key)
            task.tokens.topics[token] = new = topic_at(entries, target)
            change_count(task, view, new, 1)
            entries[target] += one_count(entries)
    finish(task, view)
