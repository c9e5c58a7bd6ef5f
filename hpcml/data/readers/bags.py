"""Files of word counts: UCI bag of words, Matrix Market, LDA-C and LightLDA."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from hpcml.data.batch import BATCH_SIZE, Batch, Lexicon, TooLargeToRead, batches_of_bags
from hpcml.data.files import ErrorAt, TextFile, plain_name
from hpcml.data.readers.memory import Counts
from hpcml.data.readers.text import FileSource
from hpcml.data.settings import CorpusSettings
from hpcml.errors import InputError, log
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.strings import MISSING, Strings

MAX_WORDS, MAX_DOCUMENTS = 10**8, 2**32
_CELL_BYTES, _ROW_BYTES, _COLUMN_BYTES = 56, 32, 300  # of a Matrix Market file
_NUMBER = r"[0-9]{1,15}"
_PAIRS = rf"([ \t]+{_NUMBER}:{_NUMBER}(\.0*)?)*"


class Bags(FileSource):
    """Its words are ids, which the vocabulary setting or a file beside it names."""

    first_id = 0
    line_copies, needs_libraries = 20, True

    def __init__(self, file: TextFile, settings: CorpusSettings) -> None:
        super().__init__(file, settings)
        self.vocabulary = Path(settings.vocabulary) if settings.vocabulary else _beside(file.path)
        if self.vocabulary is None:
            log.info(
                f"{self.name} has no vocabulary beside it, so its words are their ids. "
                "--vocabulary names them."
            )

    def names(self) -> tuple[np.ndarray, Strings]:
        """Ids from 0, and their words. The file has a word a line, or LightLDA's three columns."""
        assert self.vocabulary is not None
        lines = TextFile(self.vocabulary, self.settings.encoding).read().rstrip().split("\n")
        rows = [re.fullmatch(r"([0-9]{1,8})\t([^\t]+)\t[0-9]+\s*", line) for line in lines]
        if any(rows) and all(rows[lines[0].isdigit() :]):  # gensim starts with a count
            ids, words = zip(*sorted((int(row[1]), row[2]) for row in rows if row), strict=True)
            return np.array(ids), Strings.of(words)
        words = tuple(line.strip() for line in lines)
        if "" in words:
            raise InputError(
                f"{self.vocabulary}, line {words.index('') + 1} is empty. Each line is one word."
            )
        return np.arange(len(words)), Strings.of(words)

    def check_words(self, stated: int) -> None:
        """Against a header, since one line too many would put every id on the wrong word."""
        if self.vocabulary and not np.array_equal(ids := self.names()[0], np.arange(stated)):
            raise InputError(
                f"{self.name} states {stated:,} words, but {self.vocabulary} does not name just "
                f"those: it has {len(ids):,}. Give this file's own --vocabulary."
            )


class _Namer:
    """From a file's word ids to the lexicon's numbers."""

    def __init__(self, source: Bags, lexicon: Lexicon) -> None:
        self._source, self._lexicon = source, lexicon
        if source.vocabulary:
            ids, words = source.names()
            self._numbers = np.full(ids.max() + 2, MISSING, np.int32)
            self._numbers[ids] = lexicon.words.add(words.spans())

    def numbers(self, ids: np.ndarray, lines: np.ndarray, error_at: ErrorAt) -> np.ndarray:
        """`lines` has the line of each id."""
        if not self._source.vocabulary:
            distinct, places = np.unique(ids, return_inverse=True)
            return self._lexicon.words.add(Strings.of(map(str, distinct)).spans())[places]
        numbers = self._numbers[np.clip(ids - self._source.first_id, -1, len(self._numbers) - 1)]
        for bad in np.flatnonzero(numbers == MISSING)[:1]:
            raise error_at(
                lines[bad],
                f"the word id {ids[bad]} is not in {self._source.vocabulary}. "
                "Give this file's own --vocabulary",
            )
        return numbers


def _beside(path: Path) -> Path | None:
    """The vocabulary file, under one of the names that the formats' makers use."""
    name = path.name[: len(str(plain_name(path)))]
    stem = Path(name).stem
    names = [name.replace("docword.", "vocab.", 1), f"{name}.vocab"]
    names += [stem + ending for ending in (".vocab", ".vocab.txt", ".word_id.dict")] + ["vocab.txt"]
    candidates = (
        path.with_name(each + ending) for each in names if each != name for ending in ("", ".gz")
    )
    return next(filter(Path.is_file, candidates), None)


def _check_lines(lines: list[str], pattern: str, form: str, error_at: ErrorAt) -> None:
    """Each line has the pattern, or is blank."""
    import pyarrow as pa
    from pyarrow import compute

    fits = compute.match_substring_regex(
        pa.array(lines, pa.large_string()), rf"^[ \t]*({pattern})?[ \t]*$"
    )
    if (bad := compute.index(fits, False).as_py()) >= 0:
        raise error_at(
            bad, f"{lines[bad]!r:.60} is not `{form}`. Mend it, or give the right --format"
        )


def _integers(lines: list[str]) -> np.ndarray:
    text = re.sub(r"\.0*", "", " ".join(lines)).replace(":", " ").strip()
    return np.fromstring(text, np.int64, sep=" ")


def _filled(lines: list[str]) -> np.ndarray:
    return np.flatnonzero(np.fromiter(map(len, map(str.strip, lines)), bool, len(lines)))


class LdaC(Bags):
    """A line a document: the number of pairs, and then `id:count` pairs."""

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        namer = _Namer(self, lexicon)
        for lines, error_at in self.file.checked_lines(begin, end):
            self._check(lines, error_at)
            filled = _filled(lines)
            pairs = ["".join(lines[index].split(None, 1)[1:]) for index in filled]
            sizes, cells = [text.count(":") for text in pairs], _integers(pairs).reshape(-1, 2)
            words = namer.numbers(cells[:, 0], np.repeat(filled, sizes), error_at)
            yield from batches_of_bags(starts_of(sizes), words, cells[:, 1], self.name, lexicon)

    def _check(self, lines: list[str], error_at: ErrorAt) -> None:
        _check_lines(lines, _NUMBER + _PAIRS, "n id:count ...", error_at)
        for index in _filled(lines):
            stated, found = int(lines[index].split(None, 1)[0]), lines[index].count(":")
            if stated != found:
                raise error_at(
                    index,
                    f"it states {stated} pairs but has {found}. "
                    "If the file is not cut short, try --format lightlda",
                )


class LightLda(LdaC):
    """With a label in place of the number of pairs."""

    def _check(self, lines: list[str], error_at: ErrorAt) -> None:
        _check_lines(lines, r"[^\s:]+" + _PAIRS, "label id:count ...", error_at)


class Uci(Bags):
    """Three lines D, W and NNZ, and then `document word count` in the order of the documents.

    One rank reads a whole file.
    """

    first_id = 1

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        if begin:
            return
        namer, batches = _Namer(self, lexicon), self.file.checked_lines()
        lines, error_at = next(batches, ([""], None))
        n_documents, n_words, n_cells = self._take_header(lines)
        held, done, seen = np.zeros((0, 3), np.int64), 0, 0  # `held` is the latest document so far
        for lines, error_at in chain([(lines, error_at)], batches):  # noqa: B020
            assert error_at is not None
            _check_lines(
                lines, rf"{_NUMBER}([ \t]+{_NUMBER}){{2}}(\.0*)?", "document word count", error_at
            )
            cells, filled = _integers(lines).reshape(-1, 3), _filled(lines)
            documents, words, seen = cells[:, 0], cells[:, 1], seen + len(cells)
            for wrong, problem in (
                (
                    (documents < 1) | (documents > n_documents),
                    f"the header has documents 1 to {n_documents}",
                ),
                ((words < 1) | (words > n_words), f"the header has word ids 1 to {n_words}"),
                (
                    np.diff(documents, prepend=done + 1) < 0,
                    "the documents are out of order. Sort the lines",
                ),
            ):
                if wrong.any():
                    raise error_at(
                        filled[wrong.argmax()], f"{lines[filled[wrong.argmax()]]!r}, but {problem}"
                    )
            cells[:, 1] = namer.numbers(words, filled, error_at)
            cells = np.concatenate([held, cells])
            whole = int(cells[-1, 0]) - 1 if len(cells) else done
            yield from self._documents(cells, done, whole, lexicon)
            held, done = cells[cells[:, 0] > whole], whole
        if seen != n_cells:
            raise InputError(
                f"{self.name} has {seen:,} counts, but its header states {n_cells:,}. "
                "Is it cut short?"
            )
        yield from self._documents(held, done, n_documents, lexicon)

    def _take_header(self, lines: list[str]) -> list[int]:
        """Blanks its lines."""
        places = _filled(lines)[:3]
        if len(places) < 3 or not all(re.fullmatch(_NUMBER, lines[at].strip()) for at in places):
            raise InputError(
                f"{self.name} must start with three lines: "
                "the numbers of documents, words and counts."
            )
        header = [int(lines[at]) for at in places]
        _check_shape(self.name, header[0], header[1])
        self.check_words(header[1])
        for at in places:
            lines[at] = ""
        return header

    def _documents(
        self, cells: np.ndarray, after: int, last: int, lexicon: Lexicon
    ) -> Iterator[Batch]:
        for first in range(after + 1, last + 1, BATCH_SIZE):
            starts = np.searchsorted(
                cells[:, 0], np.arange(first, min(first + BATCH_SIZE, last + 1) + 1)
            )
            yield from batches_of_bags(starts, cells[:, 1], cells[:, 2], self.name, lexicon)


class MatrixMarket(Bags):
    """Documents are rows. Its cells may come in any order, so one rank holds them all at once."""

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        if begin:
            return
        from scipy import io

        try:
            with self.file.as_utf8() as path:
                rows, columns, cells = io.mminfo(path)[:3]
                _check_shape(self.name, rows, columns)
                self.check_words(columns)
                if cells > path.stat().st_size:
                    raise ValueError(
                        f"its header states {cells:,} cells, more than it has room for"
                    )
                if not lexicon.can_hold(
                    _CELL_BYTES * cells + _ROW_BYTES * rows + _COLUMN_BYTES * columns
                ):
                    raise TooLargeToRead
                matrix = io.mmread(path)
        except (ValueError, OverflowError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{self.name} is no whole Matrix Market file: {error}") from None
        words = self.names()[1] if self.vocabulary else None
        yield from Counts(matrix, words, self.name).batches(0, rows, lexicon)


def _check_shape(name: str, documents: int, words: int) -> None:
    if documents > MAX_DOCUMENTS or words > MAX_WORDS:
        raise InputError(
            f"{name} states {documents:,} documents and {words:,} words. The limits are "
            f"{MAX_DOCUMENTS:,} and {MAX_WORDS:,}."
        )
