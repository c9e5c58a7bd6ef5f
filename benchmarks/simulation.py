"""The figures' simulation against real runs between test hosts.

Like `network`, it needs root and iproute2. Hosts beyond the cores get slow links, so that they wait
for the network and not for a core.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import lda_split
from benchmarks.hosts import OVER_THE_LINK, hosts
from benchmarks.measure import BIN, prepared, row, run, table_head, train
from hpcml.figures.kit.cluster import Cost, lda_traffic, simulated
from hpcml.figures.kit.lab import history_of
from hpcml.figures.kit.network import GIGABIT
from hpcml.figures.synchronisation import batched_seconds
from hpcml.parallel.launch import CROWDED

_WORDS, _TOPICS = 20_000, 1000


def measure(folder: Path) -> Iterator[str]:
    yield table_head("job", "hosts", "Mbit/s", "real", "simulated", "real over simulated")
    for what, count, megabits, real, predicted in (*_exchanges(folder), *_sweeps(folder)):
        times = f"{real:.2f} s", f"{predicted:.2f} s", f"{real / predicted:.2f}"
        yield row(what, count, megabits, *times)


def _exchanges(folder: Path) -> Iterator[tuple]:
    for count, all_peers in ((2, [1]), (4, [1, 3]), (8, [1, 2, 4, 7])):
        with hosts(folder, count, "100mbit") as mpirun:
            for peers in all_peers:
                job = ["-m", "hpcml.figures.kit.jobs", "synchronise", _WORDS, _WORDS, peers]
                real = run([*mpirun, sys.executable, *job], 2, **OVER_THE_LINK, **CROWDED).output
                predicted = batched_seconds(_WORDS, count, peers, GIGABIT / 10)
                yield f"{_WORDS:,} words, r = {peers}", count, 100, float(real), predicted


def _sweeps(folder: Path) -> Iterator[tuple]:
    corpus, output = prepared(lda_split("mix").train), folder / "run"
    options = ["--topics", _TOPICS, "--alpha", 0.05, "--beta", 0.01, "--sweeps", 12]
    options += ["--eval-every", 0]
    costs = {}
    for ranks in (1, 2, 8):
        train(corpus, output, *options, ranks=ranks, cores=min(ranks, 2))
        costs[ranks] = Cost.of_step(history_of(output), ranks)
    for count, megabits in ((2, 1000), (2, 50), (8, 50)):
        with hosts(folder, count, f"{megabits}mbit") as mpirun:
            words = ["lda", "train", corpus, "-o", output, "--overwrite", *options]
            run([*mpirun, BIN / "hpcml", *words], 2, **OVER_THE_LINK, **CROWDED)
        real = Cost.of_step(history_of(output), count)
        predicted = simulated(costs, count, lda_traffic(_TOPICS), GIGABIT * megabits / 1000)
        yield f"a sweep of mix, K = {_TOPICS:,}", count, megabits, real.seconds, predicted.seconds
