"""The memory and the cores that a rank may count on."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from hpcml.parallel.world import World

_USABLE_SHARE = 0.8  # the rest is left to the system and the file cache


def memory_per_rank(world: World) -> int:
    """Collective. The least that the machine, the cgroup and the Slurm job allow any rank."""
    neighbours = world.hosts.count(world.hosts[world.rank])
    node = min(psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits(), 2**62)
    return min(world.allgather(int(_USABLE_SHARE * node / neighbours)))


def cores() -> frozenset[int]:
    """Those on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def cores_per_rank(world: World) -> int:
    """Collective. The fewest cores that any rank has, when ranks on the same cores divide them."""
    mine = (world.hosts[world.rank], cores())
    sharers = sum(
        host == mine[0] and bool(bound & mine[1]) for host, bound in world.allgather(mine)
    )
    return min(world.allgather(max(len(mine[1]) // sharers, 1)))


def _cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """Of this process's group and those above it, in cgroup versions 1 and 2."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for level in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                yield int((root / controllers / level.relative_to("/") / name).read_text())


def _slurm_limits() -> Iterator[int]:
    def number(name: str) -> int:
        return int(os.environ.get(name, 0))

    by_cpu = number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    return (2**20 * limit for limit in (number("SLURM_MEM_PER_NODE"), by_cpu) if limit)
