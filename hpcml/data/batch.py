"""What every reader makes of its input: batches of documents whose words are numbered."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from hpcml.data.corpus import MAX_DOCUMENT_TOKENS
from hpcml.data.tokenizer import Tokenizer
from hpcml.errors import InputError
from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.random import below, bits
from hpcml.kernels.strings import Numbering, Strings

T = TypeVar("T")
BATCH_SIZE = 2**20  # characters or tokens
WORD_COPIES = 6  # that a build makes of the text of a distinct word
_TOKEN_COPIES = 6  # that reading makes of text which has no place to cut
# A token ends before these, and normalising what is on one side never depends on the other.
_BEFORE_SPACE = re.compile(r".*(?=\s)", re.DOTALL)
_BEFORE_GAP = re.compile(r".*(?=[\s!-&(-\-/;?@\[-\]_{-~\u3001\u3002\u4e00-\u9fa5])", re.DOTALL)


class Batch(NamedTuple):
    lengths: np.ndarray  # of each document
    tokens: np.ndarray  # as the lexicon numbers them
    ids: Sequence[str] | None = None  # without any, the documents are numbered from 1
    is_open: bool = False  # whether the last document goes on as the next batch's first


class TooLargeToRead(Exception):
    """A file's reader needs more at once than `Lexicon.can_hold` allows."""


class Lexicon:
    """One rank's words, numbered as it meets them."""

    def __init__(
        self, pretokenized: bool, separator: str | None, can_hold: Callable[[int], bool]
    ) -> None:
        """A reader asks `can_hold(bytes)` before it holds much at once."""
        self.can_hold = can_hold
        self._last_cut = _BEFORE_SPACE if pretokenized else _BEFORE_GAP
        self._separator = "\t" if separator in ("tab", r"\t") else separator
        self.tokenizer, self.words = Tokenizer(pretokenized), Numbering()

    def batch_of_texts(self, texts: Sequence[str], ids: Sequence[str] | None = None) -> Batch:
        if self._separator:
            parts = (text.replace("\n", self._separator).split(self._separator) for text in texts)
            documents = [list(filter(None, map(str.strip, each))) for each in parts]
            return self.batch_of_tokens(documents)._replace(ids=ids)
        lengths, tokens = self.tokenizer.split(texts)
        return Batch(lengths, self.words.add(tokens), ids)

    def batches_of_texts(
        self, texts: Iterable[tuple[str | None, str | Iterable[str]]]
    ) -> Iterator[Batch]:
        """Each has an id, or none has. A long text may come as consecutive parts."""
        short: list[str] = []
        names: list[Any] = []
        size = 0
        for name, text in texts:
            is_short = isinstance(text, str) and len(text) <= BATCH_SIZE
            if short and (size >= BATCH_SIZE or not is_short):
                yield self.batch_of_texts(short, None if name is None else names)
                short, names, size = [], [], 0
            if isinstance(text, str) and is_short:
                short.append(text)
                names.append(name)
                size += len(text) + 1
            else:
                yield from self._batches_of_long_text(text, None if name is None else [name])
        if short:
            yield self.batch_of_texts(short, None if names[0] is None else names)

    def _batches_of_long_text(self, text: str | Iterable[str], ids: Any) -> Iterator[Batch]:
        parts = text
        if isinstance(text, str):
            parts = (text[at : at + BATCH_SIZE] for at in range(0, len(text), BATCH_SIZE))
        one_line = (part.replace("\n", self._separator or " ") for part in parts)
        for lines, is_open in self.lines_in(chain(one_line, "\n")):
            yield self.batch_of_texts(lines, ids)._replace(is_open=is_open)

    def lines_in(self, parts: Iterable[str]) -> Iterator[tuple[list[str], bool]]:
        """The lines of a text that comes in parts, and whether the last goes on in the next list.

        A long line is cut only between tokens.
        """
        rest, uncut = "", 0  # `uncut` counts the bytes since the last place to cut
        for part in parts:
            *lines, rest = (rest + part).split("\n")
            if lines:
                yield lines, False
            cut = self._cut_in(rest, len(part)) if len(rest) > BATCH_SIZE else 0
            if cut:
                yield [rest[:cut]], True
                rest = rest[cut:]
            uncut = len(rest) if lines or cut else uncut + len(part.encode(errors="replace"))
            if uncut > 2 * BATCH_SIZE and not self.can_hold(_TOKEN_COPIES * uncut):
                # The job will be refused. The token is let go, but would be a word too.
                self.can_hold((_TOKEN_COPIES + WORD_COPIES) * uncut)
                rest = rest[-BATCH_SIZE:]
        if rest:
            yield [rest], False

    def _cut_in(self, text: str, new: int) -> int:
        """The last place between tokens, if it is among the `new` last characters; or else 0."""
        if self._separator:  # from the left, as `split` goes, since separators can overlap
            return max(len(text) - len(text.split(self._separator)[-1]) - len(self._separator), 0)
        found = self._last_cut.match(text, max(len(text) - new, 0))
        return found.end() if found else 0

    def batch_of_tokens(self, documents: Sequence[Sequence[str]]) -> Batch:
        tokens = Strings.of(chain.from_iterable(documents))
        return Batch(np.fromiter(map(len, documents), np.int64), self.words.add(tokens.spans()))


class Source(Protocol):
    """An input: a file, a folder, or data in memory."""

    name: str
    size: int

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        """The documents that belong to this part of `size`. Parts that tile it give each once."""


def grouped(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Items in lists of about BATCH_SIZE."""
    group, total = [], 0
    for item in items:
        group.append(item)
        total += size_of(item) + 1
        if total >= BATCH_SIZE:
            yield group
            group, total = [], 0
    if group:
        yield group


def batches_of_bags(
    starts: np.ndarray, words: np.ndarray, counts: np.ndarray, name: str, lexicon: Lexicon
) -> Iterator[Batch]:
    """Documents given as word counts, in the form of a CSR matrix.

    Each is put in an order that looks random, so that any part of it is a fair sample of it. That
    takes all its tokens at once. If they do not fit, the batch has each word once, to be counted.
    """
    own = np.minimum(counts[starts[0] : starts[-1]].astype(np.int64), MAX_DOCUMENT_TOKENS + 1)
    token_starts = ragged.starts_of(own)[starts - starts[0]]
    if np.diff(token_starts).max(initial=0) > MAX_DOCUMENT_TOKENS:
        raise InputError(f"{name} has a document of more than 2^30 tokens. Divide it.")
    for first, last in ragged.batches(token_starts, BATCH_SIZE):
        cells = slice(starts[first], starts[last])
        within = token_starts[first : last + 1] - token_starts[first]
        if not lexicon.can_hold(4 * int(within[-1])):
            yield Batch(np.diff(within), words[cells].astype(np.int32))
            continue
        tokens = np.repeat(words[cells].astype(np.int32), counts[cells].astype(np.int64))
        _shuffle(within, tokens)
        if last - first > 1 or len(tokens) <= BATCH_SIZE:
            yield Batch(np.diff(within), tokens)
            continue
        for start in range(0, len(tokens), BATCH_SIZE):
            part = tokens[start : start + BATCH_SIZE].copy()
            yield Batch(np.array([len(part)]), part, is_open=start + len(part) < len(tokens))
        del tokens  # before the next document's are made


@kernel
def _shuffle(starts: np.ndarray, tokens: np.ndarray) -> None:
    for document in range(len(starts) - 1):
        own = tokens[starts[document] : starts[document + 1]]
        for i in range(1, len(own)):
            j = below(bits(len(own), i), i + 1)
            own[i], own[j] = own[j], own[i]
