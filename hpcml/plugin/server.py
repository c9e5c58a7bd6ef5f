"""A thread that serves the other ranks while the user's own code runs."""

import atexit
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, TypeVar

from hpcml.errors import InputError
from hpcml.parallel import activity, launch
from hpcml.parallel.clock import Clock
from hpcml.parallel.exchange import open_exchange
from hpcml.parallel.world import ABANDONED, World
from hpcml.runs.settings import SyncSettings

T = TypeVar("T")


class Server:
    """It has a communicator of its own, and makes all MPI calls on it. Making one is collective."""

    def __init__(self, world: World, settings: SyncSettings) -> None:
        with world.together():
            if world.size > 1 and not launch.allows_threads("MULTIPLE"):
                raise InputError(
                    "A Table, and the modes ssp and asp, need MPI_THREAD_MULTIPLE, which MPI was "
                    "not started with. Leave mpi4py's thread level alone, or use another MPI."
                )
        if world.size > 1:
            # mpi4py's first such call holds the GIL while it waits, which would stop the thread.
            world.barrier()
            world.comm.allreduce(0)
        self._stack, self._staleness = ExitStack(), settings.staleness_bound
        self.world = World(world.new_comm())
        self.world.services += world.services  # its guard
        self._stack.callback(world.free_comm, self.world.comm)
        self.exchange = self._stack.enter_context(
            open_exchange(self.world, settings.peers, settings.schedule)
        )
        self.clock = Clock(self.exchange, self._staleness)
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = (
            queue.SimpleQueue()
        )
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        if world.size > 1:
            self._thread.start()
            atexit.register(self.close)  # a loop that is left early does not close it

    def call(self, action: Callable[[], T]) -> T:
        """Do it on the thread, and wait."""
        return self.start(action).result()

    def start(self, action: Callable[[], T]) -> Future[T]:
        result = Future[T]()
        if self._thread.is_alive():
            self._calls.put((action, result))
        else:
            result.set_result(action())
        return result

    def meet(self) -> None:
        """Collective, on the thread. Ranks may come after unequal numbers of clocks."""
        self.clock.retire()
        self.exchange.settle()
        self.clock = Clock(self.exchange, self._staleness)

    def close(self) -> None:
        """Collective, unless a rank has failed."""
        atexit.unregister(self.close)
        if self._failure is None:
            self._failure = self.start(self.meet).exception()
        if self._thread.is_alive():
            self._calls.put(None)
            self._thread.join()
        if self._failure is None:
            self._stack.close()
        else:
            ABANDONED.append(self)

    def _serve(self) -> None:
        for _ in activity.polls():
            try:
                call = self._calls.get(timeout=None if self._failure else self.world.serve())
            except queue.Empty:
                continue
            except BaseException as error:  # every call from now on raises it
                self._failure = error
                continue
            if call is None:
                return
            action, result = call
            try:
                if self._failure:
                    raise self._failure
                result.set_result(action())
            except BaseException as error:
                result.set_exception(error)
