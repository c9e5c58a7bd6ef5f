"""Plain text: a file with a document a line, and a folder with a document a file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcml.data.batch import Batch, Lexicon, grouped
from hpcml.data.files import TextFile
from hpcml.data.settings import CorpusSettings
from hpcml.kernels.ragged import starts_of


class FileSource:
    def __init__(self, file: TextFile, settings: CorpusSettings) -> None:
        self.file, self.settings = file, settings
        self.name, self.size = str(file.path), file.path.stat().st_size


class Lines(FileSource):
    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        return map(lexicon.batch_of_texts, self.file.lines(begin, end))


class MalletLines(FileSource):
    """Each line has a name, a label, and then the text."""

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        for lines in self.file.lines(begin, end):
            rows = [line.split(None, 2) for line in lines if line.strip()]
            yield lexicon.batch_of_texts(
                ["".join(row[2:]) for row in rows], [row[0] for row in rows]
            )


class Folder:
    """A document's id is its path within the folder, after `prefix`."""

    def __init__(self, folder: Path, files: list[Path], encoding: str | None, prefix: str) -> None:
        self._folder, self._encoding, self._prefix = folder, encoding, prefix
        self._files = [str(file.relative_to(folder)) for file in files]
        self._starts = starts_of([file.stat().st_size + 1 for file in files])
        self.name, self.size = str(folder), int(self._starts[-1])

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        first, last = np.searchsorted(self._starts, [begin, end])
        for files in grouped(self._files[first:last], np.diff(self._starts[first : last + 1])):
            texts = [TextFile(self._folder / file, self._encoding).read() for file in files]
            yield lexicon.batch_of_texts(texts, [self._prefix + file for file in files])
