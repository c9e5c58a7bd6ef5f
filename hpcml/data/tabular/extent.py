"""The size of a rank's rows, from which a job's need of memory follows."""

from dataclasses import dataclass

from hpcml.data.tabular.encoding import Encoding
from hpcml.data.tabular.records import Records


@dataclass
class Extent:
    """It counts all rows that were read, whether or not they could be kept."""

    rows: int = 0
    bytes: int = 0  # as records
    value_bytes: int = 0  # of the numeric features
    sparse_cells: int = 0

    def add(self, records: Records, unread_columns: int = 0) -> None:
        """The records may lack some of the numeric columns."""
        unread = 8 * unread_columns * records.numbers.rows
        self.rows += records.numbers.rows
        self.bytes += records.nbytes + unread
        self.value_bytes += records.numbers.values.nbytes + unread
        self.sparse_cells += len(records.numbers.columns)

    def encoded_cells(self, encoding: Encoding) -> int:
        """In the sparse matrix that the encoding makes; none if that is dense."""
        layout = encoding.layout
        if not layout.categorical:
            return self.sparse_cells
        return self.rows * (layout.width + len(layout.categorical) + len(encoding.crosses))

    def encoded_bytes(self, encoding: Encoding) -> int:
        """The most that the rows take as records, as examples, or on the way between."""
        if not encoding.layout.categorical:
            return self.bytes
        value_bytes = self.value_bytes / max(self.rows * encoding.layout.width, 1)
        return max(
            self.bytes, int(24 * self.rows + (4 + value_bytes) * self.encoded_cells(encoding))
        )
