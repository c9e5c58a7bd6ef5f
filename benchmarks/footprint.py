"""Start-up, memory, corpus building, and what the defaults cost."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import generated, lda_split, raw_mix
from benchmarks.measure import (
    at_least,
    at_most,
    metrics,
    prepared,
    row,
    run,
    run_hpcml,
    sweep_seconds,
    table_head,
    train,
)

COUNT_VECTORIZER = """
import sys
from sklearn.feature_extraction.text import CountVectorizer
CountVectorizer(stop_words="english").fit_transform(open(sys.argv[1], encoding="utf-8"))
"""


def measure(folder: Path) -> Iterator[str]:
    yield table_head("what", "figure")
    for part in (_start_up, _building, _memory, _defaults, _using):
        yield from (row(*cells) for cells in part(folder))


def _start_up(folder: Path) -> Iterator[tuple[str, str]]:
    yield "`hpcml --help`", at_most(min(run_hpcml("--help").seconds for _ in range(3)), 0.3, " s")
    small = folder / "small.txt"
    small.write_text("".join(raw_mix().read_text().splitlines(keepends=True)[:500]))
    cache = {"HPCML_CACHE": str(folder / "cache")}
    cold, warm = (train(small, folder / "run", "--topics", 20, **cache) for _ in range(2))
    yield "500 raw documents, K = 20, 200 sweeps", at_most(warm.seconds, 2, " s")
    yield "the same with nothing compiled yet", f"{cold.seconds:.1f} s"


def _building(folder: Path) -> Iterator[tuple[str, str]]:
    build = ["corpus", "build", raw_mix(), "-o", folder / "mix.h5"]
    ours = min(run_hpcml(*build, ranks=2).seconds for _ in range(2))
    theirs = run([sys.executable, "-c", COUNT_VECTORIZER, raw_mix()], cores=2).seconds
    what = f"`corpus build` of raw mix on 2 ranks ({ours:.2f} s); CountVectorizer ({theirs:.1f} s)"
    yield what, at_least(theirs / ours, 3)


def _memory(folder: Path) -> Iterator[tuple[str, str]]:
    costs = []
    for tokens in (10**7, 10**8):
        corpus = prepared(generated(folder / f"{tokens}.txt", tokens))
        peak = train(corpus, folder / "run", "--topics", 100, "--sweeps", 3).peak_bytes
        costs.append((peak, sweep_seconds(folder / "run") / tokens))
    (small, quick), (large, slow) = costs
    per_token = at_most((large - small) / 9e7, 16, " bytes")
    yield f"memory for each further token, from 10M ({small >> 20} MiB) to 100M, K = 100", per_token
    yield (
        f"time a token at 100M, over the {1e9 * quick:.0f} ns at 10M",
        at_most(slow / quick, 1.3, "x"),
    )


def _defaults(folder: Path) -> Iterator[tuple[str, str]]:
    corpus, run = prepared(lda_split("mix").train), folder / "run"
    for topics in (100, 1000):
        train(corpus, run, "--topics", topics, "--sweeps", 23)
        steps = metrics(run)
        plain, learning = (sum(each["compute"] for each in steps[first:22:2]) for first in (13, 12))
        plain = (plain + sum(each["compute"] for each in steps[11:20:2])) / 2
        added = at_most(100 * (learning - plain) / (2 * plain), 10, "%")
        yield f"learning the priors, in every second sweep, K = {topics:,}", added
    yield "a snapshot of that run, of the default 600 s", at_most(steps[-1]["io"] / 6, 2, "%")


def _using(folder: Path) -> Iterator[tuple[str, str]]:
    split, output = lda_split("mix"), ["-o", folder / "output"]
    for what, command, *words in [
        ("", "topics"),
        (" of 2,000 documents", "evaluate", split.test),
        (" of 2,000 documents", "infer", split.test, *output),
        (" as MALLET's counts", "export", "--format", "mallet-counts", *output),
        (" as MALLET's state", "export", "--format", "mallet-state", "-o", folder / "state.gz"),
        (" of 55,500 x 1,000 shares", "export", "--format", "shares", *output),
        ("", "report", *output),
    ]:
        seconds = min(run_hpcml("lda", command, folder / "run", *words).seconds for _ in range(2))
        yield f"`lda {command}`{what}, K = 1,000", f"{seconds:.1f} s"
