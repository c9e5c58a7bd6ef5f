"""Word vectors from the text, and from a histogram of its pairs.

Each point is a whole run at 100 dimensions. A cut histogram has {scale.contexts} contexts a
word. No formula for smoothing was published, so this one is hpcml's own. Pairs are counted as if no
document ended.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from hpcml.data.corpus import Corpus
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.parallel import resources
from hpcml.parallel.world import World
from hpcml.word2vec.evaluation import evaluate
from hpcml.word2vec.saved import SavedVectors
from hpcml.word2vec.settings import Word2VecSettings
from hpcml.word2vec.windows import chances_to_keep

ACCURACY = Panel("Analogies", "million pairs seen", "percent answered right", "x0")


def measure(lab: Lab) -> Iterator[Line]:
    text, questions = lab.sources.text(), lab.sources.questions()
    with closing(Corpus(text)) as corpus:
        counts = corpus.word_counts()
    kept = counts @ chances_to_keep(counts, Word2VecSettings.subsample)
    millions = kept * (Word2VecSettings.window + 1) / 1e6
    cut = "--pairs", "histogram", "--contexts", lab.scale.contexts
    kinds = {
        "streaming": (),
        "whole histogram": ("--pairs", "histogram"),
        "cut histogram": (*cut, "--no-smoothing"),
        "cut and smoothed": cut,
    }
    for name, options in kinds.items():
        points = [
            (
                epochs * millions,
                lab.once(_accuracy, (text, "--epochs", epochs, *options), questions),
            )
            for epochs in lab.scale.epochs
        ]
        yield Line(ACCURACY, name, points)


def _accuracy(lab: Lab, words: tuple[Any, ...], questions: Path) -> float:
    with (
        lab.trained("word2vec", *words, "--threads", lab.cores) as run,
        resources.blas_threads(lab.cores),
    ):
        return 100 * evaluate(SavedVectors(run, World()), questions, World())[-1].value


def judge(curves: Curves) -> Iterator[Finding]:
    streaming, whole, cut, smoothed = (curve.y[-1] for curve in curves.within(ACCURACY).values())
    yield Finding(
        "DMTK: drawing pairs from a histogram can stand in for the text.",
        f"After the most pairs, the whole histogram answers {whole:.1f}%, and streaming "
        f"{streaming:.1f}%.",
        verdict(streaming - whole, 2, 5),
    )
    yield Finding(
        "DMTK: smoothing makes up for the bias of cutting it.",
        f"Cut, it answers {cut:.1f}%, and then smoothed {smoothed:.1f}%.",
        verdict((smoothed - cut) / max(whole - cut, 1), 0.75, 0.25),
    )
