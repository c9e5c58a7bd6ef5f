"""A billion generated tokens, K = 100, on 2 ranks with --memory 1G."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.datasets import generated
from benchmarks.measure import at_least, at_most, row, run_hpcml, sweep_seconds, table_head, train

TOKENS = int(os.environ.get("HPCML_BENCHMARK_TOKENS", 10**9))


def measure(folder: Path) -> Iterator[str]:
    text, corpus, run = generated(folder / "text.txt", TOKENS), folder / "corpus.h5", folder / "run"
    yield table_head(
        f"{TOKENS:,} tokens",
        "whole command",
        "a rank's peak memory",
        "a sweep",
        "of the rate in memory",
    )

    def report(what: str, cost, *more: str) -> str:
        return row(
            what,
            f"{cost.seconds:.0f} s",
            at_most(cost.peak_bytes / 2**30, 1, " GiB"),
            *(more or ["", ""]),
        )

    yield report(
        "`corpus build`",
        run_hpcml(
            "corpus", "build", text, "--pretokenized", "--memory", "1G", "-o", corpus, ranks=2
        ),
    )
    text.unlink()
    options = ["--topics", 100, "--eval-every", 0]
    first = train(
        corpus,
        folder / "first",
        *options,
        "--sweeps",
        1,
        "--memory",
        "1G",
        "--sync",
        "bsp",
        ranks=2,
    )
    yield report("`bsp`, from the start", first)

    options += ["--init", folder / "first"]
    cost = train(corpus, run, *options, "--sweeps", 2, ranks=2)
    in_memory = sweep_seconds(run, after=0)
    yield row(
        "all in memory",
        f"{cost.seconds:.0f} s",
        f"{cost.peak_bytes / 2**30:.2f} GiB",
        f"{in_memory:.1f} s",
        "",
    )
    options += ["--memory", "1G"]
    for what, meddle in (
        ("from the page cache", time.sleep),
        ("from the disk", _drop_cached_blocks),
    ):
        with _meanwhile(meddle):
            cost = train(corpus, run, *options, "--sweeps", 2, ranks=2)
        seconds = sweep_seconds(run, after=0)
        yield report(
            f"blocks {what}", cost, f"{seconds:.1f} s", at_least(100 * in_memory / seconds, 80, "%")
        )
    with _meanwhile(_pause_a_rank):
        cost = train(corpus, run, *options, "--sweeps", 1, "--sync", "asp", ranks=2)
    yield report("`asp`, with one rank paused for 3 s in every 15", cost)


@contextmanager
def _meanwhile(action: Callable[[float], None]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            with suppress(psutil.Error, OSError):  # the job may have ended
                action(0.3)

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _ranks() -> list[psutil.Process]:
    return [
        child
        for child in psutil.Process().children(recursive=True)
        if "PMI_RANK" in child.environ()
    ]


def _drop_cached_blocks(pause: float) -> None:
    time.sleep(pause)
    for link in (link for rank in _ranks() for link in Path(f"/proc/{rank.pid}/fd").iterdir()):
        if "/run/" in (name := os.readlink(link)) and name.endswith("(deleted)"):
            with open(link, "rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _pause_a_rank(_: float) -> None:
    time.sleep(12)
    for rank in _ranks()[-1:]:
        rank.suspend()
        time.sleep(3)
        rank.resume()
