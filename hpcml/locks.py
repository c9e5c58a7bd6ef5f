"""Locks on files, which hold across hosts and end with the process that has them."""

import errno
import fcntl
import os
import struct
import weakref
from typing import IO, Any

_WHOLE_FILE = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
_NOT_SUPPORTED_ON_CRAY = 524
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, _NOT_SUPPORTED_ON_CRAY)
_locked: weakref.WeakSet[IO[Any]] = weakref.WeakSet()


def try_lock(file: IO[Any]) -> bool | None:
    """Lock a file that is open for writing, until it is closed. It never waits.

    True if the lock was taken, False if another has it, and None on a file system without locks.
    Linux's lock of an open file is used: `flock` holds only within a host on GPFS, and `lockf`
    ends as soon as the process closes the file anywhere, as when it copies the folder.
    """
    try:
        if hasattr(fcntl, "F_OFD_SETLK"):
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, _WHOLE_FILE)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return None
    _locked.add(file)
    return True


def _drop_inherited_locks() -> None:
    """A forked child, such as a DataLoader's worker, would hold them for as long as it lives."""
    for file in _locked:
        if not file.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_drop_inherited_locks)
