"""The memory and the cores that a rank may count on."""

import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from hpcml.errors import InputError
from hpcml.parallel.world import World
from hpcml.settings import Size

FIXED_BYTES = 330 * 2**20  # Python, its libraries, the compiler, and a chunk of the input
USABLE_SHARE = 0.8  # the rest is left to the system and the file cache
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_per_rank(world: World) -> int:
    """Collective. The least that the machine, the cgroup and the Slurm job allow any rank."""
    neighbours = world.hosts.count(world.hosts[world.rank])
    node = min(psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits(), 2**62)
    return min(world.allgather(int(USABLE_SHARE * node / neighbours)))


def memory_budget(wanted: Any, world: World) -> int:
    """Collective. In bytes, for each rank."""
    return int(wanted or memory_per_rank(world))


class TooLittleMemory(InputError):
    """`least` is the budget, in bytes, with which the whole job would work."""

    def __init__(self, budget: int, what: str, least: int, other_fix: str = "") -> None:
        super().__init__(
            f"{Size(budget)} of memory for each rank is too little for {what}. "
            f"Give at least --memory {Size(least)}{', or ' * bool(other_fix)}{other_fix}."
        )
        self.least = least

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args  # so that it can leave a worker process


def usable_threads(wanted: int | None, world: World) -> int:
    """Collective. No more than a rank has cores, and by default that many."""
    most = cores_per_rank(world)
    if wanted and wanted > most:
        world.note(
            f"A rank has {most} core(s) of its own, so it runs that many threads, not {wanted}. "
            "To give it more, use `srun --cpus-per-task` or Open MPI's `--bind-to none`."
        )
    return min(wanted or most, most)


def blas_threads(threads: int) -> AbstractContextManager[Any]:
    """Within it, numpy's matrix routines use so many threads."""
    return _thread_pools().limit(limits=threads, user_api="blas")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def cores() -> frozenset[int]:
    """Those on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def hardware(n_cores: int) -> str:
    """In words, to stand beside a measurement."""
    info = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    cpu = re.search(r"model name\s*: (.*)", info)
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else platform.machine()
    return f"{n_cores} cores of {cpu[1] if cpu else 'an unnamed CPU'} ({vectors})"


def cores_per_rank(world: World) -> int:
    """Collective. The fewest cores that any rank has, when ranks on the same cores divide them.

    The ranks of a host also divide a cgroup's CPU quota.
    """
    mine = (world.hosts[world.rank], cores())
    sharers = sum(
        host == mine[0] and bool(bound & mine[1]) for host, bound in world.allgather(mine)
    )
    quotas = (math.ceil(quota) // world.hosts.count(mine[0]) for quota in _cgroup_cpu_quotas())
    return min(world.allgather(max(min([len(mine[1]) // sharers, *quotas]), 1)))


def divide_cores(world: World) -> None:
    """Collective. Ranks that a launcher left on the same cores take equal parts, if there are any.

    Otherwise a rank's polling thread keeps waking on another's core, which costs about 8%.
    """
    mine = (world.hosts[world.rank], cores())
    sharers = [rank for rank, theirs in enumerate(world.allgather(mine)) if theirs == mine]
    each, left_over = divmod(len(mine[1]), len(sharers))
    if not left_over and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(mine[1])[each * sharers.index(world.rank) :][:each])


def _cgroup_limits(membership: Path = _MEMBERSHIP, root: Path = _CGROUPS) -> Iterator[int]:
    """On memory, in bytes."""
    for folder in _cgroup_folders("memory", membership, root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                yield int((folder / name).read_text())


def _cgroup_cpu_quotas(membership: Path = _MEMBERSHIP, root: Path = _CGROUPS) -> Iterator[float]:
    """In cores, as `docker --cpus` sets them."""
    for folder in _cgroup_folders("cpu", membership, root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period


def _cgroup_folders(controller: str, membership: Path, root: Path) -> Iterator[Path]:
    """Of this process's group and those above it, in cgroup versions 1 and 2."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / (controllers and controller)
            mount = mount if mount.exists() else root / controllers
            yield from (mount / up.relative_to("/") for up in (Path(group), *Path(group).parents))


def _slurm_limits() -> Iterator[int]:
    def number(name: str) -> int:
        return int(os.environ.get(name, 0))

    by_cpu = number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    return (2**20 * limit for limit in (number("SLURM_MEM_PER_NODE"), by_cpu) if limit)
