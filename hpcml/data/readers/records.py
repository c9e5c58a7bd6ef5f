"""Records with a field of text, and perhaps an id: choosing the fields, JSON Lines, Parquet."""

import json
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.batch import Batch, Lexicon
from hpcml.data.header import listed, named
from hpcml.data.parquet import open_parquet, sizes_of
from hpcml.data.readers.text import FileSource
from hpcml.data.settings import CorpusSettings
from hpcml.errors import InputError
from hpcml.kernels.ragged import starts_of

_TEXT_NAMES = ("text", "body", "content", "document")
_BATCH_ROWS = 2048
_TOKEN_BYTES = 4  # of text, for a short token and its gap
_ROW_COPIES = 6  # of a Parquet row, from its page to its text


class Columns(NamedTuple):
    text: str
    id: str | None

    @classmethod
    def among(cls, names: Sequence[str], settings: CorpusSettings, source: str) -> "Columns":
        def only(found: list[str], option: str, given: str | None) -> str:
            if len(found) != 1:
                problem = f"has no one column {given!r}" if given else "has no clear column of text"
                raise InputError(
                    f"{source} {problem}. Its header has {listed(names)}. Name one with {option}."
                )
            return found[0]

        ids = named(names, settings.id_column or "id")
        id_name = (
            only(ids, "--id-column", settings.id_column or "id")
            if ids or settings.id_column
            else None
        )
        texts = (
            named(names, settings.text_column)
            if settings.text_column
            else named(names, *_TEXT_NAMES)
        )
        if not texts and id_name and not settings.text_column:
            texts = [name for name in names if name != id_name]
        return cls(only(texts, "--text-column", settings.text_column), id_name)

    def batches(self, rows: Any, lexicon: Lexicon) -> Iterator[Batch]:
        """`rows` gives a list of values for a column's name."""
        ids = map(_as_text, rows[self.id]) if self.id else repeat(None)
        return lexicon.batches_of_texts(zip(ids, map(_as_text, rows[self.text]), strict=False))


def _as_text(value: Any) -> str:
    """A missing value is an empty text, and a list is one of tokens."""
    if isinstance(value, list):
        return " ".join(map(_as_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


class JsonLines(FileSource):
    """The first record settles which keys are read."""

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        first = next((record for batch in self._records(0, None, []) for record in batch), None)
        if first is not None:
            columns = Columns.among(list(first), self.settings, self.name)
            names = [name for name in columns if name]
            for records in self._records(begin, end, names):
                yield from columns.batches(
                    {n: [each[n] for each in records] for n in names}, lexicon
                )

    def _records(self, begin: int, end: int | None, keys: list[str]) -> Iterator[list[Any]]:
        for lines, error_at in self.file.checked_lines(begin, end):
            records = []
            for index, line in enumerate(lines):
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise error_at(
                        index, f"this is not JSON ({error}). Put a whole object on each line"
                    ) from None
                if not isinstance(record, dict):
                    raise error_at(index, "this is no JSON object. Put one object on each line")
                for key in keys:
                    if key not in record or isinstance(record[key], dict):
                        raise error_at(
                            index, f"{key!r} is missing or is no text. Give it, if only as null"
                        )
                records.append(record)
            yield records


def _guessed(group: Any) -> Batch:
    """The documents' lengths in a row group that cannot be read, for the refusal that follows."""
    tokens = group.total_byte_size // _TOKEN_BYTES // max(group.num_rows, 1)
    return Batch(np.full(group.num_rows, tokens), np.zeros(0, np.int32))


class Parquet(FileSource):
    """Ranks divide its row groups."""

    needs_libraries = True

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        import pyarrow as pa

        try:
            with open_parquet(self.file.path) as file:
                sizes = sizes_of(file)
                fits = lexicon.can_hold(sizes.buffers + int(_ROW_COPIES * sizes.row_bytes))
                batch_rows = sizes.batch_rows(_BATCH_ROWS)
                columns = Columns.among(file.schema_arrow.names, self.settings, self.name)
                rows = starts_of(
                    [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
                )
                places = rows[:-1] / (rows[-1] + 1) * self.size
                for group in np.flatnonzero((begin <= places) & (places < end)).tolist():
                    if not fits:
                        yield _guessed(file.metadata.row_group(group))
                        continue
                    names = list({name for name in columns if name})
                    for batch in file.iter_batches(batch_rows, [group], names, use_threads=False):
                        yield from columns.batches(batch.to_pydict(), lexicon)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.name} cannot be read as Parquet: {error}") from None
