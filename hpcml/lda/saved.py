"""A trained model, read from its run. Its counts are mapped into memory, not gathered."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data.corpus import Chunk, Corpus
from hpcml.data.settings import ReadingSettings
from hpcml.errors import InputError
from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, cells_of
from hpcml.kernels.strings import Strings
from hpcml.lda.counts import BATCH_CELLS
from hpcml.lda.documents import is_held_out
from hpcml.lda.inference import Model
from hpcml.lda.shares import offer
from hpcml.parallel.table import SavedShards
from hpcml.parallel.world import World
from hpcml.runs.folder import Run
from hpcml.runs.on_text import NewDocuments, corpus_of, reading_as_trained
from hpcml.runs.snapshots import Snapshot

MAX_TOP_CELLS = 2**28  # topics x words in a list of top words


class SavedModel:
    """Making one is collective. It stays readable when a job that is training moves on."""

    def __init__(self, path: Path, world: World, with_topics: bool = False) -> None:
        with world.together():
            self.run = Run(path, "lda")
            with closing(corpus_of(self.run)) as corpus:
                self.vocabulary, self.word_counts = corpus.vocabulary(), corpus.word_counts()
                self._words_were_given = corpus.about["words_were_given"]
        self.snapshot = self.run.snapshot(world, () if with_topics else ("topics",))
        with world.together():
            self.alpha, self.totals = self.snapshot.read("alpha"), self.snapshot.read("totals")
            self.beta = float(self.snapshot.read("beta")[0])
            ranks, names = range(self.snapshot.ranks), ("word_starts", "word_cells")
            parts = [SparseRows(*self.snapshot.mapped(rank, names)) for rank in ranks]
        if not with_topics:
            self.snapshot.release()
        self._shards = SavedShards(parts, len(self.word_counts))
        self.n_topics = len(self.alpha)

    def model(self) -> Model:
        return Model(self.rows, self.totals, self.alpha, self.beta, self.word_counts)

    def is_held_out(self, chunk: Chunk) -> np.ndarray:
        return is_held_out(chunk.documents, self.run.manifest["fixed"]["holdout"])

    def trained(self, corpus: Corpus, span: range) -> Iterator[tuple[Chunk, np.ndarray]]:
        """The run's own documents, with those held out as empty ones, and their tokens' topics."""
        for chunk in corpus.chunks(span):
            kept = np.repeat(~self.is_held_out(chunk), np.diff(chunk.starts))
            yield chunk.keeping(kept), saved_topics(self.snapshot, chunk)[kept]

    def rows(self, words: np.ndarray) -> SparseRows:
        return self._shards.get(words)

    def batches(self, part: int = 0, parts: int = 1) -> Iterator[tuple[np.ndarray, SparseRows]]:
        """Words in order with their rows: all, or one of `parts` consecutive shares."""
        batches = list(
            ragged.batches(
                ragged.starts_of(np.minimum(self.word_counts, self.n_topics)), BATCH_CELLS
            )
        )
        for first, last in batches[
            len(batches) * part // parts : len(batches) * (part + 1) // parts
        ]:
            yield (words := np.arange(first, last)), self.rows(words)

    def top_words(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """[topics, n] word ids and their counts. A topic with fewer words has zero counts."""
        shape = self.n_topics, min(n, len(self.word_counts))
        if not 0 < shape[0] * shape[1] <= MAX_TOP_CELLS:
            raise InputError(
                f"Ask for 1 to {MAX_TOP_CELLS // shape[0]:,} words a topic, not {n:,}."
            )
        top = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        for words, rows in self.batches():
            _offer_rows(words, rows, *top)
        return top

    def top_strings(self, n: int) -> tuple[np.ndarray, Strings]:
        """The top words as a ragged array with a row for each topic."""
        words, counts = self.top_words(n)
        return ragged.starts_of((counts > 0).sum(axis=1)), self.vocabulary.take(words[counts > 0])

    def reading(
        self, data: Any, options: ReadingSettings, world: World, near: Path | None = None
    ) -> AbstractContextManager[NewDocuments]:
        return reading_as_trained(
            self.run, self.vocabulary, data, options, world, near, self._columns
        )

    def _columns(self) -> Strings:
        if not self._words_were_given:
            raise InputError(
                "This model chose the order of its words, so X's columns may be in another. Give "
                "the documents' words, or name the columns with set_params(vocabulary=FILE)."
            )
        return self.vocabulary


def saved_topics(snapshot: Snapshot, chunk: Chunk) -> np.ndarray:
    return snapshot.read("topics", chunk.first_token, chunk.first_token + len(chunk.words))


@kernel
def _offer_rows(words: np.ndarray, rows: SparseRows, top: np.ndarray, counts: np.ndarray) -> None:
    for row, word in enumerate(words):
        for cell in cells_of(rows, row):
            topic = rows.cells[cell, COLUMN]
            offer(top[topic], counts[topic], word, rows.cells[cell, COUNT])
