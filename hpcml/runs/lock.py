"""A job's hold on a run's folder: one job at a time, and the same folder wherever it is moved."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hpcml.data.drafts import writing_for
from hpcml.data.output import RUN_LOCK, RUN_MANIFEST, check_outside_runs
from hpcml.errors import InputError
from hpcml.locks import try_lock
from hpcml.parallel.world import World


class LockedFolder:
    """`path` is the user's name for the folder, and `anchor` a name that follows it if it moves."""

    def __init__(self, path: Path, anchor: Path, token: str) -> None:
        self.path, self.anchor, self._token = path, anchor, token

    def location(self) -> Path:
        """Where the folder is now: the user's name for it, if that is still right."""
        with suppress(OSError):
            if self.path.samefile(self.anchor):
                return self.path
        return self.anchor.resolve()

    def is_ours(self) -> bool:
        """The lock file holds the job's token, so this works on file systems without locks too."""
        with suppress(OSError, UnicodeError):
            return (self.anchor / RUN_LOCK).read_text() == self._token
        return False

    def check(self) -> None:
        if not self.is_ours():
            raise InputError(
                f"{self.path} has been deleted, written over or taken by another job, "
                "so this job cannot save there."
            )


@contextmanager
def locked(path: Path, world: World) -> Iterator[LockedFolder]:
    """Collective. The lock ends with the process that has it, so a dead job blocks no other."""
    with ExitStack() as stack:

        def lock() -> str:
            with writing_for(path):
                return stack.enter_context(_lock(path))

        token = world.on_root(lock)
        with world.together():
            folder = LockedFolder(path, stack.enter_context(_anchor_of(path)), token)
        with writing_for(path, folder.anchor):
            yield folder


@contextmanager
def _lock(path: Path) -> Iterator[str]:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, but a run is a folder. Give another -o.")
    check_outside_runs(path)
    is_new, token = not path.exists(), uuid.uuid4().hex
    path.mkdir(parents=True, exist_ok=True)
    with (
        _anchor_of(path) as anchor,
        writing_for(path, anchor),
        open(os.open(anchor / RUN_LOCK, os.O_RDWR | os.O_CREAT, 0o666), "r+b", 0) as file,
    ):
        if try_lock(file) is False:
            raise InputError(f"Another job is training {path}. Wait for it, or give another -o.")
        file.write(token.encode())
        file.truncate()
        os.fsync(file.fileno())
        try:
            yield token
        finally:  # a job that was refused leaves nothing behind
            folder = LockedFolder(path, anchor, token)
            if folder.is_ours() and not (anchor / RUN_MANIFEST).exists():
                (anchor / RUN_LOCK).unlink()
                with suppress(OSError):
                    if is_new:
                        folder.location().rmdir()


@contextmanager
def _anchor_of(path: Path) -> Iterator[Path]:
    """Without /proc, a folder that moves is not followed, and its job stops with an error."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        anchor = Path(f"/proc/self/fd/{descriptor}")
        yield anchor if anchor.is_dir() else path.resolve()
    finally:
        os.close(descriptor)
