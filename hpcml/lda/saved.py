"""A trained model, read from its run. Its counts are mapped into memory, not gathered."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcml.data.corpus import Chunk, Corpus
from hpcml.errors import InputError
from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, cells_of
from hpcml.kernels.strings import Strings
from hpcml.lda.analysis.inference import Model
from hpcml.lda.analysis.shares import offer
from hpcml.lda.training.counts import BATCH_CELLS
from hpcml.lda.training.documents import is_held_out
from hpcml.parallel.resources import cores_per_rank
from hpcml.parallel.world import World
from hpcml.runs.on_text import SavedOfText
from hpcml.runs.shards import SavedShards
from hpcml.runs.snapshots import Snapshot

MAX_TOP_CELLS = 2**28  # topics x words in a list of top words


class SavedTopics(SavedOfText):
    """With `whole` it has the tokens' topics too."""

    learner, _for_training = "lda", ("topics",)

    def __init__(self, path: Path, world: World, whole: bool = False) -> None:
        super().__init__(path, world, whole)
        self.threads = cores_per_rank(world)

    def _read(self, snapshot: Snapshot) -> None:
        super()._read(snapshot)
        self.alpha, self.totals = snapshot.read("alpha"), snapshot.read("totals")
        self.beta, self.n_topics = float(snapshot.read("beta")[0]), len(self.alpha)
        self._shards = SavedShards(snapshot, SparseRows, ("word_starts", "word_cells")).open_all()

    def model(self) -> Model:
        return Model(
            self.rows, self.totals, self.alpha, self.beta, self.word_counts, threads=self.threads
        )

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


def saved_topics(snapshot: Snapshot, chunk: Chunk) -> np.ndarray:
    return snapshot.read("topics", chunk.first_token, chunk.first_token + len(chunk.words))


@kernel
def _offer_rows(words: np.ndarray, rows: SparseRows, top: np.ndarray, counts: np.ndarray) -> None:
    for row, word in enumerate(words):
        for cell in cells_of(rows, row):
            topic = rows.cells[cell, COLUMN]
            offer(top[topic], counts[topic], word, rows.cells[cell, COUNT])
