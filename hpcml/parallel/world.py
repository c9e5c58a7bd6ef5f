"""The ranks of a job, and their collective calls.

MPI moves nothing unless it is called, so the thread that calls it never blocks: it polls in `wait`
and `compute`, and serves the other ranks in between. A job of one rank makes no MPI call.
"""

import itertools
import os
import pickle
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from hpcml import signals
from hpcml.errors import InputError, log, shared_error
from hpcml.parallel import activity, launch
from hpcml.parallel.launch import MPI_CALLS

T = TypeVar("T")

PIECE_BYTES = 2**30  # many MPI libraries refuse a count of 2^31
_EAGER_POLLS = 100  # before a waiting rank starts to sleep
_BUSY_PAUSE = 5e-4
_IDLE_PAUSE = 2e-3
_OBJECT_TAG, _TURN_TAG = 1, 2

ABANDONED: list[Any] = []  # calls of jobs that failed, whose buffers MPI may still use


class Service(Protocol):
    def progress(self) -> bool:
        """Move messages without blocking. True while any are under way."""


class World:
    """Methods are collective unless they say otherwise."""

    def __init__(self, comm: Any = None) -> None:
        """The ranks of an mpi4py communicator; without one, this process alone."""
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.rank
        self.size: int = 1 if comm is None else comm.size
        self.services: list[Service] = []
        self.spent: Counter[str] = Counter()  # seconds of "wait" and "io", and "bytes_sent"
        # Does a little work in place of waiting, and says whether it had any. It must not wait.
        self.spare_work: Callable[[], bool] | None = None
        if self.size > 1:
            launch.abort_on_uncaught_errors()

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @cached_property
    def hosts(self) -> list[str]:
        """Each rank's host. Collective on first use."""
        return self.allgather(socket.gethostname())

    @property
    def has_several_hosts(self) -> bool:
        """Collective, if `hosts` has not been used yet."""
        return len(set(self.hosts)) > 1

    def note(self, message: str) -> None:
        """Tell the user, once for the whole job. Local."""
        if self.is_root:
            log.info(message)

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Charge the time inside to `phase`, and to no other. Local."""
        before, start = self.spent.copy(), time.perf_counter()
        yield
        self.spent["wait"], self.spent["io"] = before["wait"], before["io"]
        self.spent[phase] += time.perf_counter() - start  # type: ignore[assignment]

    @contextmanager
    def straggling(self, factor: float) -> Iterator[None]:
        """On the last rank, the time inside that is not waiting counts `factor` times. Local."""
        start, waited = time.perf_counter(), self.spent["wait"]
        yield
        if factor > 1 and self.rank == self.size - 1:
            busy = time.perf_counter() - start - (self.spent["wait"] - waited)
            self.compute([partial(time.sleep, max(busy, 0) * (factor - 1))])

    @contextmanager
    def serving(self, service: Service) -> Iterator[None]:
        """Poll `service` whenever this rank waits or computes. Local."""
        self.services.append(service)
        try:
            yield
        finally:
            self.services.remove(service)

    def wait(self, ready: Callable[[], Any]) -> None:
        """Serve the other ranks until `ready()`. Local."""
        if ready():
            return
        with self.timed("wait"), activity.waiting():
            for polls in activity.polls():
                self.serve()
                if ready():
                    break
                if polls < _EAGER_POLLS:
                    os.sched_yield()
                elif not (self.spare_work and self.spare_work()):
                    # Spinning would starve the ranks that share this core
                    time.sleep(min(1e-6 * (polls - _EAGER_POLLS), _IDLE_PAUSE))

    def compute(self, tasks: Sequence[Callable[[], T]], threads: int = 1) -> list[T]:
        """Run tasks that release the GIL on worker threads, serving the other ranks. Local."""
        if self.size == 1 and threads == 1:
            return [task() for task in tasks]
        return self.results([thread_pool("compute", threads).submit(task) for task in tasks])

    def ahead(self, tasks: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
        """The tasks' results in order. Several threads do the next few meanwhile. Local."""
        if threads == 1:
            yield from (self.compute([task])[0] for task in tasks)
            return
        jobs: deque[futures.Future[T]] = deque()
        for task in tasks:
            jobs.append(thread_pool("compute", threads).submit(task))
            if len(jobs) > threads:
                yield self.results([jobs.popleft()])[0]
        yield from self.results(jobs)

    def results(self, jobs: Sequence[futures.Future[T]]) -> list[T]:
        """Serve the other ranks until other threads have done `jobs`. Local."""
        for job in jobs if self.size > 1 else ():
            done = threading.Lock()
            done.acquire()
            job.add_done_callback(lambda _, done=done: done.release())  # type: ignore[misc]
            for _ in activity.polls():
                if done.acquire(timeout=self.serve()):
                    break
        return [job.result() for job in jobs]

    def barrier(self) -> None:
        if self.size > 1:
            self._complete(self.comm.Ibarrier)

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Sum a contiguous array over the ranks, in place."""
        return self._reduce(array, "SUM")

    def max(self, array: np.ndarray) -> np.ndarray:
        """Give a contiguous array the greatest of the ranks' values, in place."""
        return self._reduce(array, "MAX")

    def _reduce(self, array: np.ndarray, operation: str) -> np.ndarray:
        for piece in pieces(array) if self.size > 1 else ():
            mpi = launch.mpi()
            self._complete(
                partial(self.comm.Iallreduce, mpi.IN_PLACE, piece, getattr(mpi, operation))
            )
        # What a bandwidth-optimal Allreduce sends.
        self.spent["bytes_sent"] += 2 * array.nbytes * (self.size - 1) // self.size
        return array

    def agreed(self, array: np.ndarray, source: int = 0) -> np.ndarray:
        """Give a contiguous array the values that it has on one rank, in place."""
        for piece in pieces(array) if self.size > 1 else ():
            self._complete(partial(self.comm.Ibcast, piece, source))
        return array

    def broadcast(self, value: T, source: int = 0) -> T:
        """One rank's Python value, of any size, on all ranks."""
        if self.size == 1:
            return value
        own = _pickled(value if self.rank == source else None)
        [size] = self.agreed(np.array([len(own)]), source)
        data = self.agreed(own if self.rank == source else np.empty(size, np.uint8), source)
        return pickle.loads(data.data)

    def allgather(self, value: T) -> list[T]:
        """Every rank's Python value, on all ranks."""
        if self.size == 1:
            return [value]
        own, sizes = _pickled(value), np.empty(self.size, np.int64)
        self._complete(partial(self.comm.Iallgather, np.array([len(own)]), sizes))
        self.spent["bytes_sent"] += len(own) * (self.size - 1)
        if sizes.sum() > PIECE_BYTES:
            return [self.broadcast(value, source) for source in range(self.size)]
        joined, starts = np.empty(sizes.sum(), np.uint8), np.cumsum([0, *sizes])
        self._complete(partial(self.comm.Iallgatherv, own, (joined, sizes)))
        return [pickle.loads(joined[start:end].data) for start, end in itertools.pairwise(starts)]

    def gather(self, value: T) -> list[T]:
        """Every rank's Python value on the root, and an empty list on the others."""
        return self._swap({0: value}, range(self.size if self.is_root else 0))

    def alltoall(self, values: Sequence[T]) -> list[T]:
        """Send values[r] to rank r, and return what each rank sent here."""
        return self._swap(dict(enumerate(values)), range(self.size))

    def _swap(self, outgoing: Mapping[int, T], sources: range) -> list[T]:
        """Send values to some ranks, and receive one from each source. No array is copied."""
        sent = {peer: _buffers_of(value) for peer, value in outgoing.items() if peer != self.rank}
        others = [source for source in sources if source != self.rank]

        def transfer(giving: Mapping[int, Any], taking: Mapping[int, Any]) -> None:
            def calls(method: str, arrays: Mapping[int, Any]) -> Iterator[Callable[[], Any]]:
                for peer, some in arrays.items():
                    for piece in itertools.chain.from_iterable(map(pieces, some)):
                        yield partial(getattr(self.comm, method), piece, peer, _OBJECT_TAG)

            self._complete(*calls("Irecv", taking), *calls("Isend", giving))

        # First the number of a value's buffers, then their sizes, and then their bytes.
        counts = {peer: np.empty((1, 1), np.int64) for peer in others}
        transfer({peer: [np.array([len(some)])] for peer, some in sent.items()}, counts)
        sizes = {peer: np.empty((1, count.item()), np.int64) for peer, count in counts.items()}
        transfer({peer: [np.array(list(map(len, some)))] for peer, some in sent.items()}, sizes)
        received = {peer: [np.empty(n, np.uint8) for n in sizes[peer][0]] for peer in others}
        transfer(sent, received)
        return [
            outgoing[source] if source == self.rank else _from_buffers(received[source])
            for source in sources
        ]

    def on_root(self, action: Callable[[], T]) -> T:
        """Do `action` on the root alone. All ranks get its result, or its InputError."""
        with self.together():
            result = action() if self.is_root else None
        return cast(T, self.broadcast(result))

    @contextmanager
    def together(self) -> Iterator[None]:
        """If any rank raises an InputError or OSError inside, all raise the first rank's.

        The block itself must make no collective call.
        """
        failure = None
        try:
            yield
        except (InputError, OSError) as error:
            failure = shared_error(error)
            failure.shared = self.size > 1  # a rank alone may be part of a larger job
        [from_last] = self.max(np.array([self.size - self.rank if failure else 0]))
        if from_last:
            raise cast(InputError, self.broadcast(failure, self.size - int(from_last)))

    def in_turn(self, action: Callable[[], Any]) -> None:
        """Do `action` on one rank after another, as for writing one file."""
        with self.together():
            if self.rank > 0:
                self._complete(partial(self.comm.Irecv, bytearray(), self.rank - 1, _TURN_TAG))
            try:
                action()
            except (InputError, OSError):
                self._pass_the_turn()
                raise
            self._pass_the_turn()

    def _pass_the_turn(self) -> None:
        if self.rank + 1 < self.size:
            self._complete(partial(self.comm.Isend, b"", self.rank + 1, _TURN_TAG))

    def new_comm(self) -> Any:
        """A communicator of the same ranks, whose messages cannot be mixed up with any others."""
        if self.size == 1:
            return self.comm
        with MPI_CALLS:
            comm, request = self.comm.Idup()
        self._complete(lambda: request)
        return comm

    def free_comm(self, comm: Any) -> None:
        """Give back one from `new_comm`, once none of its calls is under way."""
        if self.size > 1:
            with MPI_CALLS:
                comm.Free()

    def _complete(self, *calls: Callable[[], Any]) -> None:
        """Make nonblocking MPI calls, and serve the other ranks until all are done. Local."""
        requests: list[Any] = []

        def are_done() -> bool:
            with MPI_CALLS:
                return launch.mpi().Request.Testall(requests)

        try:
            with MPI_CALLS:
                requests.extend(call() for call in calls)
            if requests:
                self.wait(are_done)
        except BaseException:
            ABANDONED.append((calls, requests))
            raise

    def serve(self) -> float:
        """Move the services' messages, and say in how many seconds to do so again. Local."""
        signals.check()
        is_busy = any([service.progress() for service in self.services])  # noqa: C419 (serve all)
        return _BUSY_PAUSE if is_busy else _IDLE_PAUSE


def _pickled(value: Any) -> np.ndarray:
    return np.frombuffer(bytearray(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)), np.uint8)


def _buffers_of(value: Any) -> list[np.ndarray]:
    """The value pickled without its arrays, and then views of those."""
    arrays: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, 5, buffer_callback=arrays.append)
    views = [memoryview(outline), *(array.raw() for array in arrays)]
    return [np.frombuffer(view, np.uint8) for view in views]


def _from_buffers(buffers: list[np.ndarray]) -> Any:
    return pickle.loads(buffers[0].data, buffers=[each.data for each in buffers[1:]])


def run_on_threads(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """A thread for each task, this one among them. No other rank is served meanwhile.

    The threads are not those of `compute`, so a service can call it while those are at work.
    """
    jobs = [thread_pool("brief", len(tasks) - 1).submit(task) for task in tasks[1:]]
    return [tasks[0](), *(job.result() for job in jobs)]


def world_of(comm: Any) -> World:
    """For the calls that users make on all ranks: without a communicator, the whole job."""
    return World(launch.whole_job() if comm is None else comm)


@cache
def thread_pool(purpose: str, threads: int) -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(threads, f"hpcml {purpose}")


os.register_at_fork(after_in_child=thread_pool.cache_clear)  # a child has none of the threads


def pieces(array: np.ndarray) -> list[np.ndarray]:
    """Views of a contiguous array, each small enough for one MPI call."""
    flat, step = array.reshape(-1), PIECE_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]
