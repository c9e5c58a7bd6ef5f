"""LDA between test hosts on a slow link, against release 0.1.0.

The hosts share this machine's cores. Times are of whole commands, with a random start and one
evaluation. The release is taken from git, so this needs a clone.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.datasets import CACHE, lda_split
from benchmarks.hosts import OVER_THE_LINK, bytes_sent, hosts
from benchmarks.measure import (
    CORES,
    Cost,
    at_least,
    at_most,
    metrics,
    perplexity,
    prepared,
    row,
    run,
    sweep_seconds,
    table_head,
)
from hpcml.data.corpus import Corpus
from hpcml.figures.kit.large_sweep import exchanged, seconds_of_sweep
from hpcml.figures.kit.network import GIGABIT
from hpcml.parallel.launch import CROWDED
from hpcml.runs.snapshots import Snapshot, snapshot_folders

_ROOT, _RELEASE = Path(__file__).parents[1], "7fa13f1"
_SWEEPS, _TOPICS = 40, 1000
_SMALL_MEMORY = "355M"  # in which a rank's half of mix does not fit


def release() -> Path:
    if not (folder := CACHE / f"hpcml-{_RELEASE}").exists():
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", _ROOT, folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "--quiet", _RELEASE], check=True)
    return folder


def train(code: Path, mpirun: list, output: Path, *options: Any) -> Cost:
    words = ["lda", "train", prepared(lda_split("mix").train), "-o", output, "--overwrite"]
    words += [
        "--init",
        "random",
        "--eval-every",
        1000,
        "--threads",
        1,
        "--topics",
        _TOPICS,
        *options,
    ]
    crowded = CROWDED if mpirun[-1] > len(CORES) else {}
    command = [*mpirun, sys.executable, "-P", "-m", "hpcml", *words]
    return run(command, len(CORES), PYTHONPATH=str(code), **OVER_THE_LINK, **crowded)


def bytes_a_sweep(code: Path, mpirun: list, output: Path, *options: Any) -> float:
    """By the link's counters: what sweeps 11 to 20 add to a run."""
    sent = []
    for sweeps in (10, 20):
        before = bytes_sent()
        train(code, mpirun, output, "--sweeps", sweeps, *options)
        sent.append(bytes_sent() - before)
    return (sent[1] - sent[0]) / 10


def traffic(folder: Path) -> Iterator[str]:
    yield table_head(
        "mix on 2 hosts, 1 Gbit/s",
        "bytes a sweep, 0.1.0",
        "now",
        "of those",
        "a sweep, 0.1.0",
        "now",
    )
    output, in_memory = folder / "run", {}
    with hosts(folder) as mpirun:
        for topics, target in ((_TOPICS, 1 / 3), (10**6, 1 / 4)):
            sent, seconds = [], []
            for code in (release(), _ROOT):
                sent.append(bytes_a_sweep(code, mpirun, output, "--topics", topics))
                seconds.append(f"{sweep_seconds(output, 10):.2f} s")
            in_memory[topics], share = sent[1], at_most(sent[1] / sent[0], round(target, 3))
            yield row(f"K = {topics:,}", *(f"{n / 1e6:.1f} MB" for n in sent), share, *seconds)
        spilled = bytes_a_sweep(_ROOT, mpirun, output, "--memory", _SMALL_MEMORY)
        share = at_most(spilled / in_memory[_TOPICS], 1.2, "x those in memory")
        seconds = f"{sweep_seconds(output, 10):.2f} s"
        yield row(
            f"K = {_TOPICS:,}, out of core", "", f"{spilled / 1e6:.1f} MB", share, "", seconds
        )


def prediction(folder: Path) -> Iterator[str]:
    """Figure 13's formula, given the run's own cells, rounds and seconds of computing."""
    yield table_head("out of core, 2 hosts", "rounds", "a sweep", "figure 13's formula", "off by")
    output = folder / "run"
    with closing(Corpus(prepared(lda_split("mix").train))) as corpus:
        word_counts = corpus.word_counts()
    for megabits in (20, 100):
        with hosts(folder, 2, f"{megabits}mbit") as mpirun:
            cost = train(_ROOT, mpirun, output, "--memory", _SMALL_MEMORY, "--sweeps", 20)
        [rounds] = map(int, re.findall(r"keeps its (\d+) blocks", cost.notes))
        cells = Snapshot(snapshot_folders(output)[0]).rows("word_cells")
        job = (
            sweep_seconds(output, 14, ["compute", "io"]),
            exchanged(word_counts, cells, _TOPICS, 2),
        )
        predicted = seconds_of_sweep(*job, rounds, 1, 2, GIGABIT * megabits / 1000)
        real = sweep_seconds(output, 14)
        off = at_most(100 * abs(predicted / real - 1), 25, "%")
        yield row(f"{megabits} Mbit/s", rounds, f"{real:.2f} s", f"{predicted:.2f} s", off)


def time_to_quality(folder: Path, count: int, megabits: int) -> str:
    """The sweeps are raised by 4 at a time, until they give the release's perplexity."""
    output, test = folder / "run", lda_split("mix").test
    with hosts(folder, count, f"{megabits}mbit") as mpirun:
        theirs = train(release(), mpirun, output, "--sweeps", _SWEEPS).seconds
        target = perplexity(output, test)
        for sweeps in range(_SWEEPS // 2, 2 * _SWEEPS, 4):
            ours = train(_ROOT, mpirun, output, "--sweeps", sweeps).seconds
            if (reached := perplexity(output, test)) <= target:
                break
    passes = metrics(output)[-1].get("extra_passes", 0)
    old = f"{theirs:.0f} s to {target:,.0f}"
    new = f"{ours:.0f} s to {reached:,.0f}: {sweeps} sweeps and {passes:.0f} extra passes"
    return row(f"{count} at {megabits} Mbit/s", old, new, at_least(theirs / ours, 4))


def measure(folder: Path) -> Iterator[str]:
    yield from traffic(folder)
    yield ""
    yield from prediction(folder)
    yield ""
    yield table_head("hosts, K = 1,000", f"perplexity in 0.1.0's {_SWEEPS} sweeps", "now", "sooner")
    yield time_to_quality(folder, 4, 10)
    yield time_to_quality(folder, 8, 20)
