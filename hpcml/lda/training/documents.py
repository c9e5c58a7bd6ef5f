"""The documents that a rank trains on and holds out, and its blocks of them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.corpus import CHUNK_TOKENS, Chunk, Corpus
from hpcml.kernels.random import key_of, uniform
from hpcml.lda.polya import Histogram
from hpcml.lda.samplers import Sampler
from hpcml.lda.samplers.entries import entry_dtype
from hpcml.lda.tokens import Cursor, Tokens, topic_dtype

Assign = Callable[[Chunk], np.ndarray]  # gives a topic to each token of a chunk


def is_held_out(documents: range, share: float) -> np.ndarray:
    """By position alone, so that runs with other seeds or ranks hold out the same documents."""
    return uniform(key_of(np.arange(documents.start, documents.stop))) < share


CHANGING = ("topics", "entries")  # the vectors of a block that sampling changes


class Block(NamedTuple):
    tokens: Tokens
    documents: Any  # their topic counts, as the sampler keeps them


class Documents:
    """A run of a corpus's documents. In training, those that are held out count as empty."""

    def __init__(self, corpus: Corpus, span: range, holdout: float, n_topics: int) -> None:
        self.corpus, self.span, self._holdout, self._n_topics = corpus, span, holdout, n_topics

    def part(self, index: int, parts: int, padding: int) -> "Documents":
        span = self.corpus.part(index, parts, self.span, padding)
        return Documents(self.corpus, span, self._holdout, self._n_topics)

    def lengths(self) -> Iterator[np.ndarray]:
        for first in self.span[::CHUNK_TOKENS]:
            span = range(first, min(first + CHUNK_TOKENS, self.span.stop))
            lengths = np.diff(self.corpus.starts[span.start : span.stop + 1])
            yield lengths * ~is_held_out(span, self._holdout)

    def length_histogram(self) -> Histogram:
        return Histogram.join([Histogram.of(lengths) for lengths in self.lengths()])

    def mark_words(self, is_present: np.ndarray) -> None:
        for chunk in self.corpus.chunks(self.span):
            is_present[chunk.words] = True

    def held_out(self) -> Iterator[Chunk]:
        for chunk, trained in self._chunks():
            yield chunk.keeping(~trained)

    def lay_out_tokens(self, assign: Assign | None, visit: Any = None) -> Tokens:
        """`visit` is told of each chunk's tokens in training, with their topics and slots."""
        trained_chunks = (self._trained(*each) for each in self._chunks())
        tokens = Tokens.for_chunks(trained_chunks, self.corpus.n_words, self._n_topics)
        cursor = Cursor(tokens, self.corpus.n_words)
        for whole, trained in self._chunks():
            slots = cursor.slots(chunk := self._trained(whole, trained))
            topics = None if assign is None else assign(whole)[trained]
            if topics is not None:
                tokens.topics[slots] = topics
            if visit:
                visit(chunk, topics, slots)
        return tokens

    def lay_out(self, sampler: Sampler, longest: int, assign: Assign | None) -> Block:
        """Without `assign`, the tokens are not counted in their documents."""
        lengths = np.concatenate([np.zeros(0, np.int64), *self.lengths()])
        counts = sampler.documents.empty(
            lengths, self._n_topics, entry_dtype(self._n_topics, longest)
        )

        def visit(chunk: Chunk, topics: np.ndarray | None, slots: np.ndarray) -> None:
            first = chunk.first_document - self.span.start
            counts.place(first, chunk.starts, slots)
            if topics is not None:
                counts.fill(first, chunk.starts, topics, self._n_topics)

        return Block(self.lay_out_tokens(assign, visit), counts)

    def reader(self, tokens: Tokens) -> Assign:
        """Gives the block's topics back, for each of its chunks in turn. Held-out tokens get 0."""
        cursor = Cursor(tokens, self.corpus.n_words)

        def topics_of(chunk: Chunk) -> np.ndarray:
            topics = np.zeros(len(chunk.words), topic_dtype(self._n_topics))
            trained = self._mask(chunk)
            topics[trained] = tokens.topics[cursor.slots(self._trained(chunk, trained))]
            return topics

        return topics_of

    def _chunks(self) -> Iterator[tuple[Chunk, Any]]:
        return ((chunk, self._mask(chunk)) for chunk in self.corpus.chunks(self.span))

    def _mask(self, chunk: Chunk) -> Any:
        """An index of the tokens in training."""
        if not self._holdout:
            return slice(None)
        return np.repeat(~is_held_out(chunk.documents, self._holdout), np.diff(chunk.starts))

    def _trained(self, chunk: Chunk, mask: Any) -> Chunk:
        return chunk.keeping(mask) if self._holdout else chunk
