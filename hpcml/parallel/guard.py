"""The one guard against hangs: an error on one rank is raised on all, and a stall ends the job.

Guarded work has a communicator of its own. When a rank fails, the others stop waiting for it and
that communicator is abandoned with its unfinished calls, so the program's own stays usable.
"""

import atexit
import pickle
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hpcml import signals
from hpcml.errors import InputError, shared_error
from hpcml.parallel import activity, launch
from hpcml.parallel.launch import MPI_CALLS
from hpcml.parallel.stalls import StallWatch
from hpcml.parallel.transport import Message, Transport
from hpcml.parallel.world import World
from hpcml.settings import STALL_SECONDS

_FAILED = -1  # the subject of a message with an error
_POLL_SECONDS = 0.05


class _FailedElsewhere(BaseException):
    """Unwinds a rank past the code that handles errors of its own, up to the guard."""


class Guard:
    """Guards `world` until it is closed. Making one is collective.

    A thread answers for the rank whatever that is doing. If the rank may run a user's code, with
    MPI calls of its own, that takes MPI_THREAD_MULTIPLE. Without it the rank answers as it waits.
    """

    def __init__(self, world: World, stall_seconds: float, runs_users_code: bool = False) -> None:
        self.failure: BaseException | None = None  # this rank's own, or else the first heard of
        self._world, self._outer_comm = world, world.comm
        self._thread: threading.Thread | None = None
        self._all_have_left, self._is_closed = threading.Event(), world.size == 1
        if self._is_closed:
            return
        with signals.deferred():
            self._own = World(world.new_comm())
            self._own.hosts = world.hosts
            self._transport, self._leaving = Transport(self._own), None
            self._watch = StallWatch(self._own, self._transport, stall_seconds)
            world.comm = world.new_comm()
        world.services.append(self)
        if launch.allows_threads("MULTIPLE" if runs_users_code else "SERIALIZED"):
            self._thread = threading.Thread(target=self._answer_until_all_have_left, daemon=True)
            self._thread.start()

    def progress(self) -> bool:
        """As a service of the guarded world: end its waiting if another rank has failed."""
        if self._thread is None:
            self._poll()
        if self.failure is not None:
            raise _FailedElsewhere
        return False

    @contextmanager
    def sharing_failures(self) -> Iterator[None]:
        """What fails inside is raised on all ranks: on the others, as soon as they wait."""
        try:
            yield
        except _FailedElsewhere:
            assert self.failure is not None
            raise self.failure from None
        except (Exception, signals.Stopped) as error:
            self.report(error)
            raise

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        """As `sharing_failures`, and the guard ends with a failure."""
        try:
            with self.sharing_failures():
                yield
        except (Exception, signals.Stopped):
            self.close()
            raise
        except BaseException:  # as a second Ctrl-C or sys.exit, which must not wait
            self.leave()
            raise

    def report(self, error: BaseException) -> None:
        """Have the other ranks raise this rank's error."""
        if self._is_closed or self.failure is not None or getattr(error, "shared", False):
            return
        passed: BaseException = error
        if isinstance(error, InputError | OSError):
            passed, error.shared = shared_error(error), True  # type: ignore[union-attr]
        elif not isinstance(error, signals.Stopped):
            story = "".join(traceback.format_exception(error))
            passed = RuntimeError(f"Rank {self._world.rank} has failed.\n{story}")
        self._fail(error, passed)

    def adopt(self, failure: BaseException) -> None:
        """Fail with another guard's failure."""
        if not self._is_closed and self.failure is None:
            self._fail(failure, failure)

    def _fail(self, error: BaseException, passed: BaseException) -> None:
        with signals.deferred(), MPI_CALLS:
            self.failure, data = error, np.frombuffer(pickle.dumps(passed), np.uint8)
            for peer in set(range(self._world.size)) - {self._world.rank}:
                self._transport.send(peer, _FAILED, [data])

    def leave(self) -> None:
        """Stop taking part, without waiting. Ranks that go on waiting for this one end the job."""
        if not self._is_closed:
            self._watch.has_left = True
            self._announce_leaving()
            atexit.register(self.close)

    def close(self) -> None:
        """Collective. Afterwards `failure` is set on all ranks, if any rank has reported one."""
        if self._is_closed:
            return
        with signals.deferred():
            atexit.unregister(self.close)
            self._announce_leaving()
            self._own.wait(self._poll)
            if self._thread:
                self._thread.join()
            self._is_closed = True
            self._transport.close(self._note_failure)
            self._own.free_comm(self._own.comm)
            if self.failure is None and not self._watch.has_left:
                self._world.free_comm(self._world.comm)
            self._world.services.remove(self)
            self._world.comm = self._outer_comm

    def _announce_leaving(self) -> None:
        with MPI_CALLS:
            if self._leaving is None:
                self._leaving = self._own.comm.Ibarrier()

    def _answer_until_all_have_left(self) -> None:
        for _ in activity.polls():
            if self._all_have_left.wait(_POLL_SECONDS) or self._poll():
                return

    def _poll(self) -> bool:
        """True once all ranks have left."""
        with signals.deferred(), MPI_CALLS:
            if self._all_have_left.is_set() or (self._leaving is not None and self._leaving.Test()):
                self._all_have_left.set()
                return True
            for message in self._transport.receive():
                (self._note_failure if message.subject == _FAILED else self._watch.on_message)(
                    message
                )
            self._watch.poll()
            return False

    def _note_failure(self, message: Message) -> None:
        if message.subject == _FAILED and self.failure is None:
            self.failure = pickle.loads(message.arrays[0].data)


@contextmanager
def guarded(
    world: World, stall_seconds: float = STALL_SECONDS, runs_users_code: bool = False
) -> Iterator[World]:
    """Collective, at the start and at the end. If the world has a guard already, that one stays."""
    if any(isinstance(each, Guard) for each in world.services):
        yield world
        return
    guard = Guard(world, stall_seconds, runs_users_code)
    with guard.closed_on_failure():
        yield world
    guard.close()
    if guard.failure is not None:
        raise guard.failure
