"""An Arrow column as numbers, as texts or as categories."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from hpcml.data.tabular.records import Coded
from hpcml.kernels.strings import Strings

MISSING_TEXTS = ["", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "?"]
# So that a category is the same in a text file and in a data frame that was read from it.
_RESPELLINGS = {
    f"^({'|'.join(map(re.escape, MISSING_TEXTS))})$": "",
    r"^(-?\d+)\.0$": r"\1",
    "^(True|TRUE)$": "true",
    "^(False|FALSE)$": "false",
}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_numeric(kind: pa.DataType) -> bool:
    """A time counts, as seconds."""
    tests = "integer", "floating", "decimal", "boolean", "temporal", "null"
    return any(getattr(pa.types, f"is_{test}")(kind) for test in tests)


def _values(array: pa.Array, dtype: Any, missing: float) -> np.ndarray:
    """From the buffers, since Arrow's own conversion imports pandas, which takes 0.3 s."""
    values = np.frombuffer(array.buffers()[1] or b"", dtype)[array.offset :][: len(array)]
    if not array.null_count:
        return values
    is_valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return np.where(is_valid[array.offset :][: len(array)], values, dtype(missing))


def _joined(column: pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def as_numbers(column: pa.ChunkedArray) -> np.ndarray:
    array, ticks = _joined(column), 1
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"))
    if pa.types.is_temporal(array.type):
        ticks = _TICKS_PER_SECOND[array.type.unit]
        array = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
    return _values(array.cast(pa.float64(), safe=False), np.float64, np.nan) / ticks


def as_categories(column: pa.ChunkedArray) -> Coded:
    return as_texts(column, _RESPELLINGS)


def as_texts(column: pa.ChunkedArray, respellings: dict[str, str]) -> Coded:
    array = _joined(column)
    try:
        array = (array.cast(pa.string()) if array.type == pa.null() else array).dictionary_encode()
        texts = compute.utf8_trim_whitespace(array.dictionary.cast(pa.large_string()))
    except pa.ArrowException:  # bytes, intervals and the like
        spelled = (v.hex() if isinstance(v, bytes) else v for v in column.to_pylist())
        return as_texts(
            pa.chunked_array([[v if v is None else str(v) for v in spelled]]), respellings
        )
    for pattern, spelling in respellings.items():
        texts = compute.replace_substring_regex(texts, pattern, spelling)
    _, starts, data = texts.buffers()
    starts = np.frombuffer(starts or bytes(8), np.int64)[: len(texts) + 1]
    levels = Strings(np.append(starts, starts[-1]), np.frombuffer(data or b"", np.uint8).copy())
    return Coded(_values(array.indices.cast(pa.int32()), np.int32, len(texts)), levels)
