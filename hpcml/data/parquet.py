"""Opening a Parquet file so that it streams."""

from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

_BUFFER_BYTES = 2**16  # for each column
_PAGE_BYTES = 3 * 2**20  # a column's page, packed and unpacked, and its dictionary
_PAGE_ROWS = 1024  # writers put so many in a page, however long they are
_BATCH_BYTES = 2**22
_SAMPLED_ROWS, _SAMPLED_BYTES = 32, 2**24  # larger pages are not read for a sample


class ParquetSizes(NamedTuple):
    row_bytes: float  # unpacked, in the row group where rows are largest
    buffers: int  # what a reader holds

    def batch_rows(self, most: int) -> int:
        return int(min(_BATCH_BYTES / self.row_bytes + 1, most))


def open_parquet(path: Path) -> Any:
    """By default Arrow reads whole row groups ahead, and keeps all that it has read."""
    from pyarrow import parquet

    return parquet.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER_BYTES)


def sizes_of(file: Any) -> ParquetSizes:
    """Of an open file, from its metadata and its first texts."""
    metadata = file.metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    stored = max((group.total_byte_size / max(group.num_rows, 1) for group in groups), default=0)
    largest = max((group.total_byte_size for group in groups), default=0)
    pages = min(3 * largest, max(metadata.num_columns * _PAGE_BYTES, 3 * _PAGE_ROWS * stored))
    buffers = pages + metadata.num_columns * _BUFFER_BYTES + 10 * metadata.serialized_size
    texts = _text_bytes(file) if _PAGE_ROWS * stored < _SAMPLED_BYTES and largest else 0
    return ParquetSizes(max(stored, 8 * metadata.num_columns + texts, 1), int(buffers))


def _text_bytes(file: Any) -> float:
    """For each of the first rows. The metadata counts a text that recurs only once."""
    names = [
        field.name for field in file.schema_arrow if str(field.type).endswith(("string", "binary"))
    ]
    batches = (
        file.iter_batches(_SAMPLED_ROWS, columns=[name], use_threads=False) for name in names
    )
    firsts = (batch for each in batches for batch in islice(each, 1))
    return sum(batch.nbytes / max(len(batch), 1) for batch in firsts)
