"""One source for each kind of input. docs/formats.md describes the files."""

from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from hpcml.data.batch import Source
from hpcml.data.files import TextFile, plain_name
from hpcml.data.readers import bags, delimited, records, text
from hpcml.data.settings import CorpusSettings

_Reader = Callable[[TextFile, CorpusSettings], Source]

# Each format's reader, and the file names that are taken for it.
_FORMATS: dict[str, tuple[_Reader, tuple[str, ...]]] = {
    "csv": (delimited.Delimited, ("*.csv",)),
    "tsv": (delimited.Delimited, ("*.tsv", "*.tab")),
    "jsonl": (records.JsonLines, ("*.jsonl", "*.ndjson", "*.json")),
    "parquet": (records.Parquet, ("*.parquet", "*.pq")),
    "matrix-market": (bags.MatrixMarket, ("*.mtx", "*.mm")),
    "uci": (bags.Uci, ("docword.*", "*.uci")),
    "lda-c": (bags.LdaC, ("*.ldac", "*.lda-c", "*.dat")),
    "lightlda": (bags.LightLda, ("*.libsvm",)),
    "mallet": (text.MalletLines, ()),
    "lines": (text.Lines, ()),
}


def format_of(path: Path) -> str:
    """By the file's name."""
    name = str(plain_name(path))
    matching = (key for key, (_, names) in _FORMATS.items() if any(fnmatch(name, n) for n in names))
    return next(matching, "lines")


def open_file(path: Path, settings: CorpusSettings) -> Source:
    reader, _ = _FORMATS[format_of(path) if settings.format == "auto" else settings.format]
    return reader(TextFile(path, settings.encoding), settings)
