"""The LDA runs that several figures share."""

from contextlib import closing
from typing import Any

from hpcml.data.corpus import Corpus
from hpcml.figures.kit.cluster import Cost
from hpcml.figures.kit.lab import History, Lab

HOLDOUT = 0.03
_TIMED_SWEEPS = 3


def lda_words(lab: Lab, topics: int, sweeps: int) -> tuple[Any, ...]:
    """The priors are fixed, at Griffiths and Steyvers's values."""
    priors = "--alpha", 50 / topics, "--beta", 0.01
    return lab.sources.corpus(), "--topics", topics, *priors, "--sweeps", sweeps


def corpus_tokens(lab: Lab) -> int:
    with closing(Corpus(lab.sources.corpus())) as corpus:
        return corpus.n_tokens


def sweep_seconds(lab: Lab, topics: int, sampler: str) -> float:
    """On one core, soon after the default start."""
    words = lda_words(lab, topics, _TIMED_SWEEPS)
    return lab.train("lda", *words, "--sampler", sampler).later("compute")


def sweep_cost(lab: Lab, ranks: int, *options: Any) -> Cost:
    words = lda_words(lab, lab.scale.topics, lab.scale.sweeps // 5)
    return Cost.of_step(lab.train("lda", *words, *options, ranks=ranks), ranks)


def scored(lab: Lab, topics: int, sweeps: int, *options: Any, ranks: int = 1) -> History:
    """With its likelihood and held-out perplexity on the way."""
    words = (
        *lda_words(lab, topics, sweeps),
        "--holdout",
        HOLDOUT,
        "--max-seconds",
        lab.scale.seconds,
    )
    return lab.train("lda", *words, *options, ranks=ranks)
