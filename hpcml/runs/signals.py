"""Signals that ask a job to stop at a snapshot."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def noting_signals() -> Iterator[list[str]]:
    """A list that gains the name of each signal that comes. A second Ctrl-C is not held back.

    Launchers repeat TERM on their own, so only INT is taken for impatience.
    """
    received: list[str] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and "SIGINT" in received:
            raise KeyboardInterrupt
        received.append(signal.Signals(number).name)

    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _SIGNALS if on_main_thread}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
