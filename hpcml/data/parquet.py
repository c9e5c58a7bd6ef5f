"""Opening a Parquet file so that it streams."""

from pathlib import Path
from typing import Any, NamedTuple

_BUFFER_BYTES = 2**16  # for each column
_PAGE_BYTES = 3 * 2**20  # a column's page, packed and unpacked, and its dictionary
_PAGE_ROWS = 1024  # writers put so many in a page, however long they are
_BATCH_BYTES = 2**22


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
    """From the metadata of an open file."""
    metadata = file.metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    stored = max((group.total_byte_size / max(group.num_rows, 1) for group in groups), default=0)
    largest = max((group.total_byte_size for group in groups), default=0)
    pages = min(3 * largest, max(metadata.num_columns * _PAGE_BYTES, 3 * _PAGE_ROWS * stored))
    buffers = pages + metadata.num_columns * _BUFFER_BYTES + 10 * metadata.serialized_size
    return ParquetSizes(max(stored, 8 * metadata.num_columns, 1), int(buffers))
