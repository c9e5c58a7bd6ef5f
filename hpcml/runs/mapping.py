"""Mapping a snapshot's file into memory, so that it stays readable when a job deletes it.

Local and parallel file systems keep a deleted file while it is in use. NFS does so only if the
same host deletes it, and otherwise ends the reader with SIGBUS.
"""

import io
import os
import shutil
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from hpcml.data.drafts import draft_folder


def lasting_map(file: io.FileIO, path: Path) -> np.ndarray:
    """The bytes of `file`, which is open at `path`. On NFS it gets a second name, or is copied."""
    if not is_on_nfs(path):
        return np.memmap(file, mode="r")
    with ExitStack() as stack:
        try:
            link = stack.enter_context(draft_folder(path.parent.parent)) / path.name
            os.link(path, link)
            if os.path.samestat(link.stat(), os.fstat(file.fileno())):
                mapped = np.memmap(link, mode="r")
                weakref.finalize(mapped, stack.pop_all().close)
                return mapped
        except OSError:  # the run is read-only, or the file has just gone
            pass
    with tempfile.TemporaryFile() as copy:
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.flush()
        return np.memmap(copy, mode="r")


def is_on_nfs(path: Path) -> bool:
    real = path.resolve()
    mounts = [
        each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)
    ]
    mounts.sort(key=lambda each: len(each.mountpoint))
    return bool(mounts) and mounts[-1].fstype.startswith("nfs")
