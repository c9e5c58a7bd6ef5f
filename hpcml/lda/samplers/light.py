"""LightLDA (Yuan et al. 2015): Metropolis-Hastings, at O(1) a token.

p(k) = (n_dk + alpha_k) q[k] is proposed from one factor at a time, in a cycle. The word proposal
comes from alias tables. The document proposal copies the topic of another token of the document:
counting the token itself, as the published code does, would bias the chain.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int64, uint64

from hpcml.kernels import alias
from hpcml.kernels.alias import AliasTable
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import bits, uniform, uniform32
from hpcml.kernels.tally import Tally
from hpcml.kernels.vector import aligned_full, choose, keep_rolled, prefetch
from hpcml.lda.samplers.entries import count_at
from hpcml.lda.samplers.hashes import DocumentHashes, hash_of, home_of, move_token, probe
from hpcml.lda.samplers.proposal import WordProposal, prepare, propose, weight_of
from hpcml.lda.samplers.word import Task, add_row, emit_deltas, word_factor

_BATCH = 24  # tokens of a word whose memory is asked for together
_TOKENS_AHEAD = 32
_TOPICS_IN_CACHE = 2**14
_TOPIC_BYTES = 32
_TOPIC = np.dtype(
    {
        "names": ["total", "alpha", "count", "proposed_count", "scale"],
        "formats": ["f8", "f4", "i4", "i4", "f4"],
        "itemsize": _TOPIC_BYTES,
    }
)


class _State(NamedTuple):
    topics: np.ndarray  # bytes: a _TOPIC for each, of which other fields are views; or none
    counts: Tally  # n_wk
    proposal: WordProposal
    prior: AliasTable  # of alpha
    choices: np.ndarray  # [token of the batch, step]
    first_step: int  # even steps propose from the word, and odd ones from the document


def sample(task: Task, documents: DocumentHashes, mh_steps: int) -> None:
    n_topics = len(task.totals)
    prior = AliasTable.with_room(n_topics)
    prior.keep[:] = task.alpha[:n_topics]
    first_step = int(task.key) % 2 * (mh_steps % 2)  # an odd cycle starts now here, now there
    choices = np.empty((_BATCH, mh_steps), np.int64)
    counts, proposal = Tally.zeros(n_topics), WordProposal.for_task(task, 1)
    state = _State(np.zeros(0, np.uint8), counts, proposal, prior, choices, first_step)
    own, state = _interleaved(task, state) if n_topics > _TOPICS_IN_CACHE else (task, state)
    _sample(own, documents, state)
    task.totals[:] = own.totals


def _interleaved(task: Task, state: _State) -> tuple[Task, _State]:
    """With all that is read of a topic in half a cache line, it costs one miss and not five."""
    memory = aligned_full(_TOPIC_BYTES * len(task.totals), 0, np.uint8)
    topics = memory.view(_TOPIC)
    topics["total"], topics["alpha"] = task.totals, state.prior.keep
    topics["scale"] = state.proposal.scale
    return task._replace(totals=topics["total"], alpha=topics["alpha"]), state._replace(
        topics=memory,
        counts=state.counts._replace(sums=topics["count"]),
        proposal=state.proposal._replace(counts=topics["proposed_count"], scale=topics["scale"]),
    )


@inline
def _choose_in_document(
    documents: DocumentHashes, token: Any, prior: AliasTable, prior_mass: float, key: Any
) -> Any:
    """With weights n_dk + alpha_k: another token's position, or a topic k from alpha, as ~k."""
    document = uint64(documents.document_of[token])
    first = documents.token_starts[document]
    others = documents.token_starts[document + uint64(1)] - first - 1
    other = int64(uniform(key) * (others + prior_mass))
    position = first + min(other, others - 1)
    position += position >= documents.position_of[token]
    prefetch(documents.topics, position)
    return choose(
        other < others, position, ~int64(alias.draw(prior, len(prior.keep), bits(key, 1)))
    )


@inline
def _prefetch_topic(state: _State, table: Any, topic: Any) -> None:
    prefetch(table.entries, home_of(table, topic))
    if len(state.topics):
        prefetch(state.topics, topic * uint64(_TOPIC_BYTES))


@inline
def _prefetch_draws(task: Task, state: _State, token: Any) -> None:
    """The bins of the tables over all topics that `_choose_ahead` will look at."""
    for step in range(state.choices.shape[1]):
        keep_rolled()
        random_bits = bits(bits(task.key + token, 2 * step), 1)
        if (state.first_step + step) % 2:
            alias.prefetch_draw(state.prior, random_bits)
        else:
            alias.prefetch_draw(state.proposal.dense, random_bits)


@inline
def _choose_ahead(
    task: Task,
    documents: DocumentHashes,
    state: _State,
    mass: float,
    word: int,
    token: Any,
    row: Any,
) -> None:
    """No choice depends on the tokens just before, so a batch's cache misses can overlap."""
    later = documents.document_of[
        min(token + uint64(_TOKENS_AHEAD), uint64(len(documents.topics) - 1))
    ]
    if len(state.topics):
        _prefetch_draws(task, state, token + uint64(_BATCH))
    prefetch(documents.starts, later)
    prefetch(documents.token_starts, later)
    table, own = hash_of(documents, documents.document_of[token]), uint64(task.tokens.topics[token])
    _prefetch_topic(state, table, own)
    prefetch(documents.topics, documents.position_of[token])
    for step in range(state.choices.shape[1]):
        keep_rolled()
        key = bits(task.key + token, 2 * step)
        if (state.first_step + step) % 2:
            state.choices[row, step] = _choose_in_document(documents, token, state.prior, mass, key)
        else:
            state.choices[row, step] = topic = propose(task, state.proposal, word, own, key)
            _prefetch_topic(state, table, topic)


@inline
def _offer(documents: DocumentHashes, state: _State, row: Any, step: int) -> Any:
    choice = state.choices[row, step]
    if (state.first_step + step) % 2 == 0:
        return uint64(choice)
    return choose(choice < 0, uint64(~choice), documents.topics[uint64(max(choice, 0))])


@inline
def _prefetch_offer(
    task: Task, documents: DocumentHashes, state: _State, token: Any, row: Any
) -> None:
    """The last step's topic, now that the token that it is copied from has arrived."""
    topic = _offer(documents, state, row, state.choices.shape[1] - 1)
    _prefetch_topic(state, hash_of(documents, documents.document_of[token]), topic)


@inline
def _over_proposal(task: Task, state: _State, table: Any, own: Any, topic: Any) -> Any:
    """The document factor of p(topic), over the topic's weight in the word proposal."""
    count = int64(count_at(table.entries, probe(table, topic))) - (topic == own)
    return (float32(count) + task.alpha[topic]) / weight_of(task, state.proposal, own, topic)


@inline
def _resample(task: Task, documents: DocumentHashes, state: _State, token: Any, row: Any) -> None:
    table = hash_of(documents, documents.document_of[token])
    new = old = uint64(task.tokens.topics[token])
    for step in range(state.choices.shape[1]):
        keep_rolled()
        topic, from_document = _offer(documents, state, row, step), (state.first_step + step) % 2
        held = word_factor(task, state.counts, new, new == old)
        offered = word_factor(task, state.counts, topic, topic == old)
        if not from_document:  # which would cancel the document factor
            held *= _over_proposal(task, state, table, old, new)
            offered *= _over_proposal(task, state, table, old, topic)
        new = choose(uniform32(bits(task.key + token, 2 * step + 1)) * held < offered, topic, new)
    if new != old:
        move_token(task, documents, state.counts, token, new)


@kernel
def _sample(task: Task, documents: DocumentHashes, state: _State) -> None:
    prior_mass = alias.build(state.prior, len(task.totals))
    for word in range(len(task.row_of)):
        add_row(task, word, 1, state.counts.sums)
        prepare(task, state.proposal, word)
        end = uint64(task.tokens.starts[word + 1])
        for first in range(uint64(task.tokens.starts[word]), end, uint64(_BATCH)):
            size = min(uint64(_BATCH), end - first)
            for row in range(size):
                _choose_ahead(task, documents, state, prior_mass, word, first + row, row)
            for row in range(size):
                _prefetch_offer(task, documents, state, first + row, row)
            for row in range(size):
                _resample(task, documents, state, first + row, row)
        emit_deltas(task, word, state.counts)
