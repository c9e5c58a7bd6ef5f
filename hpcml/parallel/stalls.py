"""Finding out whether a rank has stopped, so that the job can end and be started again.

A long wait is no fault, since another rank may have more to do. So a rank that has waited long
asks all ranks how they are. One that is waiting too, or is using the CPU, is well. A rank that is
deep in code that holds the GIL cannot answer, so the other ranks on its host speak for it.
"""

import math
import os
import time
from enum import IntEnum

import numpy as np

from hpcml.errors import STOPPED_EARLY, log
from hpcml.parallel import activity, launch
from hpcml.parallel.transport import Message, Transport
from hpcml.parallel.world import World

_ASKS_PER_LIMIT = 8
_LEAST_WORK = 0.002  # of a core
_SLEPT_SECONDS = 0.2


class _Subject(IntEnum):
    HOW_ARE_YOU, WORKING, WAITING, IDLE, LEFT = range(5)


class StallWatch:
    """Ends the job once a rank has done nothing for `limit` seconds. Making one is collective."""

    def __init__(self, world: World, transport: Transport, limit: float) -> None:
        self.limit, self.has_left = limit, False
        self._world, self._transport = world, transport
        pids, host = world.allgather(os.getpid()), world.hosts[world.rank]
        self._neighbours = {rank: pid for rank, pid in enumerate(pids) if world.hosts[rank] == host}
        # For each rank: its last answer, when that came, and when it was last known to be well.
        self._states = np.zeros(world.size, int)
        self._answered, self._well = np.zeros((2, world.size))
        self._anyone_worked = self._polled = self._woke = self._asked = self._warned = 0.0
        self._looked, self._work = time.monotonic(), time.process_time()
        self._cpu, self._childrens_work = np.zeros(len(self._neighbours)), 0.0
        self._is_working, self._running = True, np.zeros(0, np.int64)

    def on_message(self, message: Message) -> None:
        now = time.monotonic()
        if message.subject == _Subject.HOW_ARE_YOU:
            self._transport.send(message.source, self._state(now), [self._running])
        else:
            self._learn(message.source, message.subject, message.arrays[0], now)

    def poll(self) -> None:
        now, since = time.monotonic(), activity.waiting_since()
        if now - self._polled > max(self.limit / 4, _SLEPT_SECONDS):
            self._woke = now  # a rank that was stopped itself cannot say who else was silent
        self._polled = now
        if since is None:
            return
        since = max(since, self._woke)
        if now - max(since, self._asked) > self.limit / _ASKS_PER_LIMIT:
            self._asked = now
            self._learn(self._world.rank, self._state(now), self._running, now)
            for peer in set(range(self._world.size)) - {self._world.rank}:
                self._transport.send(peer, _Subject.HOW_ARE_YOU, [])
        self._well[self._world.rank] = now
        silences = now - np.maximum(self._well, since)
        longest = max(silences.max(), now - max(self._anyone_worked, since))
        if longest > self.limit:
            self._warn(longest, silences, "The job ends now")
            launch.abort(1 if _Subject.LEFT in self._states else STOPPED_EARLY)
        if longest > self.limit / 2 and self._warned < since:
            self._warned = now
            self._warn(longest, silences, f"At {self.limit:g} s the job ends")

    def _state(self, now: float) -> _Subject:
        """This rank's answer. It also finds the ranks of this host that have used the CPU."""
        interval = self.limit / _ASKS_PER_LIMIT
        if now - self._looked > interval / 2:
            work = activity.work_seconds()
            cpu = np.array(list(map(activity.cpu_seconds, self._neighbours.values())))
            least = _LEAST_WORK * (now - self._looked)
            self._is_working = work - self._work > least or self._have_children_worked(least)
            self._running = np.array(list(self._neighbours))[cpu > self._cpu]
            self._looked, self._work, self._cpu = now, work, cpu
        since = activity.waiting_since()
        if self.has_left:
            return _Subject.LEFT
        if since is None:
            return _Subject.WORKING if self._is_working else _Subject.IDLE
        return _Subject.WORKING if now - since < interval else _Subject.WAITING

    def _have_children_worked(self, least: float) -> bool:
        before, self._childrens_work = self._childrens_work, activity.childrens_seconds()
        return self._childrens_work - before > least

    def _learn(self, rank: int, state: int, running: np.ndarray, now: float) -> None:
        self._states[rank], self._answered[rank] = state, now
        if state in (_Subject.WORKING, _Subject.WAITING):
            self._well[rank] = now
        # Those that answer use the CPU just to do so, and are judged by their answers.
        busy = running[now - self._answered[running] > 2 * self.limit / _ASKS_PER_LIMIT]
        self._well[busy] = now
        if state == _Subject.WORKING or len(busy):
            self._anyone_worked = now

    def _warn(self, seconds: float, silences: np.ndarray, ending: str) -> None:
        world, stalled = self._world, np.flatnonzero(silences > self.limit / 3)
        left = np.flatnonzero(self._states == _Subject.LEFT)
        names = ", ".join(f"rank {rank} on {world.hosts[rank]}" for rank in stalled[:10])
        cause = (
            f"Rank {left[0]} has left early, and the others have not"
            if len(left)
            else f"Rank {world.rank} has waited {math.floor(seconds)} s for "
            f"{names or 'ranks that are waiting too'}"
        )
        log.warning(f"{cause}. {ending}, and can go on from its last snapshot.")
