"""LDA's bytes between two test hosts, against release 0.1.0, and figure 13's formula."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.datasets import lda_split
from benchmarks.hosts import bytes_sent, hosts
from benchmarks.measure import at_most, prepared, row, sweep_seconds, table_head
from benchmarks.slow_link import CHECKOUT, TOPICS, release, train
from hpcml.data.corpus import Corpus
from hpcml.figures.kit.large_sweep import exchanged, seconds_of_sweep
from hpcml.figures.kit.network import GIGABIT
from hpcml.runs.snapshots import Snapshot, snapshot_folders

_SMALL_MEMORIES = ("375M", "355M")  # too small for a rank's half of mix; 352M is the least allowed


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
        for topics, target in ((TOPICS, 1 / 3), (10**6, 1 / 4)):
            sent, seconds = [], []
            for code in (release(), CHECKOUT):
                sent.append(bytes_a_sweep(code, mpirun, output, "--topics", topics))
                seconds.append(f"{sweep_seconds(output, 10):.2f} s")
            in_memory[topics], share = sent[1], at_most(sent[1] / sent[0], round(target, 3))
            yield row(f"K = {topics:,}", *(f"{n / 1e6:.1f} MB" for n in sent), share, *seconds)
        for memory in _SMALL_MEMORIES:
            spilled = bytes_a_sweep(CHECKOUT, mpirun, output, "--memory", memory)
            share = at_most(spilled / in_memory[TOPICS], 1.2, "x") + " of those in memory"
            cells = f"{spilled / 1e6:.1f} MB", share, "", f"{sweep_seconds(output, 10):.2f} s"
            yield row(f"K = {TOPICS:,}, out of core in {memory}", "", *cells)


def prediction(folder: Path) -> Iterator[str]:
    """Figure 13's formula, given the run's own cells, rounds and seconds of computing."""
    yield table_head("out of core, 2 hosts", "rounds", "a sweep", "figure 13's formula", "off by")
    output = folder / "run"
    with closing(Corpus(prepared(lda_split("mix").train))) as corpus:
        word_counts = corpus.word_counts()
    for megabits in (5, 20):
        with hosts(folder, 2, f"{megabits}mbit") as mpirun:
            cost = train(CHECKOUT, mpirun, output, "--memory", _SMALL_MEMORIES[0], "--sweeps", 20)
        [rounds] = map(int, re.findall(r"keeps its (\d+) blocks", cost.notes))
        cells = Snapshot(snapshot_folders(output)[0]).rows("word_cells")
        job = (
            sweep_seconds(output, 14, ["compute", "io"]),
            exchanged(word_counts, cells, TOPICS, 2),
        )
        predicted = seconds_of_sweep(*job, rounds, 1, 2, GIGABIT * megabits / 1000)
        real = sweep_seconds(output, 14)
        off = at_most(100 * abs(predicted / real - 1), 25, "%")
        yield row(f"{megabits} Mbit/s", rounds, f"{real:.2f} s", f"{predicted:.2f} s", off)


def measure(folder: Path) -> Iterator[str]:
    yield from traffic(folder)
    yield ""
    yield from prediction(folder)
