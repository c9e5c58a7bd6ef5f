"""Requests and answers between ranks, with at most r peers being asked at a time.

Talking to all P peers at once would leave each connection 1/P of the link. Every request is
answered, so a slow rank holds back those who write to it, and nothing piles up there.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcml.errors import InputError
from hpcml.parallel.schedule import Schedule, schedule_named
from hpcml.parallel.transport import Transport
from hpcml.parallel.world import ABANDONED, World

Arrays = Sequence[np.ndarray]
Respond = Callable[[Arrays], None]
Handler = Callable[[Arrays, Respond], None]

_ANSWER = -1


class Answer:
    """Its arrays are None until it has come."""

    arrays: Arrays | None = None

    def fill(self, arrays: Arrays) -> None:
        self.arrays = arrays


class _Request(NamedTuple):
    subject: int
    arrays: Arrays
    answer: Answer


class Exchange:
    """A peer handles one rank's requests in the order made, and must answer them in that order."""

    def __init__(self, world: World, peers: int, transport: Transport, schedule: Schedule) -> None:
        self.world, self._peers, self._transport = world, peers, transport
        self._schedule = schedule
        self._handlers: list[Handler] = []
        self._queued: dict[int, list[_Request]] = {}
        self._asked: dict[int, deque[Answer]] = {}

    def serve(self, handler: Handler) -> int:
        """Collective. Returns the subject under which ranks can ask `handler` on one another."""
        self._handlers.append(handler)
        self.world.barrier()
        return len(self._handlers) - 1

    def ask(self, peer: int, subject: int, arrays: Arrays) -> Answer:
        """Queue a request, to leave at the next `progress`. One to this rank is handled now."""
        answer = Answer()
        if peer == self.world.rank:
            self._handlers[subject](arrays, answer.fill)
        else:
            self._queued.setdefault(peer, []).append(_Request(subject, arrays, answer))
        return answer

    def collect(self, answers: Sequence[Answer]) -> list[Arrays]:
        self.world.wait(lambda: all(answer.arrays is not None for answer in answers))
        return [answer.arrays or () for answer in answers]

    def flush(self) -> None:
        """Wait until all of this rank's requests have been answered."""
        self.world.wait(lambda: not (self._queued or self._asked))

    def settle(self) -> None:
        """Collective. Wait until all ranks' requests have been answered."""
        self.flush()
        self.world.barrier()

    def progress(self) -> bool:
        for source, subject, arrays in self._transport.receive():
            if subject == _ANSWER:
                self._asked[source].popleft().fill(arrays)
                if not self._asked[source]:
                    del self._asked[source]
            else:
                self._handlers[subject](arrays, partial(self._transport.send, source, _ANSWER))
        for peer in [peer for peer in self._asked if peer in self._queued]:
            self._send_queued(peer)
        while self._queued and len(self._asked) < self._peers:
            if (peer := self._schedule.next_peer(self._queued.keys())) not in self._queued:
                raise InputError(f"The schedule chose rank {peer}, which was not wanted.")
            self._send_queued(peer)
        return self._transport.busy

    def _send_queued(self, peer: int) -> None:
        for subject, arrays, answer in self._queued.pop(peer):
            self._transport.send(peer, subject, arrays)
            self._asked.setdefault(peer, deque()).append(answer)


@contextmanager
def open_exchange(world: World, peers: int, schedule: str = "random") -> Iterator[Exchange]:
    """Collective, at the start and at the end."""
    with world.together():
        order = schedule_named(schedule)(world.rank, world.size)
    transport = Transport(world)
    try:
        with world.serving(exchange := Exchange(world, peers, transport, order)):
            yield exchange
            exchange.settle()
        transport.close()
    except BaseException:
        ABANDONED.extend([transport] if transport.busy else [])
        raise
