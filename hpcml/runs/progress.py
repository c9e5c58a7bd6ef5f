"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import logging
import os
import sys
import time

import psutil
from tqdm import tqdm

from hpcml.errors import log

_SECONDS_BETWEEN_LINES = 10


def _reaches_a_terminal() -> bool:
    """A launcher gives its ranks pipes, and passes on what they write to its own stream."""
    if sys.stderr.isatty():
        return True
    try:
        parents = psutil.Process().parents()
        launcher = next(
            each for each in parents if each.name().startswith(("mpiexec", "mpirun", "prterun"))
        )
        if psutil.LINUX:
            return os.readlink(f"/proc/{launcher.pid}/fd/2").startswith(("/dev/pts", "/dev/tty"))
        # Without /proc, as on macOS: it runs in a terminal, and its stream is not a plain file.
        return bool(launcher.terminal()) and all(file.fd != 2 for file in launcher.open_files())
    except (StopIteration, OSError, psutil.Error):
        return False


class Progress:
    """Silent off the root, and unless hpcml's notes are shown."""

    def __init__(self, unit: str, done: int, total: int, items: str, shown: bool) -> None:
        self._unit, self._first, self._total, self._items = unit, done, total, items
        self._shown = shown and log.isEnabledFor(logging.INFO)
        self._start, self._last_line = time.monotonic(), -float("inf")
        self._bar = None
        if self._shown and _reaches_a_terminal():
            layout = "{percentage:3.0f}%|{bar:20}| {unit} {n}/{total}, {remaining} left{postfix}"
            self._bar = tqdm(total=total, initial=done, unit=unit, bar_format=layout, ncols=120)

    def update(self, step: int, rate: float, quality: dict[str, float], is_last: bool) -> None:
        if not self._shown:
            return
        now, self._total = time.monotonic(), step if is_last else self._total
        figures = [f"{tqdm.format_sizeof(rate)} {self._items}/s"]
        figures += [f"{name.replace('_', ' ')} {value:.5g}" for name, value in quality.items()]
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.set_postfix_str(", ".join(figures), refresh=False)
            self._bar.update()
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES or is_last:
            left = tqdm.format_interval(
                (now - self._start) / (step - self._first) * (self._total - step)
            )
            log.info(", ".join([f"{self._unit} {step}/{self._total}", f"{left} left", *figures]))
            self._last_line = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
