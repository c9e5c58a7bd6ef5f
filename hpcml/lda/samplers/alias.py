"""AliasLDA (Li, Ahmed, Ravi and Smola 2014): Metropolis-Hastings, at O(K_d) a token.

Of p(k) = n_dk q[k] + alpha_k q[k], the proposal takes the first term exactly, and the second from
stale alias tables.
"""

from typing import Any

import numpy as np
from numpy import float32, int64, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import bits, uniform32
from hpcml.kernels.vector import LANES, choose, lane, prefix_sums
from hpcml.lda.samplers.entries import count_at, topic_at
from hpcml.lda.samplers.lists import (
    DocumentLists,
    find,
    find_or_append,
    list_for,
    move_count,
    vectors_in,
    weigh,
)
from hpcml.lda.samplers.proposal import WordProposal, mass_of, prepare, propose, weight_of
from hpcml.lda.samplers.search import search_lanes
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
    n_topics = len(task.totals)
    proposal = WordProposal.for_task(task, task.alpha[:n_topics])
    _sample(
        task,
        lists,
        WordView.for_task(task, False),
        proposal,
        topic_vector(n_topics + LANES),
        mh_steps,
    )


@inline
def _importance(
    task: Task, view: WordView, proposal: WordProposal, own: Any, topic: Any, count: Any
) -> Any:
    """p(topic) over its weight in the proposal, where the document has it `count` times."""
    in_document = float32(int64(count) - (topic == own)) * view.q[topic]
    fresh, stale = task.alpha[topic] * view.q[topic], weight_of(task, proposal, own, topic)
    return (in_document + fresh) / (in_document + stale)


@kernel
def _sample(
    task: Task,
    lists: DocumentLists,
    view: WordView,
    proposal: WordProposal,
    sums: np.ndarray,
    steps: int,
) -> None:
    entries, topics = lists.entries, task.tokens.topics
    for word in range(len(task.row_of)):
        turn_to(task, view, word)
        prepare(task, proposal, word)
        for token in slots_of(task, word):
            start, old, key = list_for(lists, token), uint64(topics[token]), bits(task.key, token)
            change_count(task, view, old, -1)
            totals, source = weigh(entries, start, old, view.q, sums)
            lane_sums, vectors = prefix_sums(totals), vectors_in(entries, start)
            staying = float32(int64(count_at(entries, source)) - 1) * view.q[old]
            in_others = lane(lane_sums, LANES - 1)
            new, held = old, _importance(task, view, proposal, old, old, count_at(entries, source))
            for _ in range(steps):
                key = bits(key, 3)
                point = (
                    uniform32(key) * (staying + in_others + float32(mass_of(proposal, old)))
                    - staying
                )
                if point < 0:
                    place, topic = source, old
                elif point < in_others:
                    index = search_lanes(sums, vectors, lane_sums, point)
                    place = start + index if index < vectors * uint64(LANES) else source
                    topic = topic_at(entries, place)
                else:
                    topic = propose(task, proposal, word, old, bits(key, 1))
                    place = find(entries, start, topic)
                count = choose(place != 0, count_at(entries, place), 0)
                offered = _importance(task, view, proposal, old, topic, count)
                accepted = uniform32(bits(key, 2)) * held < offered
                new, held = choose(accepted, topic, new), choose(accepted, offered, held)
            change_count(task, view, new, 1)
            if new != old:
                topics[token] = new
                move_count(entries, start, source, find_or_append(entries, start, new))
    finish(task, view)
