"""Standard collapsed Gibbs sampling (Griffiths and Steyvers 2004): all K weights for each token."""

from typing import Any

import numpy as np
from numpy import float32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import bits, uniform32
from hpcml.kernels.vector import LANES, lane, load, prefix_sums, splat, store
from hpcml.lda.samplers.entries import count_at, topic_at
from hpcml.lda.samplers.lists import (
    DocumentLists,
    find,
    find_or_append,
    list_for,
    move_count,
    places_of,
)
from hpcml.lda.samplers.search import search_lanes
from hpcml.lda.samplers.word import Task, WordView, change_count, finish, slots_of, turn_to


def sample(task: Task, lists: DocumentLists, mh_steps: int) -> None:
    _sample(task, lists, WordView.for_task(task, False), task.alpha.copy(), task.alpha.copy())


@inline
def _draw(document: np.ndarray, q: np.ndarray, sums: np.ndarray, key: Any) -> Any:
    """A topic, with weights document[k] q[k]."""
    totals, vectors = splat(float32(0), LANES), uint64(len(q) // LANES)
    for start in range(uint64(0), uint64(len(q)), uint64(LANES)):
        totals += load(document, start, LANES) * load(q, start, LANES)
        store(sums, start, totals)
    lane_sums = prefix_sums(totals)
    while True:  # again only if rounding loses the point
        topic = search_lanes(sums, vectors, lane_sums, uniform32(key) * lane(lane_sums, LANES - 1))
        if topic < uint64(len(q)):
            return topic
        key = bits(key, 1)


@kernel
def _sample(
    task: Task, lists: DocumentLists, view: WordView, document: np.ndarray, sums: np.ndarray
) -> None:
    """`document` holds n_dk + alpha_k during a draw, and alpha_k between draws."""
    entries, topics = lists.entries, task.tokens.topics
    for word in range(len(task.row_of)):
        turn_to(task, view, word)
        for token in slots_of(task, word):
            start, old = list_for(lists, token), uint64(topics[token])
            change_count(task, view, old, -1)
            for place in places_of(entries, start):
                topic = topic_at(entries, place)
                document[topic] += float32(np.int64(count_at(entries, place)) - (topic == old))
            topics[token] = new = _draw(document, view.q, sums, bits(task.key, token))
            for place in places_of(entries, start):
                document[topic_at(entries, place)] = task.alpha[topic_at(entries, place)]
            change_count(task, view, new, 1)
            move_count(
                entries, start, find(entries, start, old), find_or_append(entries, start, new)
            )
    finish(task, view)
