"""LightLDA (Yuan et al. 2015): Metropolis-Hastings, at O(1) a token.

p(k) = (n_dk + alpha_k) q[k] is proposed from one factor at a time, in a cycle. The word proposal
comes from alias tables. The document proposal copies the topic of another token of the document:
counting the token itself, as the published code does, would bias the chain.
"""

from typing import Any, NamedTuple

from numpy import float32, int64, uint64

from hpcml.kernels import alias
from hpcml.kernels.alias import AliasTable
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import bits, uniform, uniform32
from hpcml.kernels.tally import Tally
from hpcml.kernels.vector import choose, prefetch
from hpcml.lda.samplers.entries import count_at
from hpcml.lda.samplers.hashes import DocumentHashes, decrement, hash_of, home_of, increment, probe
from hpcml.lda.samplers.proposal import WordProposal, prepare, propose, weight_of
from hpcml.lda.samplers.word import Task, add_row, count_token, emit_deltas, slots_of, word_factor

_TOKENS_AHEAD = 6


class _Prior(NamedTuple):
    table: AliasTable  # of alpha
    mass: float


def sample(task: Task, documents: DocumentHashes, mh_steps: int) -> None:
    n_topics = len(task.totals)
    table = AliasTable.with_room(n_topics)
    table.keep[:] = task.alpha[:n_topics]
    _sample(task, documents, Tally.zeros(n_topics), WordProposal.for_task(task, 1), table, mh_steps)


@inline
def _prefetch_later(task: Task, documents: DocumentHashes, token: Any) -> None:
    """In two stages, since a document's place must arrive before its table can be asked for."""
    last = uint64(len(documents.topics) - 1)
    far = documents.document_of[min(token + uint64(2 * _TOKENS_AHEAD), last)]
    prefetch(documents.starts, far)
    prefetch(documents.token_starts, far)
    near = min(token + uint64(_TOKENS_AHEAD), last)
    document = documents.document_of[near]
    prefetch(documents.entries, home_of(hash_of(documents, document), task.tokens.topics[near]))
    prefetch(documents.topics, documents.position_of[near])
    for line in range(4):
        prefetch(documents.topics, documents.token_starts[document] + 32 * line)


@inline
def propose_from_document(documents: DocumentHashes, token: Any, prior: _Prior, key: Any) -> Any:
    """A topic with weights n_dk + alpha_k, where n_dk counts the other tokens."""
    document = documents.document_of[token]
    first = documents.token_starts[document]
    others = documents.token_starts[document + 1] - first - 1
    other = int64(uniform(key) * (others + prior.mass))
    if other >= others:
        return alias.draw(prior.table, len(prior.table.keep), bits(key, 1))
    position = first + other
    return uint64(documents.topics[uint64(position + (position >= documents.position_of[token]))])


@inline
def _document_factor(task: Task, table: Any, own: Any, topic: Any) -> Any:
    count = int64(count_at(table.entries, probe(table, topic))) - (topic == own)
    return float32(count) + task.alpha[topic]


@kernel
def _sample(
    task: Task,
    documents: DocumentHashes,
    counts: Tally,
    proposal: WordProposal,
    alpha_table: AliasTable,
    steps: int,
) -> None:
    topics, prior = (
        task.tokens.topics,
        _Prior(alpha_table, alias.build(alpha_table, len(task.totals))),
    )
    # With an odd number of steps, sweeps differ in which proposal comes first.
    first_step = int64(task.key & uint64(1)) * (steps % 2)
    for word in range(len(task.row_of)):
        add_row(task, word, 1, counts.sums)
        prepare(task, proposal, word)
        for token in slots_of(task, word):
            _prefetch_later(task, documents, token)
            table, key = hash_of(documents, documents.document_of[token]), bits(task.key, token)
            new = old = uint64(topics[token])
            count_token(task, counts, old, -1)
            for step in range(first_step, first_step + steps):
                key = bits(key, 3)
                from_word = step % 2 == 0
                if from_word:
                    topic = propose(task, proposal, word, old, bits(key, 4))
                else:
                    topic = propose_from_document(documents, token, prior, bits(key, 4))
                # The document factor cancels against the document proposal.
                held, offered = word_factor(task, counts, new), word_factor(task, counts, topic)
                if from_word:
                    held *= _document_factor(task, table, old, new) / weight_of(
                        task, proposal, old, new
                    )
                    offered *= _document_factor(task, table, old, topic) / weight_of(
                        task, proposal, old, topic
                    )
                new = choose(uniform32(key) * held < offered, topic, new)
            count_token(task, counts, new, 1)
            if new != old:
                topics[token] = documents.topics[documents.position_of[token]] = new
                decrement(table, probe(table, old))
                increment(table, new)
        emit_deltas(task, word, counts)
