"""Signals that ask a job to stop: INT, TERM and USR1.

Within `catching`, the first one raises `Stopped` at once, as Ctrl-C raises KeyboardInterrupt. Code
that has work to save, or must not be cut short, runs `deferred` and asks `received` when it can.
"""

import atexit
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hpcml.errors import STOPPED_EARLY

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Stopped(BaseException):
    """A signal came while there was nothing to save. Its one argument is the signal's name."""


class _State(threading.local):
    """Python runs handlers on the main thread, so on the others no signal is ever received."""

    received: str | None = None
    is_catching = False
    is_finishing = False
    is_hidden = False  # within a job that runs inside another, which will act on the signal
    deferrals = 0


_state = _State()


def received() -> str | None:
    """The name of the first signal that has come within `catching`."""
    return None if _state.is_hidden else _state.received


def finish() -> None:
    """The job has saved its work and is ending. For the rest of `catching`, nothing stops it."""
    _state.is_finishing = _state.is_catching and not _state.is_hidden


def check() -> None:
    """Raise `Stopped` if a signal has come, and is not deferred."""
    if received() and not (_state.deferrals or _state.is_finishing):
        raise Stopped(_state.received)


@contextmanager
def catching() -> Iterator[None]:
    """Handle the signals inside, and restore the program's own handlers afterwards."""
    if _state.is_catching or threading.current_thread() is not threading.main_thread():
        was_hidden, _state.is_hidden = _state.is_hidden, _state.is_hidden or _state.deferrals > 0
        try:
            yield
        finally:
            _state.is_hidden = was_hidden
        return
    previous = {number: signal.signal(number, _handle) for number in _SIGNALS}
    _state.is_catching = True
    try:
        yield
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) is _handle:
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _state.received, _state.is_catching, _state.is_finishing = None, False, False


@contextmanager
def deferred() -> Iterator[None]:
    """Inside, a signal is only noted. The caller acts on it, or calls `check` afterwards."""
    _state.deferrals += 1
    try:
        yield
    finally:
        _state.deferrals -= 1


@contextmanager
def immediate() -> Iterator[None]:
    """Inside, signals are not deferred. One that has come already is raised at the next `check`."""
    outer, _state.deferrals = _state.deferrals, 0
    try:
        yield
    finally:
        _state.deferrals = outer


def exit_stopped_early() -> NoReturn:
    """End a Python program with the status that says so.

    Once one rank has left, a launcher sends TERM to the others, whose status must stand.
    """
    atexit.register(signal.signal, signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit(STOPPED_EARLY) from None


def _handle(number: int, _: Any) -> None:
    """Launchers repeat TERM on their own, so only a second INT is taken for impatience."""
    if _state.received is None:
        _state.received = signal.Signals(number).name
        check()
    elif number == signal.SIGINT and _state.received == "SIGINT":
        raise KeyboardInterrupt


def _shield_child() -> None:
    """Slurm sends TERM to every process of a job, such as a DataLoader's workers.

    They must outlive the rank's last snapshot, so they obey only a TERM from the rank itself.
    """
    if not (_state.is_catching and hasattr(signal, "sigwaitinfo")):
        return
    _state.deferrals, parent = 1, os.getppid()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def await_the_parents_signal() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent and os.getppid() == parent:
            pass
        os._exit(0)

    threading.Thread(target=await_the_parents_signal, daemon=True).start()


os.register_at_fork(after_in_child=_shield_child)
