"""Drafts: files that get their names only when they are whole.

A draft lies in a hidden folder, which its process keeps locked. One that is not locked was left
by a killed job, and goes when the next draft is made beside it.
"""

import errno
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcml.errors import InputError
from hpcml.locks import try_lock

_FOLDER = re.compile(r"\.hpcml-[0-9a-f]{12}")
_LOCK = "lock"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def draft_folder(parent: Path, tidy: bool = True) -> Iterator[Path]:
    """A new private folder in `parent`, which is deleted afterwards with all that is in it."""
    if tidy:
        delete_abandoned_drafts(parent)
    while True:
        folder = parent / f".hpcml-{uuid.uuid4().hex[:12]}"
        folder.mkdir(0o700)
        try:
            lock = open(folder / _LOCK, "a")  # noqa: SIM115
        except FileNotFoundError:  # in the moment before the lock, it was taken for abandoned
            continue
        try:
            with lock:
                if try_lock(lock) is not False and (folder / _LOCK).exists():
                    yield folder
                    return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def is_draft(path: Path) -> bool:
    """Whether it is a draft folder, or within one."""
    return any(map(_FOLDER.fullmatch, path.parts))


def delete_abandoned_drafts(parent: Path) -> None:
    """On a file system without locks, none can be told from those in use, and all stay."""
    for folder in parent.glob(".hpcml-*"):
        if _FOLDER.fullmatch(folder.name) and not folder.is_symlink():
            with suppress(OSError):
                folder.rmdir()
            with suppress(OSError), open(folder / _LOCK, "r+") as lock:
                if try_lock(lock):
                    shutil.rmtree(folder, ignore_errors=True)


def publish(draft: Path, path: Path) -> None:
    """Rename, so that even after a power cut `path` is the old file or all of the new one.

    A file that is replaced passes on its mode and its group.
    """
    sync(draft)
    with suppress(FileNotFoundError):
        old = path.stat()
        with suppress(PermissionError):
            os.chown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        # The group's rights were meant for that group alone.
        rights = 0o777 if draft.stat().st_gid == old.st_gid else ~stat.S_IRWXG & 0o777
        with suppress(PermissionError):  # some file systems have no modes
            draft.chmod(old.st_mode & rights)
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing_for(name: Path | str, *hidden: Path) -> Iterator[None]:
    """A full disk, or the failure of a draft or a `hidden` path, is reported under `name`."""
    try:
        yield
    except (InputError, OSError) as error:
        cause = error.cause if isinstance(error, InputError) else error
        if not (cause and cause.errno):
            raise
        if isinstance(cause.filename, str | os.PathLike):
            path = Path(cause.filename)
            is_ours = is_draft(path) or any(map(path.is_relative_to, hidden))
        else:
            is_ours = cause.errno in _NO_SPACE
        if not is_ours:
            raise
        named = InputError(f"{name}: {os.strerror(cause.errno)}")
        named.shared = getattr(error, "shared", False)
        named.cause = OSError(cause.errno, os.strerror(cause.errno), os.fspath(name))
        raise named from None
