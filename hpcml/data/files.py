"""Opening users' text files: compressed or not, whole or one rank's share of the lines."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from hpcml.errors import InputError

ErrorAt = Callable[[int, str], InputError]

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK = 2**20


def plain_name(path: Path) -> Path:
    """In lower case, without the suffix of its compression."""
    name = Path(path.name.lower())
    return name.with_suffix("") if name.suffix in _OPENERS else name


class TextFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._stated_encoding = path, encoding

    def read(self) -> str:
        with self.open() as file:
            return self._checked(file.read())

    def lines(self, begin: int = 0, end: int | None = None) -> Iterator[list[str]]:
        """In batches, the lines that start in the bytes from `begin` to `end`.

        A file that cannot be entered in the middle falls whole to the range that starts at 0.
        """
        with self.open(begin, end) as file:
            while text := file.read(BLOCK):
                yield self._checked(text + file.readline()).removesuffix("\n").split("\n")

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
    def open(self, begin: int = 0, end: int | None = None) -> Iterator[IO[str]]:
        """With any line end read as a newline. Bytes that cannot be read are an InputError."""
        try:
            with self._open_bytes() as file:
                encoding = self._encoding(file)
                if end is None or not self._is_divisible(file, encoding):
                    yield io.TextIOWrapper(io.BytesIO() if begin else file, encoding)
                else:
                    yield io.TextIOWrapper(io.BufferedReader(_Lines(file, begin, end)), encoding)
        except UnicodeError as error:
            raise self._undecodable(encoding) from error
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(
                f"{self.path} is damaged or cut short ({error}). Copy it again."
            ) from None

    def _error_at(self, begin: int, before: int, index: int, problem: str) -> InputError:
        line = (sum(map(len, self.lines(0, begin))) if begin else 0) + before + index + 1
        return InputError(f"{self.path}, line {line:,}: {problem}.")

    def _open_bytes(self) -> IO[bytes]:
        return _OPENERS.get(self.path.suffix.lower(), open)(self.path, "rb")

    def _encoding(self, file: Any) -> str:
        name = self._stated_encoding or json.detect_encoding(file.peek(4)[:4])
        try:
            name = codecs.lookup(name).name
        except LookupError:
            raise InputError(f"--encoding {name} is unknown. Try cp1252 or latin-1.") from None
        return "utf-8-sig" if name == "utf-8" else name

    @staticmethod
    def _is_divisible(file: IO[bytes], encoding: str) -> bool:
        return isinstance(file, io.BufferedReader) and encoding == "utf-8-sig"

    def _checked(self, text: str) -> str:
        if "\0" in text:
            raise InputError(f"{self.path} is not a text file: it holds NUL bytes. Leave it out.")
        return text

    def _undecodable(self, encoding: str) -> InputError:
        with io.TextIOWrapper(self._open_bytes(), encoding, errors="replace") as file:
            line = next((n for n, text in enumerate(file, 1) if "\ufffd" in text), 1)
        return InputError(
            f"{self.path}, line {line:,}: this is not {encoding.removesuffix('-sig')} text. If the "
            "file is text, name its encoding, as in `--encoding cp1252`."
        )


class _Lines(io.RawIOBase):
    """The whole lines that start within a range of a file's bytes."""

    def __init__(self, file: Any, begin: int, end: int) -> None:
        self._file = file
        self._end = self._seek_line(end)
        self._seek_line(begin)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: self._end - self._file.tell()])

    def _seek_line(self, position: int) -> int:
        self._file.seek(max(position - 1, 0))
        while position and self._file.readline(BLOCK)[-1:] not in (b"\n", b""):
            pass
        return self._file.tell()
