"""Trained vectors, read from their run. They are mapped into memory, not gathered."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hpcml.data.tokenizer import Tokenizer
from hpcml.errors import InputError
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.rows import DenseRows
from hpcml.kernels.strings import MISSING, Numbering, Strings
from hpcml.parallel.budget import Budget, release_mapped_pages
from hpcml.parallel.resources import FIXED_BYTES
from hpcml.parallel.world import World
from hpcml.runs.on_text import SavedOfText
from hpcml.runs.shards import SavedShards
from hpcml.runs.snapshots import Snapshot
from hpcml.word2vec.model import SENSES_FROM

_BATCH_CELLS, _STRETCH_CELLS = 2**19, 2**22
_WORD_BYTES, _BATCH_BYTES = 120, 2**25


class SavedRows:
    """The rows of `model.py`, from the files of any number of ranks."""

    def __init__(self, snapshot: Snapshot, partition: str) -> None:
        self.shards, self._is_by_rows = (
            SavedShards(snapshot, DenseRows, ["rows"]),
            partition == "rows",
        )
        if self._is_by_rows:
            self._width = self.shards.get(np.zeros(0, np.int64)).values.shape[1]
        else:
            self.shards.open_all()
            self._width = sum(part.shape[1] for part in self._parts)

    @property
    def _parts(self) -> list[np.ndarray]:
        return [part.values for part in self.shards.opened.values()]

    def take(self, keys: np.ndarray) -> np.ndarray:
        """A copy.

        Reading a row maps its neighbours too. So the files are read a stretch at a time, and their
        pages are then let go.
        """
        rows = np.empty((len(keys), self._width), np.float32)
        stretches = keys // (_STRETCH_CELLS // self._width)
        order = np.argsort(stretches, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(stretches[order])) + 1):
            if self._is_by_rows:
                rows[at] = self.shards.get(keys[at]).values
            else:
                rows[at] = np.hstack([part[keys[at]] for part in self._parts])
            for part in self._parts:
                release_mapped_pages(part)
        return rows

    def copy_columns(self, columns: range, out: np.ndarray) -> None:
        """Of a run by columns."""
        for part, first in zip(
            self._parts, starts_of([p.shape[1] for p in self._parts]), strict=False
        ):
            begin, end = max(columns.start, first), min(columns.stop, first + part.shape[1])
            step = _BATCH_CELLS // max(part.shape[1], 1)
            for row in range(0, len(part), step) if begin < end else ():
                own = out[row : row + step, begin - columns.start : end - columns.start]
                own[:] = part[row : row + step, begin - first : end - first]
                release_mapped_pages(part)


class SavedVectors(SavedOfText):
    learner = "word2vec"

    def _read(self, snapshot: Snapshot) -> None:
        super()._read(snapshot)
        fixed = self.run.manifest["fixed"]
        self.dim, self.n_senses, self.n_words = fixed["dim"], fixed["senses"], len(self.word_counts)
        self._rows = SavedRows(snapshot, fixed["partition"])
        self._rows.shards.open_all()

    def require_memory(self, held: int, memory: int | None, world: World) -> None:
        """Collective. For a command that goes through the vectors, and holds `held` bytes."""
        words = _WORD_BYTES * self.n_words + 4 * self.vocabulary.data.nbytes
        Budget(memory, world).require(FIXED_BYTES + _BATCH_BYTES + words + held, "this model")

    def vectors(self, words: np.ndarray) -> np.ndarray:
        return self._rows.take(words)[:, : self.dim]

    def batches(self, words: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """All words, or those given, a few at a time."""
        words, step = (
            np.arange(self.n_words) if words is None else words,
            _BATCH_CELLS // (self.dim * self.n_senses),
        )
        return (words[first : first + step] for first in range(0, len(words), step))

    def senses(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[words, senses, dim] vectors, and their priors. A rare word has only the first sense."""
        if self.n_senses == 1:
            raise InputError(f"{self.run.path} was trained without --senses.")
        keys = words[:, None] + self.n_words * np.arange(1, 1 + self.n_senses)
        rows = self._rows.take(keys.reshape(-1)).reshape(*keys.shape, -1)
        uses = 1 + rows[..., -1]
        uses[self.word_counts[words] < SENSES_FROM, 1:] = 0
        return rows[..., :-1], uses / uses.sum(axis=1, keepdims=True)

    def find(self, words: list[str]) -> np.ndarray:
        """Their numbers, or MISSING. They are spelled as the training text was."""
        normalize = Tokenizer(self.run.manifest["data"]["reading"]["pretokenized"]).normalize
        return self._numbering.find(Strings.of(map(normalize, words)).spans()).astype(np.int64)

    def known(self, words: list[str]) -> np.ndarray:
        numbers = self.find(words)
        if (numbers == MISSING).any():
            raise InputError(f"The model has no word {words[numbers.argmin()]!r}.")
        return numbers

    @cached_property
    def _numbering(self) -> Numbering:
        return Numbering(self.vocabulary)
