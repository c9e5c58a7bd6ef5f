"""Writing a command's output, so that it is whole or absent and replaces nothing that is needed."""

import gzip
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, cast

from hpcml import signals
from hpcml.data.drafts import draft_folder, publish, writing_for
from hpcml.errors import InputError
from hpcml.parallel.world import World

Write = Callable[[IO[bytes]], object]

RUN_MANIFEST, RUN_LOCK = "hpcml-run.json", ".hpcml.lock"
_RUN_FILES = re.compile(
    r"hpcml-run\.json|hpcml-corpus\.h5|\.hpcml\.lock"
    r"|snapshot-\d{6,}(-id-\w+)?(/manifest\.json|/rank-\d+\.h5)?"
)
_tidied: set[Path] = set()  # the system's temporary folder can be large, so it is listed once


def check_apart(output: Path, inputs: Iterable[Path]) -> None:
    """Output must neither replace an input, nor become part of one, nor be a run's own file."""
    check_outside_runs(output)
    for path in filter(Path.exists, inputs):
        if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{output} would be read as part of {path}. Give another -o.")
        if output.exists() and output.samefile(path):
            raise InputError(f"{output} is an input, and would be overwritten. Give another -o.")


def check_outside_runs(output: Path) -> None:
    """Output must not take the name of any run's own file."""
    for name in (output.resolve(), output.parent.resolve() / output.name):  # it may be a link
        for folder in name.parents:
            is_run = any((folder / each).exists() for each in (RUN_MANIFEST, RUN_LOCK))
            is_table = name.parent.parent == folder and (name.parent / "rank-0.h5").exists()
            if _RUN_FILES.fullmatch(name.relative_to(folder).as_posix()) and (is_run or is_table):
                raise InputError(
                    f"{output} belongs to the run {folder}, and would be overwritten. "
                    "Give another -o."
                )


def check_output(path: Path) -> None:
    """Refuse a name that cannot or must not be written, and make its folder."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Give the name of a file to write.")
    check_outside_runs(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"{path} cannot be written: its folder is read-only.")


@contextmanager
def replacing(path: Path, world: World) -> Iterator[Path]:
    """Collective. A name to write to, which becomes `path` if all goes well."""
    with writing_for(path), ExitStack() as stack:

        def begin() -> tuple[Path, Path]:
            check_output(path)
            real = path.resolve()
            return stack.enter_context(draft_folder(real.parent)) / "draft", real

        draft, real = world.on_root(begin)
        yield draft
        world.barrier()
        world.on_root(lambda: publish(draft, real))


@contextmanager
def shared_folder(world: World, near: Path | None = None) -> Iterator[Path]:
    """Collective. An empty temporary folder that all ranks see.

    It is beside `near`, a file that is to be written. Without that it is the system's, or on
    several hosts in the current one.
    """
    usual = Path.cwd() if world.has_several_hosts else Path(gettempdir())
    parent = near.resolve().parent if near else usual
    with writing_for(near or f"a temporary file in {parent}"), ExitStack() as stack:

        def make() -> Path:
            if near:
                check_output(near)
            is_tidy = not near and parent in _tidied
            folder = stack.enter_context(draft_folder(parent, tidy=not is_tidy)) / "files"
            _tidied.add(parent)
            folder.mkdir()
            return folder

        yield world.on_root(make)
        world.barrier()


def write_in_rank_order(path: Path | None, world: World, write: Write) -> None:
    """Collective. All ranks write at once, and their parts are joined in `path` or on stdout.

    A name that ends in .gz is gzipped.
    """
    if path is not None:
        write_together({path: write}, world)
        return
    with shared_folder(world) as folder:
        _write_parts(folder / "output", False, write, world)
        if world.is_root:
            with open(folder / "output", "rb") as file, writing_for("standard output"):
                shutil.copyfileobj(file, sys.stdout.buffer)


def write_together(files: Mapping[Path, Write], world: World) -> None:
    """Collective. As `write_in_rank_order` for each, but none appears until all are written."""
    with ExitStack() as held, ExitStack() as stack:
        for path, write in files.items():
            draft = stack.enter_context(replacing(path, world))
            _write_parts(draft, path.suffix.lower() == ".gz", write, world)
        held.enter_context(signals.deferred())  # while they get their names


def _write_parts(path: Path, zipped: bool, write: Write, world: World) -> None:
    with ExitStack() as stack:
        with world.together():
            opening: Any = (
                partial(open, path) if world.is_root else partial(TemporaryFile, dir=path.parent)
            )
            part = stack.enter_context(opening("w+b"))
            if zipped:
                with gzip.GzipFile("", "wb", 1, part, mtime=0) as file:
                    write(cast(IO[bytes], file))
            else:
                write(part)
            part.flush()
            if world.is_root:
                part.close()  # NFS shows a file to other hosts once it is closed

        def append() -> None:
            if not world.is_root:
                with open(path, "r+b") as file:
                    file.seek(0, os.SEEK_END)
                    part.seek(0)
                    shutil.copyfileobj(part, file)

        world.in_turn(append)
