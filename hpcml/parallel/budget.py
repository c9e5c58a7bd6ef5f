"""Keeping a rank within --memory. docs/memory.md describes the rules.

A job's need is computed from the shape of its data, never from the process's size, so that it is
the same every time. It has three parts: FIXED_BYTES, what the job holds, and a working space for
the data that passes through.
"""

import ctypes
import mmap
import sys
from contextlib import suppress
from typing import Any

import psutil

from hpcml.parallel.resources import FIXED_BYTES, TooLittleMemory, memory_budget
from hpcml.parallel.world import World

_WORKING_SHARE = 1 / 8  # of what FIXED_BYTES leaves
_MARGIN = 1.02  # on a figure that is named: distinct values are estimated, and pieces cut otherwise


class Budget:
    """One rank's memory. Making one is collective."""

    def __init__(self, wanted: Any, world: World) -> None:
        self.bytes, self._world = memory_budget(wanted, world), world
        self.working = int(max(self.bytes - FIXED_BYTES, 0) * _WORKING_SHARE)

    def fits(self, need: float) -> bool:
        """Collective. Whether every rank's need does."""
        return max(self._world.allgather(need)) <= self.bytes

    def require(self, need: float, what: str, other_fix: str = "") -> None:
        """Collective. If any rank's need does not fit, all raise, and name the greatest.

        Otherwise what has been freed is released, for the allocations that follow.
        """
        greatest = max(self._world.allgather(need))
        if greatest > self.bytes:
            refusal = TooLittleMemory(self.bytes, what, int(_MARGIN * greatest), other_fix)
            refusal.shared = True
            raise refusal
        release_freed_memory()

    def trim(self) -> None:
        """Local. Release freed memory if the budget is near. Otherwise it is quicker to keep it."""
        if psutil.Process().memory_info().rss > self.bytes - 2 * self.working:
            release_freed_memory()


def need_for(held: float, least_working: float = 0) -> int:
    """The least budget that has room for `held` bytes beside its working space."""
    return int(FIXED_BYTES + max(held + least_working, held / (1 - _WORKING_SHARE)))


def release_freed_memory() -> None:
    """Allocators keep what is freed in small blocks, and a large array cannot use it."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def release_mapped_pages(array: Any) -> None:
    """If the array is a read-only map of a file. Its pages count as resident once they are read."""
    while hasattr(array, "base"):
        array = array.base
    if isinstance(array, mmap.mmap) and memoryview(array).readonly:
        array.madvise(mmap.MADV_DONTNEED)
