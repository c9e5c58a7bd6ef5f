"""Finding out what the user gave, and which part of it each rank reads."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcml.data.batch import Source
from hpcml.data.corpus import CorpusShape
from hpcml.data.paths import Stamp, agreed_paths, check_paths, files_within, share
from hpcml.data.readers import format_of, open_file
from hpcml.data.readers.bags import Bags
from hpcml.data.readers.memory import Counts, Documents
from hpcml.data.readers.text import Folder
from hpcml.data.settings import CorpusSettings
from hpcml.data.vocabulary import read_words
from hpcml.errors import InputError
from hpcml.kernels.strings import Strings
from hpcml.parallel.world import World


@dataclass
class Input:
    """A corpus file, or the sources from which to build one."""

    settings: CorpusSettings
    corpus: Path | None = None
    sources: Sequence[Source] = ()
    words: Strings | None = None  # the vocabulary, where the input settles it
    are_counts: bool = False  # so its words are kept as they are
    shared: bool = True  # whether all ranks have the same sources, or each its own
    stamp: str | None = None  # the same as long as the files and settings are
    files: Sequence[Stamp] = ()  # all that are read, such as a vocabulary beside the counts
    # The budget that the rest of the job takes, so that a refusal of the build can cover it.
    need_after: Callable[[CorpusShape], int] | None = None

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check()

    def parts(self, world: World) -> Iterator[tuple[int, int, int]]:
        """This rank's sources by index, each with the range of its size that the rank reads."""
        rank, ranks = (world.rank, world.size) if self.shared else (0, 1)
        return share([source.size for source in self.sources], rank, ranks)


def find_input(data: Any, settings: CorpusSettings, world: World, columns: Any = None) -> Input:
    """Collective. `data` is one or more paths, or this rank's own documents.

    `columns()` names the columns of a matrix, if the vocabulary setting does not.
    """
    settings = replace(settings, pretokenized=settings.pretokenized or bool(settings.separator))
    with world.together():
        data = _as_list_or_matrix(data)
    if paths := agreed_paths(data if _are_paths(data) else [], world):
        return world.on_root(lambda: _from_paths(paths, settings))
    with world.together():
        given = _from_memory(data, settings, columns)
    # A rank with no documents cannot tell what kind they are, and follows the others.
    kinds = [kind for kind in world.allgather(_kind_of(given)) if kind]
    if len(set(kinds)) > 1:
        raise InputError("The ranks must all give the same kind of X, with the same columns.")
    if kinds and kinds[0][0] is not None and not given.are_counts:
        raise InputError("A rank with no documents must give a matrix with no rows.")
    return replace(given, settings=replace(settings, pretokenized=kinds[0][1])) if kinds else given


def _kind_of(given: Input) -> tuple[int | None, bool] | None:
    """A matrix's columns, and whether the documents come as tokens."""
    columns = given.words.size() if given.words and given.are_counts else None
    return (
        (columns, given.settings.pretokenized)
        if given.sources[0].size or given.are_counts
        else None
    )


def _from_memory(data: Any, settings: CorpusSettings, columns: Any) -> Input:
    if isinstance(data, list):
        documents = Documents(data)
        settings = replace(settings, pretokenized=settings.pretokenized or not documents.are_texts)
        words = read_words(settings) if settings.vocabulary else None
        return Input(settings, sources=[documents], words=words, shared=False)
    if settings.vocabulary:
        counts = Counts(data, read_words(replace(settings, pretokenized=True)))
    else:
        counts = Counts(data, columns and columns())
    return Input(settings, sources=[counts], words=counts.words, are_counts=True, shared=False)


def _as_list_or_matrix(data: Any) -> Any:
    if isinstance(data, str | os.PathLike):
        return [Path(data)]
    if hasattr(data, "tocsr"):
        return data
    if getattr(data, "ndim", 1) != 1:
        matrix = np.asarray(data)
        if matrix.dtype.kind in "biuf":
            return matrix
        if matrix.shape[1:] != (1,):
            raise InputError("X is a table. Give the one column that holds the text.")
        return list(matrix[:, 0])
    try:
        return list(data)
    except TypeError:
        raise InputError(
            f"X must be paths, texts, token lists or counts, not {data!r:.60}."
        ) from None


def _are_paths(data: Any) -> bool:
    """Strings in a list are texts, unless each is plainly the name of a file."""

    def is_path(item: Any) -> bool:
        if not isinstance(item, str):
            return isinstance(item, os.PathLike)
        has_place = bool(re.search(r"\w[./]|[./]\w", item)) and os.path.exists(item)
        return has_place or bool(re.fullmatch(r"[^\s:]+\.(txt|gz|[ct]sv|jsonl|parquet|h5)", item))

    return isinstance(data, list) and bool(data) and all(map(is_path, data))


def _from_paths(paths: list[Path], settings: CorpusSettings) -> Input:
    check_paths(paths)
    corpora = [path for path in paths if path.is_file() and h5py.is_hdf5(path)]
    if corpora and len(paths) > 1:
        raise InputError(f"{corpora[0]} is a corpus file, which must be the only input.")
    if corpora:
        return Input(settings, corpus=corpora[0])
    sources: list[Source] = []
    files = [Path(name) for name in (settings.stopwords, settings.vocabulary) if name]
    for path in paths:
        within = files_within(path) if path.is_dir() else [path]
        if path.is_dir() and settings.format == "auto":
            _refuse_tables(path, within)
            sources.append(
                Folder(path, within, settings.encoding, f"{path}/" if len(paths) > 1 else "")
            )
        else:
            sources += [open_file(file, settings) for file in within]
        files += within
    bags = [source for source in sources if isinstance(source, Bags)]
    if 0 < len(bags) < len(sources):
        raise InputError(f"{bags[0].name} holds counts, and other inputs text. Give one kind.")
    files += [bag.vocabulary for bag in bags if bag.vocabulary]
    stamp, seen = _stamp(files, settings), [Stamp.of(file) for file in files if file.is_file()]
    if bags:
        return Input(settings, sources=sources, are_counts=True, stamp=stamp, files=seen)
    words = read_words(settings) if settings.vocabulary else None
    return Input(settings, sources=sources, words=words, stamp=stamp, files=seen)


def _refuse_tables(folder: Path, files: list[Path]) -> None:
    for file in files:
        if (name := format_of(file)) in ("csv", "tsv", "jsonl", "parquet"):
            raise InputError(
                f"{folder} would be read as a document a file, but {file} is a table. "
                f"Give --format {name} if all its files are, or else move that one out."
            )


def _stamp(files: list[Path], settings: CorpusSettings) -> str:
    digest = hashlib.sha256(repr(vars(settings)).encode())
    for file in filter(Path.exists, files):
        status = file.stat()
        digest.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()
