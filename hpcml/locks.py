"""Locks on files, which hold across hosts and end with the process that has them."""

import errno
import fcntl
import struct
from typing import IO, Any

_WHOLE_FILE = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
_NOT_SUPPORTED_ON_CRAY = 524
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, _NOT_SUPPORTED_ON_CRAY)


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
    return True
