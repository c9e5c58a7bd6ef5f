"""Requests and answers between ranks, with at most r peers being asked at a time.

Talking to all P peers at once would leave each connection 1/P of the link. Every request is
answered, so a slow rank holds back those who write to it, and nothing piles up there. The
requests that are ready for one peer travel as one message, and so do their answers.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from hpcml.errors import InputError
from hpcml.parallel.schedule import Schedule, schedule_named
from hpcml.parallel.transport import Transport
from hpcml.parallel.world import ABANDONED, World

Arrays = Sequence[np.ndarray]
Respond = Callable[[Arrays], None]
Handler = Callable[[Arrays, Respond], None]

_REQUESTS, _ANSWERS = 0, -1  # the subjects of messages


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
    """A peer handles one rank's requests in the order made."""

    def __init__(self, world: World, peers: int, transport: Transport, schedule: Schedule) -> None:
        self.world, self._peers, self._transport = world, peers, transport
        self._schedule = schedule
        self._handlers: list[Handler] = []
        self._queued: dict[int, list[_Request]] = {}
        self._asked: dict[int, deque[list[Answer]]] = {}
        self._answering: dict[int, deque[list[Answer]]] = {}
        self._writes: deque[Answer] = deque()

    def serve(self, handler: Handler) -> int:
        """Collective. Returns the subject under which ranks can ask `handler` on one another."""
        self._handlers.append(handler)
        self.world.barrier()
        return len(self._handlers) - 1

    def ask(self, peer: int, subject: int, arrays: Arrays, writes: bool = True) -> Answer:
        """Queue a request, to leave at the next `progress`. One to this rank is handled now.

        Without `writes` it changes nothing, so `flush` does not wait for it.
        """
        answer = Answer()
        if peer == self.world.rank:
            self._handlers[subject](arrays, answer.fill)
        else:
            self._queued.setdefault(peer, []).append(_Request(subject, arrays, answer))
            self._writes += [answer] * writes
        return answer

    def collect(self, answers: Sequence[Answer]) -> list[Arrays]:
        self.world.wait(lambda: all(answer.arrays is not None for answer in answers))
        return [answer.arrays or () for answer in answers]

    def flush(self) -> None:
        """Wait until all of this rank's writes have been answered."""
        self.world.wait(lambda: not self._writes)

    def settle(self) -> None:
        """Collective. Wait until all ranks' requests have been answered."""
        self.world.wait(lambda: not (self._queued or self._asked))
        self.world.barrier()

    def progress(self) -> bool:
        for source, subject, arrays in self._transport.receive():
            if subject == _ANSWERS:
                self._take_answers(source, arrays)
            else:
                self._handle(source, arrays)
        for source in list(self._answering):
            self._send_answers(source)
        for peer in [peer for peer in self._asked if peer in self._queued]:
            self._send_queued(peer)
        while self._queued and len(self._asked) < self._peers:
            if (peer := self._schedule.next_peer(self._queued.keys())) not in self._queued:
                raise InputError(f"The schedule chose rank {peer}, which was not wanted.")
            self._send_queued(peer)
        return self._transport.busy

    def _send_queued(self, peer: int) -> None:
        requests = self._queued.pop(peer)
        self._transport.send(peer, _REQUESTS, _joined([each[:2] for each in requests]))
        self._asked.setdefault(peer, deque()).append([each.answer for each in requests])

    def _handle(self, source: int, arrays: Arrays) -> None:
        answers = []
        for subject, request in _parted(arrays):
            answers.append(answer := Answer())
            self._handlers[subject](request, answer.fill)
        self._answering.setdefault(source, deque()).append(answers)

    def _send_answers(self, source: int) -> None:
        """A handler may answer later, as the clock does, and the peer's later answers then wait."""
        queue = self._answering[source]
        while queue and all(answer.arrays is not None for answer in queue[0]):
            parts = [(_ANSWERS, answer.arrays or ()) for answer in queue.popleft()]
            self._transport.send(source, _ANSWERS, _joined(parts))
        if not queue:
            del self._answering[source]

    def _take_answers(self, source: int, arrays: Arrays) -> None:
        for answer, (_, part) in zip(self._asked[source].popleft(), _parted(arrays), strict=True):
            answer.fill(part)
        if not self._asked[source]:
            del self._asked[source]
        while self._writes and self._writes[0].arrays is not None:
            self._writes.popleft()


def _joined(parts: Sequence[tuple[int, Arrays]]) -> Arrays:
    """Each part's subject and its number of arrays, and then all the arrays."""
    index = np.array([(subject, len(arrays)) for subject, arrays in parts], np.int32)
    return [index, *(array for _, arrays in parts for array in arrays)]


def _parted(joined: Arrays) -> Iterator[tuple[int, Arrays]]:
    end = 1
    for subject, count in joined[0].tolist():
        yield subject, joined[end : end + count]
        end += count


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
