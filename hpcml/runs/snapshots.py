"""A snapshot is a folder with an HDF5 file from each rank, and a manifest with their checksums.

It gets its name only when it is whole, so one that lacks anything has been damaged since. Each of
its files names the run that it belongs to.
"""

import io
import os
import re
import resource
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcml.data.drafts import sync
from hpcml.data.hdf5 import checksum_of, writing_hdf5
from hpcml.kernels.ragged import starts_of
from hpcml.parallel.world import World
from hpcml.runs.manifest import FORMAT, VERSION, Damaged, checksum_of_fields, read_manifest
from hpcml.runs.mapping import lasting_map

MANIFEST = "manifest.json"
UNNAMED_RUN = "version 1"  # the owner of a damaged snapshot from before runs had ids
_FOLDER = re.compile(r"snapshot-\d{6,}(-id-[0-9a-f]{8})?")
_OWN_FILE = re.compile(r"manifest\.json|rank-\d+\.h5")
_COPIED_BYTES = 2**25  # a snapshot's arrays up to this size are read, and not mapped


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
    """One snapshot, for reading. All its calls are local."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, read_manifest(folder / MANIFEST)
        self.step: int = self.manifest["step"]
        self.ranks = len(self.manifest["files"])
        self._held: dict[int, io.FileIO] = {}

    @property
    def owner(self) -> str:
        """Its run's id. Format version 1 has none, so such a snapshot is known by its checksum."""
        return self.manifest.get("run") or f"{checksum_of_fields(self.manifest):08x}"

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
        """One rank's arrays, read-only. If the snapshot is held, they outlive its deletion.

        Large ones are mapped into memory. The others are copied, so that they even stand their
        file being written over.
        """
        with self._open(rank) as (raw, file):
            arrays = [file[name] for name in names]
            if sum(array.nbytes for array in arrays) * self.ranks <= _COPIED_BYTES:
                copies = [array[()] for array in arrays]
                for copy in copies:
                    copy.setflags(write=False)
                return copies
            path = _file_of(self.folder, rank)
            whole = np.asarray(lasting_map(raw, path) if self._held else np.memmap(raw, mode="r"))
            return [np.ndarray(a.shape, a.dtype, whole, a.id.get_offset() or 0) for a in arrays]

    def check(self, ranks: Iterable[int], skipped: Iterable[str]) -> None:
        for rank in ranks:
            with self._open(rank) as (_, file):
                if file.attrs.get("run") != self.manifest.get("run"):
                    raise ValueError("it is from another run")
                for name in self.manifest["files"][rank].keys() - skipped:
                    array = file[name]
                    if _summary(array, checksum_of(array)) != self.manifest["files"][rank][name]:
                        raise ValueError(f"the checksum of {name!r} is wrong")

    def hold(self) -> None:
        """Keep the files open, so that they can be read after a job has replaced the snapshot."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 3 * self.ranks + 256), hard))
        for rank in range(self.ranks):
            with self._open(rank) as (raw, _):
                self._held[rank] = io.FileIO(os.dup(raw.fileno()))

    def close(self) -> None:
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


def snapshot_folders(parent: Path) -> list[Path]:
    """The folders that are named as snapshots are, whoever made them. The newest comes first."""
    folders = (path for path in parent.glob("snapshot-*") if _FOLDER.fullmatch(path.name))
    return sorted(filter(Path.is_dir, folders), key=lambda path: (-step_of(path), path.name))


def step_of(folder: Path) -> int:
    return int(folder.name.split("-")[1])


def owner_of(folder: Path) -> str | None:
    """The id of the run whose snapshot it is, even if damaged. None if nothing shows that."""
    with suppress(Damaged, OSError, KeyError):
        return Snapshot(folder).owner
    for path in folder.glob("rank-*.h5"):
        with suppress(OSError), h5py.File(path, locking=False) as file:
            if file.attrs.get("format") == FORMAT:
                return file.attrs.get("run", UNNAMED_RUN)
    return None


def write_rank_file(
    folder: Path, rank: int, run: str, arrays: Mapping[str, Stream]
) -> dict[str, Any]:
    """Returns each array's size and checksum, for the manifest."""
    summaries, path = {}, _file_of(folder, rank)
    with writing_hdf5(path) as file:
        file.attrs.update(format=FORMAT, version=VERSION, run=run)
        for name, stream in arrays.items():
            array, end, checksum = file.create_dataset(name, stream.shape, stream.dtype), 0, 0
            for part in filter(len, stream.parts):
                array[end : end + len(part)] = part
                end, checksum = end + len(part), zlib.crc32(part.data, checksum)
            if end != len(array):
                raise RuntimeError(f"{name} has {end} rows in place of {len(array)}")
            summaries[name] = _summary(array, checksum)
    sync(path)
    return summaries


def delete_snapshot(folder: Path, trash: Path) -> None:
    """Its own files go, and whatever else a user has put there stays.

    It is first moved into `trash` if it can be, so that it is never seen half deleted. Of a
    link only the link goes, and a snapshot that has been made read-only stays.
    """
    if folder.is_symlink():
        folder.unlink()
        return
    if not os.access(folder, os.W_OK):
        return
    own = [path.name for path in folder.iterdir() if _OWN_FILE.fullmatch(path.name)]
    if len(own) == len(os.listdir(folder)):
        folder = folder.rename(trash / f"old-{folder.name}")
    for name in own:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
