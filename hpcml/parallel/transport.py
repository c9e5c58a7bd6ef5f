"""Nonblocking messages of numpy arrays: a header with the small ones, and then each large one.

Between hosts, integers travel packed. Threads do that work for large messages, so that the thread
that calls MPI stays free.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcml.parallel import packing, resources
from hpcml.parallel.launch import MPI_CALLS, mpi
from hpcml.parallel.world import World, pieces, thread_pool

T = TypeVar("T")

_HEADER_TAG, _BODY_TAG = 0, 1
_VECTOR = _PLAIN = -1  # in place of a width, and of a packed size
_FIELDS = (
    5  # for each array: its dtype, length, width, packed size, and whether it is in the header
)
_HEADER_BYTES = 2**11  # of arrays in a header, which must be small enough to arrive unasked
_QUICK_BYTES = 2**16  # that are packed sooner than a thread wakes


class Message(NamedTuple):
    source: int
    subject: int
    arrays: Sequence[np.ndarray]  # contiguous vectors or matrices


class _Arrival:
    """A message whose header is here."""

    def __init__(self, source: int, header: np.ndarray) -> None:
        self._source, (self._subject, count) = source, header[:16].view(np.int64).tolist()
        end = 8 * (2 + _FIELDS * count)
        self._arrays, self._packed, self.body = [], [], []
        for kind, length, width, size, is_within in (
            header[16:end].view(np.int64).reshape(-1, _FIELDS).tolist()
        ):
            array = np.empty(length if width == _VECTOR else (length, width), chr(kind))
            data = _bytes_of(array) if size == _PLAIN else np.empty(size, np.uint8)
            if is_within:
                data[:], end = header[end : end + len(data)], end + len(data)
            else:
                self.body += pieces(data)
            self._arrays.append(array)
            self._packed += [(data, array)] * (size != _PLAIN)
        self.packed_bytes = sum(array.nbytes for _, array in self._packed)
        self.requests: list[Any] = []
        self.message: Future[Message] | None = None  # once its body is here

    def unpacked(self) -> Message:
        for data, array in self._packed:
            packing.unpack(data, array)
        return Message(self._source, self._subject, self._arrays)


class Transport:
    """Messages from one rank to another arrive in the order sent. Making one is collective."""

    def __init__(self, world: World) -> None:
        self._hosts = world.hosts
        self._world, self._comm = world, world.new_comm()
        self._packing: dict[int, deque[Future[list[np.ndarray]]]] = {}
        self._leaving: list[list[Any]] = []  # a request keeps its buffer alive
        self._arriving: dict[int, deque[_Arrival]] = {}
        self._sent, self._accepted = np.zeros(world.size, np.int64), 0

    @property
    def busy(self) -> bool:
        return bool(self._packing or self._leaving or self._arriving)

    def send(self, peer: int, subject: int, arrays: Sequence[np.ndarray]) -> None:
        """The arrays must stay unchanged from now on."""
        is_far = (
            self._hosts[peer] != self._hosts[self._world.rank]
        )  # within a host it would not pay
        size = sum(array.nbytes for array in arrays if is_far and packing.is_packable(array))
        encoded = _started(partial(_encoded, subject, arrays, is_far), size)
        with MPI_CALLS:
            self._packing.setdefault(peer, deque()).append(encoded)
            self._sent[peer] += 1
            self._post(peer)

    def receive(self) -> Iterator[Message]:
        """Make progress, and yield the messages that have arrived whole."""
        return iter(self._arrived() if self._world.size > 1 else ())

    def close(self, on_message: Callable[[Message], None] = lambda _: None) -> None:
        """Collective, once no rank has more to send. Late messages go to `on_message`."""
        expected = self._world.sum(self._sent.copy())[self._world.rank]

        def is_drained() -> bool:
            for message in self.receive():
                on_message(message)
            return self._accepted == expected and not self.busy

        self._world.wait(is_drained)
        self._world.free_comm(self._comm)

    def _post(self, peer: int) -> None:
        queue = self._packing[peer]
        while queue and queue[0].done():
            header, *body = queue.popleft().result()
            requests = [self._comm.Isend(header, peer, _HEADER_TAG)]
            requests += [self._comm.Isend(piece, peer, _BODY_TAG) for piece in body]
            self._leaving.append(requests)
            self._world.spent["bytes_sent"] += len(header) + sum(map(len, body))
        if not queue:
            del self._packing[peer]

    def _arrived(self) -> list[Message]:
        all_done, status, whole = mpi().Request.Testall, mpi().Status(), []
        with MPI_CALLS:
            for peer in list(self._packing):
                self._post(peer)
            # Not a matched probe, which some versions of Cray's MPICH lack between hosts.
            while self._comm.Iprobe(tag=_HEADER_TAG, status=status):
                self._accept(status.source, status.count)
            self._leaving = [requests for requests in self._leaving if not all_done(requests)]
            for source, queue in list(self._arriving.items()):
                for arrival in queue:
                    if arrival.message is None and all_done(arrival.requests):
                        arrival.message = _started(arrival.unpacked, arrival.packed_bytes)
                while queue and (message := queue[0].message) and message.done():
                    whole.append(message.result())
                    queue.popleft()
                if not queue:
                    del self._arriving[source]
        return whole

    def _accept(self, source: int, size: int) -> None:
        self._comm.Recv(header := np.empty(size, np.uint8), source, _HEADER_TAG)
        arrival = _Arrival(source, header)
        arrival.requests = [self._comm.Irecv(piece, source, _BODY_TAG) for piece in arrival.body]
        self._arriving.setdefault(source, deque()).append(arrival)
        self._accepted += 1


def _started(work: Callable[[], T], size: int) -> Future[T]:
    """On a thread, or at once if it has few bytes to pack or unpack."""
    if size > _QUICK_BYTES:
        return thread_pool("packing", len(resources.cores())).submit(work)
    done = Future[T]()
    done.set_result(work())
    return done


def _encoded(subject: int, arrays: Sequence[np.ndarray], packs: bool) -> list[np.ndarray]:
    """The header's bytes, and then those of each piece of the body."""
    fields, within, body, room = [subject, len(arrays)], [], [], _HEADER_BYTES
    for array in arrays:
        data, size = _bytes_of(array), _PLAIN
        if packs and packing.is_packable(array) and len(packed := packing.pack(array)) < len(data):
            data, size = packed, len(packed)
        width = array.shape[1] if array.ndim == 2 else _VECTOR
        fields += [ord(array.dtype.char), len(array), width, size, len(data) <= room]
        if len(data) <= room:
            within.append(data)
            room -= len(data)
        else:
            body += pieces(data)
    return [np.concatenate([_bytes_of(np.array(fields, np.int64)), *within]), *body]


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
