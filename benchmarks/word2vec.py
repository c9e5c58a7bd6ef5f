"""Word2vec against gensim and fastText."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

import hpcml
from benchmarks.datasets import generated, word_mix
from benchmarks.measure import (
    Race,
    at_least,
    at_most,
    metrics,
    on_core,
    prepared,
    row,
    run_hpcml,
    run_peer,
    table_head,
)
from hpcml.parallel.world import World
from hpcml.word2vec.evaluation import evaluate


class _Loaded:
    """A peer's vectors, for the scorer that hpcml's own get."""

    def __init__(self, path: Path) -> None:
        self._vectors = KeyedVectors.load_word2vec_format(path, binary=True)
        self.n_words = len(self._vectors)

    def vectors(self, words: np.ndarray) -> np.ndarray:
        return self._vectors.vectors[words]

    def find(self, words: list[str]) -> np.ndarray:
        return np.array([self._vectors.get_index(word, -1) for word in words])


def _scores(*paths: Path) -> np.ndarray:
    """The mean analogy accuracy and WordSim correlation of runs, or of peers' files."""
    models = [hpcml.load(path)._model if path.is_dir() else _Loaded(path) for path in paths]
    files = [Path(datapath(name)) for name in ("questions-words.txt", "wordsim353.tsv")]
    return np.mean(
        [[evaluate(m, file, World())[-1].value for file in files] for m in models], axis=0
    )


def _train(run: Path, *options: Any, text: Path | None = None, **how: Any) -> Any:
    corpus = prepared(text or word_mix())
    return run_hpcml("word2vec", "train", corpus, "-o", run, "--overwrite", *options, **how)


def _three_seeds(
    train: Callable[[Path, int, int], Any], stem: Path
) -> tuple[float, float, np.ndarray]:
    """Two seeds side by side on a core each, and a third on both. The times, and the scores."""
    paths = [stem.with_suffix(f".{seed}") for seed in range(3)]
    with ThreadPoolExecutor(2) as pool:
        alone = list(
            pool.map(lambda seed: on_core(seed, train, paths[seed], seed, 1).seconds, (0, 1))
        )
    return float(np.mean(alone)), train(paths[2], 2, 2).seconds, _scores(*paths)


def races(folder: Path) -> Iterator[Race]:
    file, run = folder / "gensim", folder / "run"
    theirs = run_peer("gensim", word_mix(), file, {"workers": 2, "epochs": 2}, cores=2).seconds
    ours = [_train(run, "--epochs", 2, cores=2).seconds for _ in range(2)][-1]
    qualities = _scores(file)[0], _scores(run)[0]
    yield Race("word2vec, 2 epochs", 2, "gensim", theirs, ours, "analogies", qualities)


def measure(folder: Path) -> Iterator[str]:
    text, run = word_mix(), folder / "run"
    for options in ([], ["--pairs", "histogram"], ["--partition", "columns"]):  # to compile
        _train(run, "--max-seconds", 0, *options, cores=2)
    yield "On mix with all its words (13.6M tokens), window 5, 5 negatives, 5 epochs.\n"
    yield table_head("100 dimensions, 3 seeds", "one core", "two cores", "analogies", "WordSim")
    *theirs, goal = _three_seeds(
        lambda path, seed, cores: run_peer(
            "gensim", text, path, {"workers": cores, "seed": seed}, cores=cores
        ),
        folder / "gensim",
    )
    yield row("gensim", *(f"{seconds:.0f} s" for seconds in theirs), *goal.round(4))
    *ours, scores = _three_seeds(
        lambda path, seed, cores: _train(path, "--seed", seed, cores=cores), run
    )
    yield row("hpcml", *(f"{seconds:.1f} s" for seconds in ours), *scores.round(4))
    shortfalls = map(at_most, (goal - scores).round(4), (0.01, 0.02))
    yield row(
        "its lead, and its shortfall",
        *(at_least(a / b, 10) for a, b in zip(theirs, ours, strict=True)),
        *shortfalls,
    )
    cost = run_peer("fasttext", text, folder / "fasttext", {"thread": 2}, cores=2)
    yield row(
        "fastText, 1 seed, at its own rate of 0.05",
        "",
        f"{float(cost.output):.0f} s",
        *_scores(folder / "fasttext").round(4),
    )

    yield "\n" + table_head("one epoch at 300 dimensions", "gensim", "hpcml", "lead")
    for cores in (1, 2):
        options = {"workers": cores, "vector_size": 300, "epochs": 1}
        wide = run_peer("gensim", text, folder / "gensim", options, cores=cores).seconds
        own = _train(run, "--dim", 300, "--epochs", 1, cores=cores).seconds
        yield row(f"{cores} core(s)", f"{wide:.0f} s", f"{own:.1f} s", at_least(wide / own, 6))
    yield ""
    yield from _variants(folder, scores[0])
    yield from _columns(folder)
    yield from _senses(folder)


def _variants(folder: Path, accuracy: float) -> Iterator[str]:
    run = folder / "run"
    yield table_head("hpcml, 1 seed", "time", "analogies", "below one rank's", "WordSim")
    _train(run, "--max-seconds", 0, ranks=2)
    alone = _train(run).seconds
    for what, options, ranks in (
        ("2 ranks by rows", [], 2),
        ("8 ranks by rows, on the 2 cores", [], 8),
        ("2 ranks by columns", ["--partition", "columns"], 2),
        ("the histogram, on 2 threads", ["--pairs", "histogram"], 1),
    ):
        cost = _train(run, *options, ranks=ranks, cores=2)
        seconds, (analogies, similarity) = f"{cost.seconds:.1f} s", _scores(run)
        if what.startswith("2 ranks by rows"):
            seconds += f"; over one rank, {at_least(alone / cost.seconds, 1.7)}"
        yield row(
            what,
            seconds,
            f"{analogies:.4f}",
            at_most(round(accuracy - analogies, 4), 0.02),
            f"{similarity:.4f}",
        )
    size = re.search(r"Histogram: (.*?MB)", cost.notes)[1]
    yield f"\nThe histogram has {size}, and counting it takes {metrics(run)[0]['seconds']:.1f} s.\n"


def _columns(folder: Path) -> Iterator[str]:
    text, run = generated(folder / "wide.txt", 2 * 10**6, 10**6), folder / "run"
    yield table_head(
        "by columns, 2M generated tokens", "a rank's peak memory", "bytes sent a token"
    )
    for ranks, dim in ((1, 600), (2, 600), (3, 600), (3, 60)):
        options = ["--partition", "columns", "--dim", dim, "--epochs", 1, "--threads", 1]
        cost = _train(run, *options, text=text, ranks=ranks, cores=2)
        sent = sum(step["bytes_sent"] for step in metrics(run)) / 2e6
        yield row(
            f"{ranks} rank(s), {dim} dimensions",
            f"{cost.peak_bytes / 2**30:.2f} GiB",
            f"{sent:.0f}",
        )


def _senses(folder: Path) -> Iterator[str]:
    text = folder / "merged.txt"
    text.write_text(re.sub(r"\b(hockey|windows)\b", "merged", word_mix().read_text()))
    _train(folder / "run", "--senses", 2, "--epochs", 2, text=text, cores=2)
    yield "\nWith `--senses 2` and two epochs, after hockey (23%) and windows were made one word:\n"
    yield table_head("prior", "nearest words")
    for prior, found in hpcml.load(folder / "run").similar_by_sense("merged", top=8):
        yield row(f"{prior:.0%}", ", ".join(word for word, _ in found))
