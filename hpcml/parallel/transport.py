"""Nonblocking messages of numpy arrays: a small header, and then each array."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcml.parallel.launch import MPI_CALLS, mpi
from hpcml.parallel.world import World, pieces

_HEADER_TAG, _BODY_TAG = 0, 1
_VECTOR = -1  # in place of a width


class Message(NamedTuple):
    source: int
    subject: int
    arrays: Sequence[np.ndarray]  # contiguous vectors or matrices


class _Arrival(NamedTuple):
    subject: int
    arrays: list[np.ndarray]
    kinds: list[str]  # the arrays' dtypes before they were narrowed
    requests: list[Any]


class Transport:
    """Messages from one rank to another arrive in the order sent. Making one is collective."""

    def __init__(self, world: World) -> None:
        self._hosts = world.hosts
        self._world, self._comm = world, world.new_comm()
        self._leaving: list[list[Any]] = []  # a request keeps its buffer alive
        self._arriving: dict[int, deque[_Arrival]] = {}
        self._sent, self._accepted = np.zeros(world.size, np.int64), 0

    @property
    def busy(self) -> bool:
        return bool(self._leaving or self._arriving)

    def send(self, peer: int, subject: int, arrays: Sequence[np.ndarray]) -> None:
        """The arrays must stay unchanged from now on."""
        fields, kinds = [subject], [array.dtype.char for array in arrays]
        if self._hosts[peer] != self._hosts[self._world.rank]:  # within a host it would not pay
            arrays = [_narrowed(array) for array in arrays]
        for kind, array in zip(kinds, arrays, strict=True):
            width = array.shape[1] if array.ndim == 2 else _VECTOR
            fields += [ord(kind), ord(array.dtype.char), len(array), width]
        header = np.array(fields, np.int64)
        with MPI_CALLS:
            requests = [self._comm.Isend(header, peer, _HEADER_TAG)]
            requests += [self._comm.Isend(part, peer, _BODY_TAG) for part in _body(arrays)]
            self._leaving.append(requests)
            self._sent[peer] += 1
        self._world.spent["bytes_sent"] += header.nbytes + sum(array.nbytes for array in arrays)

    def receive(self) -> Iterator[Message]:
        """Make progress, and yield the messages that have arrived whole."""
        for source, (subject, arrays, kinds, _) in self._arrived() if self._world.size > 1 else ():
            yield Message(source, subject, list(map(np.asarray, arrays, kinds)))

    def close(self, on_message: Callable[[Message], None] = lambda _: None) -> None:
        """Collective, once no rank has more to send. Late messages go to `on_message`."""
        expected = self._world.sum(self._sent.copy())[self._world.rank]

        def is_drained() -> bool:
            for message in self.receive():
                on_message(message)
            return self._accepted == expected and not self.busy

        self._world.wait(is_drained)
        self._world.free_comm(self._comm)

    def _arrived(self) -> list[tuple[int, _Arrival]]:
        all_done, status, whole = mpi().Request.Testall, mpi().Status(), []
        with MPI_CALLS:
            # Not a matched probe, which some versions of Cray's MPICH lack between hosts.
            while self._comm.Iprobe(tag=_HEADER_TAG, status=status):
                self._accept(status.source, status.count // 8)
            self._leaving = [requests for requests in self._leaving if not all_done(requests)]
            for source, queue in list(self._arriving.items()):
                while queue and all_done(queue[0].requests):
                    whole.append((source, queue.popleft()))
                if not queue:
                    del self._arriving[source]
        return whole

    def _accept(self, source: int, n_fields: int) -> None:
        header = np.empty(n_fields, np.int64)
        self._comm.Recv(header, source, _HEADER_TAG)
        self._accepted += 1
        layouts = header[1:].reshape(-1, 4).tolist()
        arrays = [
            np.empty(length if width == _VECTOR else (length, width), chr(sent_as))
            for _, sent_as, length, width in layouts
        ]
        requests = [self._comm.Irecv(part, source, _BODY_TAG) for part in _body(arrays)]
        arrival = _Arrival(int(header[0]), arrays, [chr(layout[0]) for layout in layouts], requests)
        self._arriving.setdefault(source, deque()).append(arrival)


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Integers in the fewest bytes that hold them. Topics and counts mostly fit in 16 bits."""
    if array.dtype.kind != "i" or not array.size:
        return array
    bound = min(int(array.min()), -1 - int(array.max()))
    return array.astype(np.min_scalar_type(bound), copy=False)


def _body(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [piece for array in arrays for piece in pieces(array)]
