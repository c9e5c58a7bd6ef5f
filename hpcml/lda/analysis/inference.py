"""Documents' topic shares under a fixed model, and held-out perplexity.

No random numbers are used, so a document always gets the same shares. Each token holds a
distribution over topics, which is updated from the other tokens' distributions (the CVB0 update).
The work is in proportion to the nonzero counts of the document's words, whatever K is: the topics
that have none of its words move together, in proportion to alpha.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from hpcml.data.corpus import Chunk
from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, cells_of
from hpcml.kernels.tally import Tally
from hpcml.lda.analysis.shares import Shares
from hpcml.lda.tokens import count_rows
from hpcml.parallel.world import World

STEPS = 20
TOKEN_BYTES = 56  # of memory for each token of a chunk, while its words are renumbered
_BATCHES_A_CHUNK, _FEWEST_SHARES, _MOST_SHARES = 32, 2**14, 2**21


class Model(NamedTuple):
    rows: Callable[[np.ndarray], SparseRows]  # n_wk of some words
    totals: np.ndarray
    alpha: np.ndarray
    beta: float
    word_counts: np.ndarray  # at least each row's sum
    max_cells: int = 2**24  # to fetch at once
    threads: int = 1

    def factors(self) -> "Factors":
        scale = 1 / (self.totals + self.beta * len(self.word_counts))
        return Factors(self.alpha, scale, self.beta, self.alpha.sum(), (self.alpha * scale).sum())


class Factors(NamedTuple):
    alpha: np.ndarray
    scale: np.ndarray  # 1 / (n_k + V beta)
    beta: float
    alpha_sum: float
    scaled_alpha_sum: float


class _Work(NamedTuple):
    """For one document. Its topics are numbered in the order in which its words' rows have them."""

    number_of: np.ndarray  # by topic; 0 if the document has none of it, else its number + 1
    numbers: np.ndarray  # by cell
    phi: np.ndarray  # by cell: n_wk scale[k]
    held: np.ndarray  # by cell: one token's share of the topic
    weights: np.ndarray  # by number: alpha_k + all tokens' shares
    sums: np.ndarray  # by number: the next weights


def _with_rows(model: Model, chunk: Chunk) -> Iterator[tuple[Chunk, SparseRows]]:
    """Parts of the chunk, with their words renumbered as rows, and without words never seen."""
    words, renumbered = np.unique(chunk.words, return_inverse=True)
    cells = np.minimum(model.word_counts[words], len(model.totals)).sum()
    if cells > model.max_cells and len(chunk.documents) > 1:
        middle = len(chunk.documents) // 2
        yield from _with_rows(model, chunk.part(0, middle))
        yield from _with_rows(model, chunk.part(middle, len(chunk.documents)))
    else:
        rows = model.rows(words.astype(np.int64))
        seen = np.diff(rows.starts)[renumbered] > 0
        yield chunk._replace(words=renumbered.astype(np.int32)).keeping(seen), rows


def _foldings(
    factors: Factors, chunk: Chunk, rows: SparseRows
) -> Iterator[tuple[int, Callable[[], Shares]]]:
    """For batches of the chunk's documents: the first one's place, and a task for a thread."""
    n_topics = len(factors.alpha)
    bags = SparseRows.with_room(len(chunk.documents), len(chunk.words) + 1)
    count_rows(chunk.starts, chunk.words, Tally.zeros(len(rows.starts)), bags)
    row_sizes = np.diff(rows.starts)[bags.trimmed().cells[:, COLUMN]]
    cells = np.diff(ragged.starts_of(row_sizes)[bags.starts])
    room = ragged.starts_of(np.minimum(cells, n_topics))

    def fold_in(first: int, last: int) -> Shares:
        most = cells[first:last].max()
        by_cell = np.empty(most, uint32), np.empty(most, float32), np.empty(most, float32)
        by_number = np.empty((2, min(most, n_topics)), float32)
        work = _Work(np.zeros(n_topics, uint32), *by_cell, *by_number)
        shares = Shares.with_room(last - first, room[last] - room[first])
        _infer(factors, rows, bags._replace(starts=bags.starts[first : last + 1]), work, shares)
        return shares

    size = int(np.clip(room[-1] // _BATCHES_A_CHUNK, _FEWEST_SHARES, _MOST_SHARES))
    for first, last in ragged.batches(room, size):
        yield first, partial(fold_in, first, last)


def infer(model: Model, chunk: Chunk) -> Iterator[Shares]:
    """For the chunk's documents in order, in batches."""
    factors, parts = model.factors(), _with_rows(model, chunk)
    tasks = (task for part, rows in parts for _, task in _foldings(factors, part, rows))
    return World().ahead(tasks, model.threads)


def perplexity(model: Model, chunks: Iterable[Chunk], world: World) -> float:
    """Collective. A document's even tokens fix its shares, and its odd tokens are scored.

    Words that the model has never seen are skipped. NaN if nothing is left to score.
    """
    factors = model.factors()

    def score(rows: SparseRows, odd: Chunk, first: int, fold_in: Any) -> tuple[float, int]:
        shares, starts, theta = fold_in(), odd.starts[first:], np.zeros(len(model.alpha))
        total = _log_probability(factors, rows, starts, odd.words, shares, theta)
        return total, starts[len(shares.others)] - starts[0]

    def tasks() -> Iterator[Callable[[], tuple[float, int]]]:
        for part, rows in (each for chunk in chunks for each in _with_rows(model, chunk)):
            odd = part.keeping(is_odd := part.positions() % 2 == 1)
            for batch in _foldings(factors, part.keeping(~is_odd), rows):
                yield partial(score, rows, odd, *batch)

    scores = np.array([(0.0, 0), *world.ahead(tasks(), model.threads)])
    total, tokens = np.concatenate(world.allgather(scores)).sum(axis=0)
    return math.exp(-total / tokens) if tokens else math.nan


@inline
def _gather(
    factors: Factors, rows: SparseRows, words: np.ndarray, work: _Work, topics: np.ndarray
) -> int:
    """Copy the words' cells, and list their topics. Returns how many those are."""
    end, size = uint64(0), 0
    for word in words:
        for cell in cells_of(rows, word):
            topic = uint32(rows.cells[cell, COLUMN])
            if not work.number_of[topic]:
                topics[size], work.weights[size], work.sums[size] = topic, factors.alpha[topic], 0
                work.number_of[topic] = size = size + 1
            work.numbers[end], work.held[end] = work.number_of[topic] - 1, 0
            work.phi[end] = rows.cells[cell, COUNT] * factors.scale[topic]
            end += uint64(1)
    for topic in topics[:size]:
        work.number_of[topic] = 0
    return size


@inline
def _update_word(work: _Work, cells: Any, repeats: int, smoothing: float) -> Any:
    """Redo the shares of a word's tokens. Returns their weight in the beta part of all topics."""
    total = float32(smoothing)
    for cell in cells:
        others = max(work.weights[work.numbers[cell]] - work.held[cell], float32(0))
        work.held[cell] = work.phi[cell] * others
        total += work.held[cell]
    inverse = float32(1) / total
    for cell in cells:
        work.held[cell] *= inverse
        work.sums[work.numbers[cell]] += float32(repeats) * work.held[cell]
    return repeats * inverse


@kernel
def _infer(factors: Factors, rows: SparseRows, bags: SparseRows, work: _Work, out: Shares) -> None:
    alpha, scale = factors.alpha, factors.scale
    for document in range(len(bags.starts) - 1):
        bag = bags.cells[bags.starts[document] : bags.starts[document + 1]]
        start = out.starts[document]
        topics = out.topics[
            start : start + _gather(factors, rows, bag[:, COLUMN], work, out.topics[start:])
        ]
        rest, scaled_rest, scaled, growth = factors.alpha_sum, factors.scaled_alpha_sum, 0.0, 1.0
        for topic in topics:
            rest, scaled = rest - alpha[topic], scaled + alpha[topic] * scale[topic]
        rest, scaled_rest = max(rest, 0.0), max(scaled_rest - scaled, 0.0)
        rest_scale = scaled_rest / rest if len(topics) < len(alpha) and rest > 0 else 0.0
        for _ in range(STEPS + 1):
            smoothing, pull, first = factors.beta * (scaled + growth * scaled_rest), 0.0, uint64(0)
            for i in range(len(bag)):
                word = bag[i, COLUMN]
                last = first + uint64(rows.starts[word + 1] - rows.starts[word])
                pull += factors.beta * _update_word(
                    work, range(first, last), bag[i, COUNT], smoothing
                )
                first = last
            scaled, growth = 0.0, 1 + pull * rest_scale * growth
            for i, topic in enumerate(topics):
                work.weights[i] = (
                    alpha[topic] + work.sums[i] + pull * scale[topic] * work.weights[i]
                )
                scaled, work.sums[i] = scaled + scale[topic] * work.weights[i], 0
        total = growth * rest
        for i in range(len(topics)):
            total += work.weights[i]
        for i in range(len(topics)):
            out.values[start + i] = work.weights[i] / total
        out.starts[document + 1], out.others[document] = start + len(topics), growth / total


@kernel
def _log_probability(
    factors: Factors,
    rows: SparseRows,
    starts: np.ndarray,
    words: np.ndarray,
    shares: Shares,
    theta: np.ndarray,
) -> float:
    total = 0.0
    for document in range(len(shares.others)):
        scaled, other = spread(factors, shares, document, theta), shares.others[document]
        for word in words[starts[document] : starts[document + 1]]:
            probability = factors.beta * scaled
            for cell in cells_of(rows, word):
                probability += cell_probability(factors, rows, cell, theta, other)
            total += math.log(probability)
        clear(shares, document, theta)
    return total


@inline
def spread(factors: Factors, shares: Shares, document: int, theta: np.ndarray) -> float:
    """Fill `theta` with what each share has beyond its multiple of alpha.

    Returns the sum of share x scale over all topics.
    """
    other = shares.others[document]
    scaled = other * factors.scaled_alpha_sum
    for i in range(shares.starts[document], shares.starts[document + 1]):
        topic = shares.topics[i]
        theta[topic] = shares.values[i] - other * factors.alpha[topic]
        scaled += theta[topic] * factors.scale[topic]
    return scaled


@inline
def clear(shares: Shares, document: int, theta: np.ndarray) -> None:
    for i in range(shares.starts[document], shares.starts[document + 1]):
        theta[shares.topics[i]] = 0


@inline
def cell_probability(
    factors: Factors, rows: SparseRows, cell: Any, theta: np.ndarray, other: float
) -> float:
    topic = uint32(rows.cells[cell, COLUMN])
    return (
        rows.cells[cell, COUNT]
        * factors.scale[topic]
        * (theta[topic] + other * factors.alpha[topic])
    )
