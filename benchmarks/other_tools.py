"""Running MALLET and tomotopy, and scoring their models as hpcml's own are scored."""

import math
import os
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.datasets import Split
from benchmarks.measure import CORES, run
from hpcml.data.corpus import Chunk
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.rows import SparseRows
from hpcml.lda.analysis.inference import Model, perplexity
from hpcml.parallel.world import World

BETA = 0.01


class Case(NamedTuple):
    shape: str
    topics: int
    alpha: float
    sweeps: int = 100  # of MALLET's, which set the quality to reach

    def options(self) -> list[Any]:
        return ["--topics", self.topics, "--alpha", self.alpha, "--beta", BETA]


def score(counts: sparse.csr_array, words: list[str], split: Split, case: Case) -> float:
    """Held-out perplexity of a [words, topics] matrix."""
    ids = {word: index for index, word in enumerate(words)}
    lines = split.test.read_text().splitlines()
    documents = [[ids[word] for word in line.split() if word in ids] for line in lines]
    tokens = np.concatenate(documents).astype(np.int32)
    cells = np.column_stack([counts.indices, counts.data]).astype(np.int32)
    rows = SparseRows(counts.indptr.astype(np.int64), cells)
    alpha = np.full(case.topics, case.alpha)
    model = Model(rows.take, counts.sum(axis=0), alpha, BETA, counts.sum(axis=1))
    return perplexity(model, [Chunk(0, 0, starts_of(list(map(len, documents))), tokens)], World())


def _mallet(tool: str, *options: Any) -> float:
    """By its classes, since its script limits the heap to 1 GB."""
    script = shutil.which("mallet")
    if script is None:
        raise SystemExit("Put MALLET on the PATH: `micromamba install -c conda-forge mallet`.")
    home = Path(script).resolve().parents[1]
    classes = ":".join(map(str, [*home.rglob("mallet*.jar"), *home.rglob("class")]))
    return run(["java", "-Xmx8g", "-cp", classes, f"cc.mallet.{tool}", *options]).seconds


def train_mallet(split: Split, case: Case, folder: Path) -> tuple[float, float]:
    """The seconds that its training command takes, and the perplexity that it reaches."""
    instances, output = split.train.with_suffix(".mallet"), folder / "counts.txt"
    if not instances.exists():
        _mallet(
            "classify.tui.Csv2Vectors",
            *("--input", split.train, "--output", instances, "--keep-sequence"),
            *(
                "--token-regex",
                r"\S+",
                "--line-regex",
                "^(.*)$",
                "--name",
                0,
                "--label",
                0,
                "--data",
                1,
            ),
        )
    seconds = _mallet(
        "topics.tui.TopicTrainer",
        *("--input", instances, "--num-topics", case.topics, "--num-iterations", case.sweeps),
        *("--alpha", case.alpha * case.topics, "--beta", BETA, "--random-seed", 1),
        *("--show-topics-interval", 0, "--word-topic-counts-file", output),
    )
    lines = [line.split() for line in output.read_text().splitlines()]
    cells = np.array([pair.split(":") for line in lines for pair in line[2:]], np.int64)
    starts = starts_of([len(line) - 2 for line in lines])
    counts = sparse.csr_array((cells[:, 1], cells[:, 0], starts), shape=(len(lines), case.topics))
    return seconds, score(counts, [line[1] for line in lines], split, case)


def train_tomotopy(split: Split, case: Case, goal: float, limit: float) -> tuple[float, str]:
    """Its seconds of sweeps alone until the goal, or infinity past the limit; and a description."""
    import tomotopy

    model = tomotopy.LDAModel(k=case.topics, alpha=case.alpha, eta=BETA, seed=1)
    model.optim_interval = 0
    for line in split.train.read_text().splitlines():
        model.add_doc(line.split())
    os.sched_setaffinity(0, CORES[-1:])
    try:
        model.train(0, workers=1)
        seconds, sweeps = 0.0, 0
        while seconds < limit:
            step, began = 5 if sweeps > 4 else 1, time.perf_counter()
            model.train(step, workers=1)
            seconds, sweeps = seconds + time.perf_counter() - began, sweeps + step
            if seconds / sweeps > 2 * limit / case.sweeps:  # the same chain at under half the pace
                break
            if sweeps >= 0.7 * case.sweeps and _score_tomotopy(model, split, case) <= goal:
                return seconds, f"{seconds:.1f} s"
        return math.inf, f"slower ({seconds / sweeps:.2f} s a sweep)"
    finally:
        os.sched_setaffinity(0, CORES)


def _score_tomotopy(model: Any, split: Split, case: Case) -> float:
    words = np.concatenate([document.words for document in model.docs])
    topics = np.concatenate([document.topics for document in model.docs])
    shape = len(model.used_vocabs), case.topics
    counts = sparse.csr_array((np.ones(len(words), np.int64), (words, topics)), shape=shape)
    return score(counts, list(model.used_vocabs), split, case)
