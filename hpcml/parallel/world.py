"""The ranks of a job, and their collective calls.

One thread makes all MPI calls. MPI moves nothing unless it is called, so that thread never
blocks: it polls in `wait` and `compute`, and serves the other ranks in between.
"""

import itertools
import os
import pickle
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from hpcml.errors import InputError, describe, log
from hpcml.parallel import launch

T = TypeVar("T")

PIECE_BYTES = 2**30  # many MPI libraries refuse a count of 2^31
_EAGER_POLLS = 100  # before a waiting rank starts to sleep
_BUSY_PAUSE = 5e-4
_IDLE_PAUSE = 2e-3


class Service(Protocol):
    def progress(self) -> bool:
        """Move messages without blocking. True while any are under way."""


class World:
    """Methods are collective unless they say otherwise."""

    def __init__(self, comm: Any = None) -> None:
        """The ranks of an mpi4py communicator; without one, this process alone."""
        self.comm = launch.mpi().COMM_SELF if comm is None else comm
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self.services: list[Service] = []
        self.spent: Counter[str] = Counter()  # seconds of "wait" and "io", and "bytes_sent"
        self.waiting_since: float | None = None
        if self.size > 1:
            launch.abort_on_uncaught_errors()

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @cached_property
    def hosts(self) -> list[str]:
        """Each rank's host. Collective on first use."""
        return self.allgather(launch.mpi().Get_processor_name())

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
        self.waiting_since = time.monotonic()
        with self.timed("wait"):
            for polls in itertools.count():
                self.serve()
                if ready():
                    break
                if polls < _EAGER_POLLS:
                    os.sched_yield()
                else:  # spinning would starve the ranks that share this core
                    time.sleep(min(1e-6 * (polls - _EAGER_POLLS), _IDLE_PAUSE))
        self.waiting_since = None

    def compute(self, tasks: Sequence[Callable[[], T]], threads: int = 1) -> list[T]:
        """Run tasks that release the GIL on worker threads, serving the other ranks. Local."""
        if self.size == 1 and threads == 1:
            return [task() for task in tasks]
        return self.results([_workers(threads).submit(task) for task in tasks])

    def ahead(self, tasks: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
        """The tasks' results in order. Several threads do the next few meanwhile. Local."""
        if threads == 1:
            yield from (self.compute([task])[0] for task in tasks)
            return
        jobs: deque[futures.Future[T]] = deque()
        for task in tasks:
            jobs.append(_workers(threads).submit(task))
            if len(jobs) > threads:
                yield self.results([jobs.popleft()])[0]
        yield from self.results(jobs)

    def results(self, jobs: Sequence[futures.Future[T]]) -> list[T]:
        """Serve the other ranks until other threads have done `jobs`. Local."""
        for job in jobs if self.size > 1 else ():
            done = threading.Lock()
            done.acquire()
            job.add_done_callback(lambda _, done=done: done.release())  # type: ignore[misc]
            while not done.acquire(timeout=self.serve()):
                pass
        return [job.result() for job in jobs]

    def barrier(self) -> None:
        self.wait(self.comm.Ibarrier().Test)

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Allreduce a contiguous array in place."""
        return self._reduce(array, launch.mpi().SUM)

    def max(self, array: np.ndarray) -> np.ndarray:
        """Likewise."""
        return self._reduce(array, launch.mpi().MAX)

    def _reduce(self, array: np.ndarray, operation: Any) -> np.ndarray:
        for piece in pieces(array) if self.size > 1 else ():
            self.wait(self.comm.Iallreduce(launch.mpi().IN_PLACE, piece, operation).Test)
        # What a bandwidth-optimal Allreduce sends.
        self.spent["bytes_sent"] += 2 * array.nbytes * (self.size - 1) // self.size
        return array

    def agreed(self, array: np.ndarray) -> np.ndarray:
        """Give a contiguous array the root's values, in place."""
        for piece in pieces(array) if self.size > 1 else ():
            self.wait(self.comm.Ibcast(piece).Test)
        return array

    def allgather(self, value: T) -> list[T]:
        """For Python values of up to 2 GiB in all. The blocking call would spin, and not serve."""
        if self.size == 1:
            return [value]
        own, sizes = pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.empty(self.size, np.int64)
        self.wait(self.comm.Iallgather(np.array([len(own)]), sizes).Test)
        self.spent["bytes_sent"] += len(own) * (self.size - 1)
        joined, starts = np.empty(sizes.sum(), np.uint8), np.cumsum([0, *sizes])
        self.wait(self.comm.Iallgatherv(own, (joined, sizes)).Test)
        return [pickle.loads(joined[start:end].data) for start, end in itertools.pairwise(starts)]

    def gather(self, value: T) -> list[T]:
        """Empty but on the root."""
        self.barrier()  # so that no rank blocks in MPI while another needs its service
        return self.comm.gather(value) or []

    def alltoall(self, values: Sequence[T]) -> list[T]:
        """Send values[r] to rank r, and return what each rank sent here."""
        self.barrier()
        if self.size == 1:
            return list(values)
        from mpi4py.util.pkl5 import Intracomm  # sends arrays uncopied, and past 2 GiB

        return Intracomm(self.comm).alltoall(values)

    def on_root(self, action: Callable[[], T]) -> T:
        """Do `action` on the root alone. All ranks get its result, or its InputError."""
        with self.together():
            result = action() if self.is_root else None
        return cast(T, self.allgather(result)[0])

    @contextmanager
    def together(self) -> Iterator[None]:
        """If any rank raises an InputError or OSError inside, all raise the first rank's.

        The block itself must make no collective call.
        """
        message = None
        try:
            yield
        except (InputError, OSError) as error:
            message = describe(error)
        messages = [each for each in self.allgather(message) if each is not None]
        if messages:
            failure = InputError(messages[0])
            failure.shared = True
            raise failure

    def in_turn(self, action: Callable[[], Any]) -> None:
        """Do `action` on one rank after another, as for writing one file."""
        with self.together(), self.private_comm() as comm:
            if self.rank > 0:
                self.wait(comm.Irecv(bytearray(), self.rank - 1).Test)
            try:
                action()
            finally:
                if self.rank + 1 < self.size:
                    comm.Send(b"", self.rank + 1)

    @contextmanager
    def private_comm(self) -> Iterator[Any]:
        """For messages that must not be mixed up with anyone else's."""
        comm, request = self.comm.Idup()
        self.wait(request.Test)
        try:
            yield comm
        finally:
            comm.Free()

    def serve(self) -> float:
        """Move the services' messages, and say in how many seconds to do so again. Local."""
        is_busy = any([service.progress() for service in self.services])  # noqa: C419 (serve all)
        return _BUSY_PAUSE if is_busy else _IDLE_PAUSE


def run_on_threads(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """A thread for each task, this one among them. No other rank is served meanwhile."""
    jobs = [_workers(len(tasks)).submit(task) for task in tasks[1:]]
    return [tasks[0](), *(job.result() for job in jobs)]


def world_of(comm: Any) -> World:
    """For the calls that users make on all ranks: without a communicator, the whole job."""
    return World(launch.whole_job() if comm is None else comm)


@cache
def _workers(threads: int) -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(threads)


os.register_at_fork(after_in_child=_workers.cache_clear)  # a child has none of the threads


def pieces(array: np.ndarray) -> list[np.ndarray]:
    """Views of a contiguous array, each small enough for one MPI call."""
    flat, step = array.reshape(-1), PIECE_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]
