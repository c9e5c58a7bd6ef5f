"""Writing files so that they appear whole or not at all."""

import gzip
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from hpcml.errors import InputError
from hpcml.parallel.world import World

DRAFT_PREFIX = ".hpcml-"


def draft_for(path: Path) -> Path:
    return path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex[:12]}")


def publish(draft: Path, path: Path) -> None:
    """Rename, so that even after a power cut `path` is the old file or all of the new one."""
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_output(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: its folder is read-only.")


@contextmanager
def replacing(path: Path, world: World) -> Iterator[Path]:
    """Collective. A name to write to, which becomes `path` if all goes well."""

    def begin() -> Path:
        check_output(path)
        return draft_for(path.resolve())

    draft = world.on_root(begin)
    try:
        yield draft
        world.barrier()
        world.on_root(lambda: publish(draft, path.resolve()))
    finally:
        if world.is_root:
            draft.unlink(missing_ok=True)


@contextmanager
def shared_folder(world: World, near: Path | None = None) -> Iterator[Path]:
    """Collective. A temporary folder that all ranks see.

    It is beside `near`. Without that it is the system's, or on several hosts in the current one.
    """
    several_hosts = len(set(world.hosts)) > 1
    parent = near.resolve().parent if near else Path.cwd() if several_hosts else None
    folder = Path(world.on_root(lambda: tempfile.mkdtemp(prefix=DRAFT_PREFIX, dir=parent)))
    try:
        yield folder
        world.barrier()
    finally:
        if world.is_root:
            shutil.rmtree(folder, ignore_errors=True)


def write_in_rank_order(
    path: Path | None, world: World, write: Callable[[IO[bytes]], object]
) -> None:
    """Collective. All ranks write at once, and their parts are joined in `path` or on stdout.

    A name that ends in .gz is gzipped.
    """
    if path is None:
        with shared_folder(world) as folder:
            write_in_rank_order(folder / "output", world, write)
            if world.is_root:
                with open(folder / "output", "rb") as file:
                    shutil.copyfileobj(file, sys.stdout.buffer)
        return
    with replacing(path, world) as draft:
        with world.together():
            part = open(draft, "wb") if world.is_root else tempfile.TemporaryFile(dir=draft.parent)  # noqa: SIM115
            if path.suffix.lower() == ".gz":
                with gzip.GzipFile("", "wb", 1, part, mtime=0) as zipped:
                    write(cast(IO[bytes], zipped))
            else:
                write(part)
            part.flush()

        def append() -> None:
            with part, open(draft, "ab") as file:
                if not world.is_root:
                    part.seek(0)
                    shutil.copyfileobj(part, file)

        world.in_turn(append)
