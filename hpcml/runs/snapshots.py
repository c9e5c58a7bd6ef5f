"""A snapshot is a folder with an HDF5 file from each rank, and a manifest with their checksums.

It gets its name only when it is whole, so one that lacks anything has been damaged since.
"""

import io
import os
import re
import resource
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcml.data.hdf5 import checksum_of, writing_hdf5
from hpcml.data.output import draft_for, publish
from hpcml.errors import InputError
from hpcml.kernels.ragged import starts_of
from hpcml.parallel.world import World
from hpcml.runs.manifest import FORMAT, VERSION, Damaged, read_manifest, write_manifest

_MANIFEST = "manifest.json"


class Stream(NamedTuple):
    """An array that is written a part at a time, so that it need not fit in memory."""

    shape: tuple[int, ...]
    dtype: Any
    parts: Iterable[np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> "Stream":
        return cls(array.shape, array.dtype, [array])


def replicated(arrays: Mapping[str, np.ndarray], world: World) -> dict[str, Stream]:
    """Arrays that are the same on all ranks, and that the root alone saves."""
    rows = slice(None if world.is_root else 0)
    return {name: Stream.of(np.ascontiguousarray(array)[rows]) for name, array in arrays.items()}


class Snapshot:
    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, read_manifest(folder / _MANIFEST)
        self.step: int = self.manifest["step"]
        self.ranks = len(self.manifest["files"])
        self._held: dict[int, io.FileIO] = {}

    def read(self, name: str, begin: int = 0, end: int | None = None) -> np.ndarray:
        """A range of the array that the ranks' parts make when laid end to end."""
        starts = starts_of([file[name]["rows"] for file in self.manifest["files"]])
        end = int(starts[-1]) if end is None else end
        parts = []
        for rank in np.flatnonzero((starts[:-1] < end) & (starts[1:] > begin)).tolist() or [0]:
            with self._open(rank) as (_, file):
                parts.append(file[name][max(begin - starts[rank], 0) : end - starts[rank]])
        return np.concatenate(parts)

    def rows(self, name: str) -> int:
        return sum(file[name]["rows"] for file in self.manifest["files"])

    def mapped(self, rank: int, names: Iterable[str]) -> list[np.ndarray]:
        """One rank's arrays, mapped into memory. They outlive the snapshot's deletion."""
        with self._open(rank) as (raw, file):
            whole = np.asarray(np.memmap(raw, np.uint8, "r"))
            arrays = [file[name] for name in names]
            return [np.ndarray(a.shape, a.dtype, whole, a.id.get_offset() or 0) for a in arrays]

    def check(self, ranks: Iterable[int], skipped: Iterable[str]) -> None:
        for rank in ranks:
            with self._open(rank) as (_, file):
                for name in self.manifest["files"][rank].keys() - skipped:
                    array = file[name]
                    if _summary(array, checksum_of(array)) != self.manifest["files"][rank][name]:
                        raise ValueError(f"the checksum of {name!r} is wrong")

    def hold(self) -> None:
        """Keep the files open, so that they can be read after a job has replaced the snapshot."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * self.ranks + 256), hard))
        for rank in range(self.ranks):
            with self._open(rank) as (raw, _):
                self._held[rank] = io.FileIO(os.dup(raw.fileno()))

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].close()

    @contextmanager
    def _open(self, rank: int) -> Iterator[tuple[io.FileIO, h5py.File]]:
        path, held = _file_of(self.folder, rank), self._held.get(rank)
        try:
            with nullcontext(held) if held else io.FileIO(path) as raw, h5py.File(raw) as file:
                yield raw, file
        except (OSError, KeyError, ValueError, RuntimeError, TypeError) as error:
            raise Damaged(path, error if path.exists() else "its manifest lists it") from error


def _file_of(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.h5"


def _summary(array: h5py.Dataset, checksum: int) -> dict[str, Any]:
    return {"rows": len(array), "dtype": array.dtype.str, "crc32": checksum}


def snapshot_folders(run: Path) -> list[Path]:
    """The newest first."""
    folders = [path for path in run.glob("snapshot-*") if re.fullmatch(r"snapshot-\d+", path.name)]
    return sorted(folders, key=lambda path: -int(path.name.partition("-")[2]))


def latest_snapshot(
    run: Path, world: World, skipped: Iterable[str] = (), hold: bool = False
) -> Snapshot | None:
    """Collective. The newest one that is whole; the ranks divide the checking.

    The arrays named in `skipped` are not checked, and must not be read.
    """
    problems: list[str] = []
    while True:
        folders = world.on_root(lambda: snapshot_folders(run))
        for folder in folders:
            try:
                with world.together():
                    snapshot = Snapshot(folder)
                    if hold:
                        snapshot.hold()
                    snapshot.check(range(world.rank, snapshot.ranks, world.size), skipped)
            except InputError as error:
                problems.append(str(error))
                continue
            if problems:
                world.note(f"{'; '.join(problems)}. Going back to {folder}.")
            return snapshot
        if (
            world.on_root(lambda: snapshot_folders(run)) == folders
        ):  # or else a job that is training replaced them
            break
        problems.clear()
    if problems:
        with world.together():
            raise InputError(f"{run} has no whole snapshot: {'; '.join(problems)}.")
    return None


def write_arrays(run: Path, arrays: Mapping[str, Stream], world: World) -> tuple[Path, list[Any]]:
    """Collective. A draft of a snapshot, and on the root the ranks' checksums."""
    draft = world.on_root(lambda: _new_draft(run))
    with world.together():
        summaries = _write_file(_file_of(draft, world.rank), arrays)
    return draft, world.gather(summaries)


def _new_draft(run: Path) -> Path:
    draft = draft_for(run / "snapshot")
    draft.mkdir()
    return draft


def _write_file(path: Path, arrays: Mapping[str, Stream]) -> dict[str, Any]:
    summaries, draft = {}, draft_for(path)
    with writing_hdf5(draft) as file:
        file.attrs.update(format=FORMAT, version=VERSION)
        for name, stream in arrays.items():
            array, end, checksum = file.create_dataset(name, stream.shape, stream.dtype), 0, 0
            for part in filter(len, stream.parts):
                array[end : end + len(part)] = part
                end, checksum = end + len(part), zlib.crc32(part.data, checksum)
            if end != len(array):
                raise RuntimeError(f"{name} has {end} rows in place of {len(array)}")
            summaries[name] = _summary(array, checksum)
    publish(draft, path)
    return summaries


def finish_snapshot(draft: Path, manifest: dict[str, Any], previous: int | None) -> None:
    """On the root. Of the other snapshots, only the one of step `previous` is kept."""
    folder = draft.with_name(f"snapshot-{manifest['step']:06}")
    write_manifest(draft / _MANIFEST, manifest)
    delete_snapshot(folder)  # a damaged one, if the run went back
    publish(draft, folder)
    for other in snapshot_folders(folder.parent):
        if int(other.name.partition("-")[2]) not in (manifest["step"], previous):
            delete_snapshot(other)


def delete_snapshot(folder: Path) -> None:
    """Renamed first, so that a half-deleted one is never taken for a damaged one."""
    if folder.exists():
        shutil.rmtree(folder.rename(draft_for(folder)), ignore_errors=True)
