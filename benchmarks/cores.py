"""A default LDA command on many cores: the critical path, which is a bound, and real runs.

The critical path leaves out the memory's bandwidth, the GIL and the waking of threads, so real
cores gain less. The run on 60M tokens is stopped after 21 sweeps; the last 20 stand for the rest.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import generated, lda_split
from benchmarks.measure import CORES, at_least, prepared, row, run, table_head, train
from hpcml.lda.settings import LdaSettings

_TOPICS, _MEASURED_SWEEPS = (100, 1000), 21


def critical_path(corpus: Path, folder: Path, topics: int, threads: int, sweeps: int) -> float:
    """The seconds of the whole command with all its default sweeps."""
    words = ["lda", "train", corpus, "-o", folder, "--overwrite", "--topics", topics]
    words += ["--sweeps", sweeps]
    cost = run([sys.executable, "-m", "benchmarks.critical_path", threads, *words])
    saved, at_steps = json.loads(cost.output).values()
    later_sweep = (at_steps[-1] - at_steps[-21]) / 20  # with one evaluation, as any 20 have
    return cost.seconds - saved + (LdaSettings.sweeps - sweeps) * later_sweep


def measure(folder: Path) -> Iterator[str]:
    mix, output = prepared(lda_split("mix").train), folder / "run"
    train(mix, output, "--topics", 100, "--sweeps", 2, cores=2)  # so that all is compiled
    train(mix, output, "--topics", 100, "--sweeps", 2, ranks=2)
    yield table_head("corpus", "K", "cores", "how", "whole command", "against one core")
    for topics in _TOPICS:
        one = train(mix, output, "--topics", topics).seconds
        yield row("mix", f"{topics:,}", 1, "measured", f"{one:.1f} s", "")
        for cores in (n for n in (2, 4, 8, 16) if n <= len(CORES)):
            for how, layout in (("threads", {"cores": cores}), ("ranks", {"ranks": cores})):
                seconds = train(mix, output, "--topics", topics, **layout).seconds
                gain = at_least(one / seconds, 1.8) if cores == 2 else f"{one / seconds:.3g}x"
                yield row("mix", f"{topics:,}", cores, f"measured, {how}", f"{seconds:.1f} s", gain)
        path = critical_path(mix, output, topics, 16, LdaSettings.sweeps)
        yield row("mix", f"{topics:,}", 16, "a bound", f"{path:.1f} s", at_least(one / path, 10))
    large = prepared(generated(folder / "large.txt", 60 * 10**6))
    for topics in _TOPICS:
        one = critical_path(large, output, topics, 1, _MEASURED_SWEEPS)
        yield row("60M generated tokens", f"{topics:,}", 1, "extrapolated", f"{one:.0f} s", "")
        for threads, target in ((16, 13), (64, 35)):
            path = critical_path(large, output, topics, threads, _MEASURED_SWEEPS)
            cells = threads, "a bound", f"{path:.1f} s", at_least(one / path, target)
            yield row("60M generated tokens", f"{topics:,}", *cells)
