"""Perplexity after 100 sweeps as ranks are added.

Ranks beyond the machine's cores show what stale counts cost in quality, not speed.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import lda_split
from benchmarks.measure import CORES, at_most, perplexity, prepared, row, table_head, train
from benchmarks.other_tools import Case


def measure(folder: Path) -> Iterator[str]:
    yield table_head("corpus, K = 100", "ranks", "perplexity", "above one rank's")
    for shape in ("mix", "sorted"):
        split, options, scores = lda_split(shape), Case(shape, 100, 0.1).options(), []
        for ranks in (1, 8, 32):
            how = {"ranks": ranks, "cores": len(CORES)}
            train(prepared(split.train), folder / "run", *options, "--sweeps", 100, **how)
            scores.append(perplexity(folder / "run", split.test))
            excess = at_most(100 * (scores[-1] / scores[0] - 1), 2, "%") if ranks > 1 else ""
            yield row(shape, ranks, f"{scores[-1]:,.0f}", excess)
