"""The paths that a user gives as input, and each rank's share of their bytes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hpcml.errors import InputError, log
from hpcml.parallel.world import World


def agreed_paths(own: Iterable[Any], world: World) -> list[Path]:
    """Collective. Empty if no rank has any."""
    paths = world.allgather([Path(path) for path in own])
    if any(each != paths[0] for each in paths):
        raise InputError("Give all ranks the same paths. They divide the files themselves.")
    return paths[0]


def check_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        path.stat()  # names a missing one
        if not (path.is_file() or path.is_dir()):
            raise InputError(
                f"{path} is a pipe or a device, which ranks cannot share. Save it first."
            )


def files_within(folder: Path) -> list[Path]:
    """In order of their paths, through links too. Hidden files and folders are left out."""

    def refuse(error: OSError) -> None:
        raise error

    files, hidden, seen = [], 0, set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            raise InputError(f"{parent} is a link to a folder that is already part of {folder}.")
        seen.add(real)
        hidden += sum(name.startswith(".") for name in folders + names)
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    if hidden:
        log.info(f"Left out {hidden:,} hidden files and folders in {folder}.")
    for file in files:
        if not file.is_file():
            raise InputError(
                f"{file} is a broken link, a pipe or a device. Move it out of {folder}."
            )
    return sorted(files)


class Stamp(NamedTuple):
    """A file as it was when a job first saw it."""

    path: Path
    state: tuple[int, int, int]

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(path, (status.st_ino, status.st_size, status.st_mtime_ns))

    def check(self) -> None:
        """Call it after reading, since a mix of two versions is neither."""
        if not self.path.exists() or Stamp.of(self.path) != self:
            raise InputError(
                f"{self.path} has changed while it was read. Give the command again, once nothing "
                "writes to it."
            )


def share(sizes: Sequence[int], index: int, shares: int) -> Iterator[tuple[int, int, int]]:
    """One of equal shares of things laid end to end: each one's index, and a range of its size."""
    total = sum(sizes)
    begin, end = total * index // shares, total * (index + 1) // shares
    for thing, size in enumerate(sizes):
        if max(begin, 0) < min(end, size):
            yield thing, max(begin, 0), min(end, size)
        begin, end = begin - size, end - size
