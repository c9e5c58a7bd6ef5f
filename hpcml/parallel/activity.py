"""Whether this process is waiting for other ranks, working, or doing nothing."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_waiting_since: dict[int, float] = {}  # by thread
_polling_seconds = Counter[int]()  # of CPU time, by thread


@contextmanager
def waiting() -> Iterator[None]:
    """Inside, this thread waits for other ranks."""
    _waiting_since[threading.get_ident()] = time.monotonic()
    try:
        yield
    finally:
        _waiting_since.pop(threading.get_ident(), None)


def waiting_since() -> float | None:
    """When the latest wait began, if any thread is waiting."""
    return max(_waiting_since.copy().values(), default=None)


def polls() -> Iterator[int]:
    """0, 1, 2, ... for a loop that polls. The loop's own CPU time does not count as work."""
    thread, before, count = threading.get_ident(), time.thread_time(), 0
    while True:
        yield count
        now = time.thread_time()
        _polling_seconds[thread] += now - before  # type: ignore[assignment]
        before, count = now, count + 1


def work_seconds() -> float:
    """The CPU time so far of this process."""
    return time.process_time() - sum(_polling_seconds.copy().values())


def childrens_seconds() -> float:
    """The CPU time of its children, such as a data loader's workers.

    It reads every process of the host, which takes long while another thread wants the GIL.
    """
    return sum(cpu_seconds(child.pid) for child in psutil.Process().children(recursive=True))


def cpu_seconds(pid: int) -> float:
    """Of a process on this host. Zero if it cannot be seen."""
    with suppress(psutil.Error):
        return sum(psutil.Process(pid).cpu_times()[:4])
    return 0.0
