"""What the commands that use a trained model take of a rank's memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data.corpus import CHUNK_TOKENS, CorpusShape
from hpcml.data.settings import ReadingSettings
from hpcml.lda.analysis.inference import TOKEN_BYTES
from hpcml.lda.saved import SavedTopics
from hpcml.parallel.budget import Budget
from hpcml.parallel.resources import FIXED_BYTES
from hpcml.parallel.world import World
from hpcml.runs.on_text import NewDocuments

_WORD_BYTES, _TOPIC_BYTES = 80, 64
_FETCHED_BYTES, _WORKED_BYTES = 24, 12  # of a cell: in a chunk's rows, and in a document's work
_VALUE_BYTES = 32  # of a share that is being written
BATCH_VALUES = 2**20


class Footprint:
    """Each method gives the budget for one kind of work on documents of a shape. All are local."""

    def __init__(self, model: SavedTopics) -> None:
        self._model, self._cells = model, model.snapshot.rows("word_cells")

    def of_model(self) -> int:
        """Its counts are mapped, and count as resident once they are read."""
        model = self._model
        words = _WORD_BYTES * len(model.word_counts) + 2 * model.vocabulary.data.nbytes
        return FIXED_BYTES + 8 * self._cells + words + _TOPIC_BYTES * model.n_topics

    def of_top_words(self, n: int) -> int:
        """With their coherence, or their text."""
        return self.of_model() + 64 * self._model.n_topics * min(n, len(self._model.word_counts))

    def of_chunks(self, shape: CorpusShape, token_bytes: float = TOKEN_BYTES) -> int:
        """A chunk has whole documents."""
        return int(token_bytes * min(max(shape.longest, CHUNK_TOKENS), shape.tokens))

    def of_inference(self, shape: CorpusShape) -> int:
        """Beside the model."""
        model = self._model
        longest_rows = np.sort(np.minimum(model.word_counts, model.n_topics))[::-1]
        document = min(int(longest_rows[: shape.longest].sum()), self._cells)
        chunk = min(int(longest_rows[: shape.tokens].sum()), self._cells, model.model().max_cells)
        fetched = max(chunk, document)
        work = model.threads * (_WORKED_BYTES * document + 24 * model.n_topics)
        return _FETCHED_BYTES * fetched + work + self.of_chunks(shape)

    def of_writing(self, shape: CorpusShape) -> int:
        """Beside the model: documents' shares, as they are found and as text."""
        values = min(
            shape.documents * self._model.n_topics, max(BATCH_VALUES, self._model.n_topics)
        )
        return _VALUE_BYTES * values * (self._model.threads + 1)


@contextmanager
def reading_within(
    memory: Any,
    model: SavedTopics,
    inputs: list[Path],
    options: ReadingSettings,
    world: World,
    near: Path | None = None,
) -> Iterator[NewDocuments]:
    """Collective. As `model.reading`, for documents that are to be inferred or scored."""
    footprint = Footprint(model)

    def need(shape: CorpusShape) -> int:
        return (
            footprint.of_top_words(10) + footprint.of_inference(shape) + footprint.of_writing(shape)
        )

    with model.reading(inputs, options, world, near, memory, need) as documents:
        shape = world.on_root(documents.corpus.shape)
        Budget(memory, world).require(need(shape), "this model and these documents")
        yield documents
