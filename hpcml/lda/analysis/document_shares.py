"""Documents' shares, of the training corpus or of a new one, and their CSV file."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcml.data import results
from hpcml.data.corpus import Chunk, Corpus
from hpcml.data.output import write_in_rank_order
from hpcml.kernels.rows import SparseRows
from hpcml.kernels.tally import Tally
from hpcml.lda.analysis.inference import infer
from hpcml.lda.analysis.memory import BATCH_VALUES
from hpcml.lda.analysis.shares import Shares
from hpcml.lda.saved import SavedTopics, saved_topics
from hpcml.lda.tokens import count_rows
from hpcml.parallel.world import World

ALL_SHARES_UP_TO, DEFAULT_TOP = 1000, 20

Located = tuple[range, Shares]  # documents, and their shares


def inferred_shares(model: SavedTopics, chunks: Iterable[Chunk]) -> Iterator[Located]:
    for chunk in chunks:
        first = chunk.first_document
        for shares in infer(model.model(), chunk):
            yield range(first, first := first + len(shares.others)), shares


def document_counts(chunk: Chunk, topics: np.ndarray, n_topics: int) -> SparseRows:
    counts = SparseRows.with_room(len(chunk.documents), len(topics) + 1)
    count_rows(chunk.starts, topics, Tally.zeros(n_topics), counts)
    return counts.trimmed()


def training_shares(model: SavedTopics, corpus: Corpus, span: range) -> Iterator[Located]:
    """From the tokens' topics. Documents that were held out have none, so theirs are inferred."""
    for chunk in corpus.chunks(span):
        counts = document_counts(chunk, saved_topics(model.snapshot, chunk), model.n_topics)
        shares = Shares.of_counts(counts, np.diff(chunk.starts), model.alpha)
        held = model.is_held_out(chunk)
        if held.any():
            inferred = infer(model.model(), chunk.keeping(np.repeat(held, np.diff(chunk.starts))))
            shares = Shares.join([shares, *inferred]).take(np.arange(len(held)) + len(held) * held)
        yield chunk.documents, shares


def in_batches(located: Iterable[Located], width: int) -> Iterator[Located]:
    """Small enough to be written out with `width` values for each document."""
    size = max(BATCH_VALUES // width, 1)
    for documents, shares in located:
        for first in range(0, len(documents), size):
            yield documents[first : first + size], shares.part(first, first + size)


def write_shares(
    model: SavedTopics,
    corpus: Corpus,
    located: Iterable[Located],
    top: int | None,
    path: Path | None,
    world: World,
) -> None:
    """Collective. CSV with all topics' shares, or with the `top` greatest."""
    if top is None and model.n_topics > ALL_SHARES_UP_TO:
        top = DEFAULT_TOP
        world.note(f"Listing each document's top {top} topics. --top lists more.")
    top = top and min(top, model.n_topics)
    names = [f"topic_{topic}" for topic in range(0 if top else model.n_topics)]
    names += [f"{name}_{place}" for place in range(1, (top or 0) + 1) for name in ("top", "share")]

    def columns() -> Iterator[list[Any]]:
        for documents, shares in in_batches(located, len(names)):
            matrices = shares.top(model.alpha, top) if top else [shares.dense(model.alpha)]
            by_place = zip(*(np.ascontiguousarray(matrix.T) for matrix in matrices), strict=True)
            yield [corpus.ids(documents), *(each for pair in by_place for each in pair)]

    def write(file: IO[bytes]) -> None:
        if world.is_root:
            results.write_header(file, ["id", *names])
        results.write_batches(file, columns(), model.threads)

    write_in_rank_order(path, world, write)
