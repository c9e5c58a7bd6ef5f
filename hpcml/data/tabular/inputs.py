"""Finding out what table the user gave, and reading it a piece at a time."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from hpcml.data.files import TextFile, plain_name
from hpcml.data.paths import Stamp, agreed_paths, check_paths, files_within, share
from hpcml.data.tabular.arrays import ArraySource, Beside
from hpcml.data.tabular.records import Density, Layout, Records, Source
from hpcml.data.tabular.settings import FileSettings
from hpcml.errors import InputError
from hpcml.parallel.budget import Budget
from hpcml.parallel.ownership import shares_of
from hpcml.parallel.world import World

T = TypeVar("T")

_FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "hdf5"),
    **dict.fromkeys([".libsvm", ".svm", ".svmlight"], "libsvm"),
    ".npy": "npy",
    ".vw": "vw",
}
_FORMAT_BY_FIRST_LINE = {
    r"([01]\t)?(-?\d*\t){13}(\w*\t){25}\w*$": "criteo",
    r"\s*(\S+\s+)?(qid:\d+\s+)?\d+:[^\s:,]+(\s|$)": "libsvm",
    r"([-+\d. e]+ |([-+\d. e]+ )?'[^\s|]* ?|[-+\d.]+ \w+)?\|": "vw",
}
_PIECE_BYTES = range(2**18, 2**24)
_LEAST_WORKING = 2**24  # which is part of FIXED_BYTES
_THREAD_BYTES = 2**22  # that allocators keep for a thread; FIXED_BYTES has room for two
_NOTHING = Beside()
_HASH_BYTES = 2**20


class Piece(NamedTuple):
    source: int
    begin: int
    end: int


class Reading(NamedTuple):
    """How a rank reads its share of a table."""

    pieces: list[Piece]
    densities: list[Density]  # of the sources in the share
    threads: int
    row_bytes: int

    def working_bytes(self, piece_bytes: int = 0) -> float:
        """What it takes to read pieces of this size; by default, the smallest."""
        return _THREAD_BYTES * max(self.threads - 2, 0) + max(
            (
                each.buffers
                + max(each.grain, piece_bytes) * _cost(each, self.threads, self.row_bytes)
                for each in self.densities
            ),
            default=0,
        )


def _cost(density: Density, threads: int, row_bytes: int) -> float:
    """Memory for each byte in a piece. Threads work on a piece each, while another is in use."""
    return (threads + 0.5) * (density.bytes + density.rows * row_bytes) or 1


@dataclass
class TableInput:
    sources: Sequence[Source]
    files: Sequence[Path] = ()  # the same on all ranks; without any, each rank has its own data
    arrays: Sequence[Any] = ()  # which are then these
    form: str = ""  # and this says how their bytes are read: shapes, types, names and slices

    def __post_init__(self) -> None:
        self._stamps = [Stamp.of(file) for file in self.files]

    def own_pieces(self, budget: Budget, world: World, threads: int, row_bytes: int = 0) -> Reading:
        """Collective. This rank's share, in pieces that fit the budget's working space.

        The ranks' shares follow one another. `row_bytes` is what the caller makes of each row.
        """
        parts = list(share(self.sizes, *((world.rank, world.size) if self.files else (0, 1))))
        even = sum(end - begin for _, begin, end in parts) // (4 * threads) + 1
        usual = int(np.clip(even, _PIECE_BYTES.start, _PIECE_BYTES.stop))
        pieces, densities = [], []
        with world.together():
            for index, begin, end in parts:
                densities.append(density := self.sources[index].density())
                if len(parts) > 1:
                    self.sources[index].release()
                room = max(budget.working - density.buffers, _LEAST_WORKING)
                fitting = max(room / _cost(density, threads, row_bytes), density.grain)
                pieces += _cut([(index, begin, end)], min(usual, math.ceil(fitting)))
        return Reading(pieces, densities, threads, row_bytes)

    def all_pieces(self, size: int) -> list[Piece]:
        return _cut(share(self.sizes, 0, 1), size)

    @property
    def sizes(self) -> list[int]:
        return [source.size for source in self.sources]

    def read(
        self,
        pieces: Iterable[Piece],
        layout: Layout,
        then: Callable[[Records], T],
        world: World,
        threads: int,
    ) -> Iterator[T]:
        """Local. `then` of each piece's records, both done on the threads."""
        layouts: dict[int, Layout] = {}

        def tasks() -> Iterator[Callable[[], T]]:
            last = -1
            for index, begin, end in pieces:
                if last not in (-1, index):
                    self.sources[last].release()
                last = index
                with self._unchanged(index):
                    if index not in layouts:
                        layouts[index] = self.sources[index].adapted(layout)
                    parse = self.sources[index].read(begin, end, layouts[index])
                yield partial(task, index, parse)

        def task(index: int, parse: Callable[[], Records]) -> T:
            with self._unchanged(index):
                return then(parse())

        return world.ahead(tasks(), threads)

    @contextmanager
    def _unchanged(self, source: int) -> Iterator[None]:
        """A change of the source's file, or of its labels' file, outranks any error it causes."""
        try:
            yield
        finally:
            for stamp in (*self._stamps[source : source + 1], *self._stamps[len(self.sources) :]):
                stamp.check()

    def fingerprint(self, world: World, threads: int) -> str:
        """Collective. Of files, it is the same on any number of ranks."""
        blocks = [
            (index, path, start)
            for index, path in enumerate(self.files)
            for start in range(0, path.stat().st_size, _HASH_BYTES)
        ]
        own = [blocks[i] for i in shares_of(range(len(blocks)), world.size)[world.rank]]
        with world.together():
            tasks = [partial(_digest_blocks, own[thread::threads]) for thread in range(threads)]
            digests = world.compute(tasks, threads)
        for array in self.arrays:
            digests.append(
                xxhash.xxh3_64_intdigest(array, world.rank << 32 | len(digests) - threads)
            )
        return f"{sum(world.allgather(sum(digests))) % 2**64:016x}"


def _cut(parts: Iterable[tuple[int, int, int]], size: int) -> list[Piece]:
    return [
        Piece(index, start, min(start + size, end))
        for index, begin, end in parts
        for start in range(begin, end, size)
    ]


def _digest_blocks(blocks: list[tuple[int, Path, int]]) -> int:
    digest, buffer = 0, memoryview(bytearray(_HASH_BYTES))
    for index, path, start in blocks:
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            digest += xxhash.xxh3_64_intdigest(buffer[: file.readinto(buffer)], start + index)
    return digest


def are_paths(data: Any) -> bool:
    items = data if isinstance(data, list | tuple) and len(data) else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def find_table(
    data: Any, settings: FileSettings, world: World, beside: Beside = _NOTHING
) -> TableInput:
    """Collective. `data` is one or more paths, or this rank's own matrix or data frame."""
    own = (data if isinstance(data, list | tuple) else [data]) if are_paths(data) else []
    paths = agreed_paths(own, world)
    files = world.on_root(lambda: _files_of(paths, settings))
    with world.together():
        if not paths:
            return _from_memory(data, beside)
        if beside.labels is not None or beside.weights is not None:
            raise InputError("With files, name the columns by label= and weight=, and give no y.")
        sources = [_reader(name)(path, settings) for path, name in files]
        others = (getattr(settings, name, None) for name in ("label", "weight"))
        vectors = [Path(name) for name in others if name and files[0][1] == "npy"]
        return TableInput(sources, [path for path, _ in files] + list(filter(Path.exists, vectors)))


def _from_memory(data: Any, beside: Beside) -> TableInput:
    vectors = [np.asarray(vector) for vector in beside if vector is not None]
    buffers = [np.ascontiguousarray(v.astype(str) if v.dtype == object else v) for v in vectors]
    if not (isinstance(data, np.ndarray) or hasattr(data, "indptr")):
        from hpcml.data.tabular.columnar import from_frame

        frame = from_frame(data, beside)
        return TableInput(
            [frame], arrays=[*buffers, *frame.buffers()], form=f"{_form_of(buffers)} {frame.form()}"
        )
    parts = [data] if isinstance(data, np.ndarray) else [data.indptr, data.indices, data.data]
    source = ArraySource("X", sum(part.nbytes for part in parts) + 1, data, beside)
    return TableInput(
        [source], arrays=[*buffers, *parts], form=f"{_form_of([*buffers, *parts])} {data.shape}"
    )


def _form_of(arrays: list[np.ndarray]) -> str:
    return str([(array.dtype.str, array.shape) for array in arrays])


def _files_of(paths: list[Path], settings: FileSettings) -> list[tuple[Path, str]]:
    """Each with its format. A folder stands for its files, but for markers such as _SUCCESS."""
    check_paths(paths)
    files = []
    for path in paths:
        within = [f for f in files_within(path) if f.stat().st_size] if path.is_dir() else [path]
        if not within or not within[0].stat().st_size:
            raise InputError(f"{path} is empty.")
        files += within
    return [(file, _format_of(file, settings)) for file in files]


def _format_of(path: Path, settings: FileSettings) -> str:
    if settings.format != "auto":
        return settings.format
    if name := _FORMAT_BY_SUFFIX.get(plain_name(path).suffix):
        return name
    lines = next(TextFile(path, settings.encoding).lines(), [])
    first = next(
        (line for line in lines if " " in line.strip() or "\t" in line if line[0] != "#"), ""
    )
    return next(
        (name for form, name in _FORMAT_BY_FIRST_LINE.items() if re.match(form, first[:2000])),
        "csv",
    )


def _reader(name: str) -> Callable[[Path, FileSettings], Source]:
    """Arrow takes a while to import, so only the module that is needed is."""
    module, reader = {
        "csv": ("delimited", "Delimited"),
        "tsv": ("delimited", "Delimited"),
        "criteo": ("delimited", "Criteo"),
        "parquet": ("columnar", "Parquet"),
        "hdf5": ("stored", "open_hdf5"),
        "npy": ("stored", "open_npy"),
        "libsvm": ("sparse_text", "Libsvm"),
        "vw": ("sparse_text", "VowpalWabbit"),
    }[name]
    return getattr(import_module(f"{__package__}.{module}"), reader)
