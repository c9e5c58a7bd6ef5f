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

from hpcml.data.drafts import writing_for
from hpcml.errors import InputError

T = TypeVar("T")
ErrorAt = Callable[[int, str], InputError]

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK = 2**20
_SAMPLE = 2**15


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
        self._start = start
        self.release()

    def release(self) -> None:
        """Close the stream. The next part starts it again."""
        self._reached = math.inf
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
        # It is told how long a line has grown, before more is read, and may raise.
        self.check_line: Callable[[int], None] | None = None

    def read(self) -> str:
        with self.open() as file:
            return self._checked(file.read())

    def whole_or_in_parts(self) -> str | Iterator[str]:
        """Its text; or if that is long, its `texts`."""
        with self.open() as file:
            start = self._checked(file.read(BLOCK))
        return start if len(start) < BLOCK else self.texts()

    def blocks(
        self, begin: int = 0, end: int | None = None, whole_lines: bool = True
    ) -> Iterator[bytes]:
        """As UTF-8, the lines that belong to the file's bytes from `begin` to `end`.

        Without `whole_lines`, a long line goes on over several blocks, cut between characters.
        Every reader of a compressed file must unpack it from the start, up to its own part.
        """
        fragments = self._fragments(begin, end)
        return _joined_lines(fragments, self.check_line) if whole_lines else fragments

    def first_block(self) -> tuple[bytes, int, bool]:
        """The first lines, the stored bytes that they take, and whether parts can be sought."""
        with self._reading() as (raw, file, encoding):
            can_seek = _can_seek(raw, file, encoding)
            text = file.read(_SAMPLE if can_seek else BLOCK) + file.readline(BLOCK)
            return text, max(raw.tell(), 1), can_seek

    def longest_line(self, begin: int, end: int) -> int:
        """In bytes, with the block that it starts in."""
        longest = size = 0
        for block in self._fragments(begin, end):
            size += len(block)
            longest, size = max(longest, size), 0 if block.endswith(b"\n") else size
        return longest

    def release(self) -> None:
        if self._cursor:
            self._cursor.release()

    def _fragments(self, begin: int, end: int | None) -> Iterator[bytes]:
        with self._reading() as (raw, file, encoding):
            if _can_seek(raw, file, encoding):
                yield from _plain_blocks(file, begin, math.inf if end is None else end)
                return
        if end is None:
            yield from (block for _, block in self._streamed_blocks(0))
        else:
            self._cursor = self._cursor or Cursor(self._streamed_blocks)
            yield from self._cursor.part(begin, end)

    def texts(self, begin: int = 0, end: int | None = None) -> Iterator[str]:
        """The lines of `blocks` as text, in parts of bounded length that may end within a line."""
        return map(self.decoded, self.blocks(begin, end, whole_lines=False))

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
        with (
            writing_for(f"a temporary file in {tempfile.gettempdir()}"),
            tempfile.NamedTemporaryFile("w", encoding="utf-8") as copy,
        ):
            last = "\n"
            for last in self.texts():
                copy.write(last)
            copy.write("" if last.endswith("\n") else "\n")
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
        """Each with how far the stored bytes had been read before its first line."""
        with self._reading() as (raw, file, encoding):
            text, place, last = io.TextIOWrapper(file, encoding), 0, self.path.stat().st_size - 1
            while block := text.read(BLOCK):
                block += text.readline(BLOCK)
                yield place, block.encode()
                while not block.endswith("\n") and (block := text.readline(BLOCK)):
                    yield place, block.encode()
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


def _can_seek(raw: Any, file: Any, encoding: str) -> bool:
    """Whether the stored bytes are UTF-8, with lines that end in a newline."""
    head = file.peek(4)
    return file is raw and encoding == "utf-8-sig" and (b"\n" in head or b"\r" not in head)


def _plain_blocks(file: io.BufferedReader, begin: int, end: float) -> Iterator[bytes]:
    """The lines that start within a range of the bytes. A long one takes several blocks."""
    file.seek(max(begin - 1, 0))
    while begin and file.readline(BLOCK)[-1:] not in (b"\n", b""):
        pass
    while (place := file.tell()) < end and (block := file.read(int(min(BLOCK, end - place)))):
        block += b"" if block.endswith(b"\n") else _more_of_line(file)
        yield block if place else block.removeprefix(codecs.BOM_UTF8)
        while not block.endswith(b"\n") and (block := _more_of_line(file)):
            yield block


def _more_of_line(file: io.BufferedReader) -> bytes:
    """About a block. It never ends within a character, or between a return and a newline."""
    part = file.readline(BLOCK)
    for _ in range(4):
        following = file.peek(1)[:1]
        if not part.endswith(b"\n") and (following == b"\n" or b"\x80" <= following < b"\xc0"):
            part += file.read(1)
    return part


def _joined_lines(blocks: Iterator[bytes], check: Callable[[int], None] | None) -> Iterator[bytes]:
    """Blocks that end within a line are joined to those that follow."""
    parts, size = [], 0
    for block in blocks:
        parts.append(block)
        size += len(block)
        if check and len(parts) > 1:
            check(size)
        if block.endswith(b"\n"):
            yield b"".join(parts)
            parts, size = [], 0
    if parts:
        yield b"".join(parts)
