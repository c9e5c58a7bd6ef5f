"""Ending a job in which some rank has stopped, so that it can be started again.

A long wait is no fault, since another rank may have more to do. So a rank that has waited long
asks all ranks how they are. One that is waiting too, or whose threads are using the CPU, is well.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hpcml.errors import STOPPED_EARLY, log
from hpcml.parallel import launch
from hpcml.parallel.transport import Transport
from hpcml.parallel.world import World

_HOW_ARE_YOU, _WAITING, _WORKING = range(3)
_ASKS_PER_LIMIT = 8
_POLL_SECONDS = 0.05


class _Watchdog:
    def __init__(self, world: World, limit: float, transport: Transport) -> None:
        self._world, self._limit, self._transport = world, limit, transport
        self._heard = np.zeros(world.size)  # when each rank was last known to be well
        self._anyone_worked = self._worked = self._polled = self._asked = self._warned = 0.0
        self._worker_seconds = self._woke = 0.0

    def progress(self) -> bool:
        now, waiting_since = time.monotonic(), self._world.waiting_since
        if now - self._polled > max(self._limit / 4, 4 * _POLL_SECONDS):
            self._woke = now  # a rank that was stopped itself cannot say who else was silent
        if now - self._polled >= _POLL_SECONDS:
            self._polled, worker_seconds = now, time.process_time() - time.thread_time()
            if worker_seconds > self._worker_seconds + 0.001:
                self._worked = now
            self._worker_seconds = worker_seconds
            self._worked = max(self._worked, waiting_since or 0)
            self._listen(now)
            if waiting_since is not None:
                self._watch(now, max(waiting_since, self._woke))
        return False

    def _listen(self, now: float) -> None:
        for source, subject, _ in self._transport.receive():
            if subject != _HOW_ARE_YOU:
                self._heard[source] = now
                self._anyone_worked = now if subject == _WORKING else self._anyone_worked
            elif now - self._worked < self._limit / _ASKS_PER_LIMIT:
                self._transport.send(source, _WORKING, [])
            elif self._world.waiting_since is not None:
                self._transport.send(source, _WAITING, [])

    def _watch(self, now: float, since: float) -> None:
        self._heard[self._world.rank] = now
        if now - max(since, self._asked) > self._limit / _ASKS_PER_LIMIT:
            self._asked = now
            for peer in set(range(self._world.size)) - {self._world.rank}:
                self._transport.send(peer, _HOW_ARE_YOU, [])
        silent = now - np.maximum(self._heard, since)
        longest = max(silent.max(), now - max(self._anyone_worked, since))
        if longest > self._limit / 2 and (self._warned < since or longest > self._limit):
            self._warned, stalled = now, np.flatnonzero(silent > self._limit / 3)
            names = ", ".join(f"rank {rank} on {self._world.hosts[rank]}" for rank in stalled[:10])
            ending = (
                "The job ends now"
                if longest > self._limit
                else f"At {self._limit:g} s the job ends"
            )
            log.warning(
                f"Rank {self._world.rank} has waited {math.floor(longest)} s for "
                f"{names or 'ranks that are waiting too'}. {ending}, "
                "and can go on from its last snapshot."
            )
            if longest > self._limit:
                launch.abort(STOPPED_EARLY)


@contextmanager
def watching_for_stalls(world: World, limit: float) -> Iterator[None]:
    """Collective, at the start and at the end."""
    transport = Transport(world)
    with world.serving(_Watchdog(world, limit, transport)):
        yield
        world.barrier()
    transport.close()
