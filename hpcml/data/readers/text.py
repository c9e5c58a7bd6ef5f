"""Plain text: a file with a document a line, and a folder with a document a file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcml.data.batch import Batch, Lexicon
from hpcml.data.files import TextFile
from hpcml.data.settings import CorpusSettings
from hpcml.kernels.ragged import starts_of


class FileSource:
    line_copies = 8  # the bytes that a reader of whole lines takes for each byte of one
    needs_libraries = False  # Arrow or scipy, which take memory of their own

    def __init__(self, file: TextFile, settings: CorpusSettings) -> None:
        self.file, self.settings = file, settings
        self.name, self.size = str(file.path), file.path.stat().st_size


class Lines(FileSource):
    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        for lines, is_open in lexicon.lines_in(self.file.texts(begin, end)):
            yield lexicon.batch_of_texts(lines)._replace(is_open=is_open)


class MalletLines(FileSource):
    """Each line has a name, a label, and then the text."""

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        start = name = ""  # of a line that goes on: all before its text, or else its name
        for lines, is_open in lexicon.lines_in(self.file.texts(begin, end)):
            rows = [[name, "", lines.pop(0)]] if name else []
            lines[:1] = [start + line for line in lines[:1]]
            rows += [line.split(None, 2) for line in lines if line.strip()]
            if is_open and (not rows or len(rows[0]) < 3):
                start = lines[0]
                continue
            start, name = "", rows[0][0] if is_open else ""
            texts, names = ["".join(row[2:]) for row in rows], [row[0] for row in rows]
            yield lexicon.batch_of_texts(texts, names)._replace(is_open=is_open)


class Folder:
    """A document's id is its path within the folder, after `prefix`."""

    def __init__(self, folder: Path, files: list[Path], encoding: str | None, prefix: str) -> None:
        self._folder, self._encoding, self._prefix = folder, encoding, prefix
        self._files = [str(file.relative_to(folder)) for file in files]
        self._starts = starts_of([file.stat().st_size + 1 for file in files])
        self.name, self.size = str(folder), int(self._starts[-1])

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        first, last = np.searchsorted(self._starts, [begin, end])
        return lexicon.batches_of_texts(
            (self._prefix + file, TextFile(self._folder / file, self._encoding).whole_or_in_parts())
            for file in self._files[first:last]
        )
