"""Opening users' text files: compressed or not, whole or one rank's share of the lines."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import math
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from hpcml.errors import InputError

T = TypeVar("T")
ErrorAt = Callable[[int, str], InputError]

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK = 2**20


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def plain_name(path: Path) -> Path:
    """In lower case, without the suffix of its compression."""
    name = Path(path.name.lower())
    return name.with_suffix("") if is_packed(name) else name


class Cursor(Generic[T]):
    """Gives parts of a stream that cannot be entered in the middle. Ascending ones cost one pass.

    `start(place)` gives items with their ascending places, from that place or from before it.
    """

    def __init__(self, start: Callable[[int], Iterator[tuple[int, T]]]) -> None:
        self._start, self._reached = start, math.inf
        self._stream: Iterator[tuple[int, T]] = iter(())
        self._next: tuple[int, T] | None = None

    def part(self, begin: int, end: int) -> Iterator[T]:
        if begin < self._reached:
            self._stream = self._start(begin)
            self._next = next(self._stream, None)
        self._reached = end
        while self._next and self._next[0] < end:
            if self._next[0] >= begin:
                yield self._next[1]
            self._next = next(self._stream, None)


class TextFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._stated_encoding = path, encoding
        self._cursor: Cursor[bytes] | None = None

    def read(self) -> str:
        with self.open() as file:
            return self._checked(file.read())

    def blocks(self, begin: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Whole lines as UTF-8: those that belong to the file's bytes from `begin` to `end`.

        Every reader of a compressed file must unpack it from the start, up to its own part.
        """
        with self._reading() as (raw, file, encoding):
            head = file.peek(4)
            if file is raw and encoding == "utf-8-sig" and (b"\n" in head or b"\r" not in head):
                yield from _plain_blocks(file, begin, math.inf if end is None else end)
                return
        if end is None:
            yield from (block for _, block in self._streamed_blocks(0))
        else:
            self._cursor = self._cursor or Cursor(self._streamed_blocks)
            yield from self._cursor.part(begin, end)

    def lines(self, begin: int = 0, end: int | None = None) -> Iterator[list[str]]:
        """Each of the `blocks` as a list of lines."""
        for block in self.blocks(begin, end):
            yield self.decoded(block).removesuffix("\n").split("\n")

    def decoded(self, block: bytes) -> str:
        try:
            text = self._checked(block.decode())
        except UnicodeError as error:
            raise self._undecodable("utf-8") from error
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    def lines_before(self, begin: int) -> int:
        return sum(map(len, TextFile(self.path, self._stated_encoding).lines(0, begin)))

    def checked_lines(
        self, begin: int = 0, end: int | None = None
    ) -> Iterator[tuple[list[str], ErrorAt]]:
        """Each batch of `lines`, with a way to make the error for a line, by its place in it."""
        before = 0
        for lines in self.lines(begin, end):
            yield lines, partial(self._error_at, begin, before)
            before += len(lines)

    @contextmanager
    def as_utf8(self) -> Iterator[Path]:
        """A plain copy, so that a library's reader takes the same files as hpcml's own."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as copy:
            for lines in self.lines():
                copy.write("\n".join(lines) + "\n")
            copy.flush()
            yield Path(copy.name)

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """With any line end read as a newline."""
        with self._reading() as (_, file, encoding):
            yield io.TextIOWrapper(file, encoding)

    @contextmanager
    def _reading(self) -> Iterator[tuple[Any, Any, str]]:
        """The stored and the unpacked bytes, and their encoding. Failures become InputErrors."""
        try:
            with open(self.path, "rb") as raw, self._unpacked(raw) as file:
                yield raw, file, (encoding := self._encoding(file))
        except UnicodeError as error:
            raise self._undecodable(encoding) from error
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(
                f"{self.path} is damaged or cut short ({error}). Copy it again."
            ) from None

    def _streamed_blocks(self, _: int) -> Iterator[tuple[int, bytes]]:
        """Each with how far the stored bytes had been read before it."""
        with self._reading() as (raw, file, encoding):
            text, place, last = io.TextIOWrapper(file, encoding), 0, self.path.stat().st_size - 1
            while block := text.read(BLOCK):
                yield place, (block + text.readline()).encode()
                place = min(raw.tell(), last)

    def _error_at(self, begin: int, before: int, index: int, problem: str) -> InputError:
        line = self.lines_before(begin) + before + index + 1
        return InputError(f"{self.path}, line {line:,}: {problem}.")

    def _unpacked(self, raw: IO[bytes]) -> Any:
        return _OPENERS.get(self.path.suffix.lower(), nullcontext)(raw)

    def _encoding(self, file: Any) -> str:
        name = self._stated_encoding or json.detect_encoding(file.peek(4)[:4])
        try:
            name = codecs.lookup(name).name
        except LookupError:
            raise InputError(f"--encoding {name} is unknown. Try cp1252 or latin-1.") from None
        return "utf-8-sig" if name == "utf-8" else name

    def _checked(self, text: str) -> str:
        if "\0" in text:
            raise InputError(f"{self.path} is not a text file: it holds NUL bytes. Leave it out.")
        return text

    def _undecodable(self, encoding: str) -> InputError:
        with open(self.path, "rb") as raw, self._unpacked(raw) as unpacked:
            file = io.TextIOWrapper(unpacked, encoding, errors="replace")
            line = next((n for n, text in enumerate(file, 1) if "\ufffd" in text), 1)
        return InputError(
            f"{self.path}, line {line:,}: this is not {encoding.removesuffix('-sig')} text. If the "
            "file is text, name its encoding, as in `--encoding cp1252`."
        )


def _plain_blocks(file: IO[bytes], begin: int, end: float) -> Iterator[bytes]:
    """The lines that start within a range of the bytes."""
    file.seek(max(begin - 1, 0))
    while begin and file.readline(BLOCK)[-1:] not in (b"\n", b""):
        pass
    while (place := file.tell()) < end and (block := file.read(int(min(BLOCK, end - place)))):
        block += b"" if block.endswith(b"\n") else file.readline()
        yield block if place else block.removeprefix(codecs.BOM_UTF8)
