"""Bringing the model to the data, against sending the data to the model.

The bytes of a sweep at K = {scale.topics:,}, over all ranks. Model scheduling is measured. For the
other way, tokens would stay at their words' owners, and each document's topic counts would visit
every owner of its words once. That is computed from the trained topics and the real ownership, at 8
bytes a count.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.topic_runs import corpus_tokens, lda_words, sweep_cost
from hpcml.lda.saved import SavedTopics
from hpcml.lda.training.documents import is_held_out
from hpcml.parallel.ownership import owners_of
from hpcml.parallel.world import World
from hpcml.runs.own_corpus import corpus_of

BY_RANKS = Panel("The whole corpus", "ranks", "MB a sweep", "xy")
BY_TOKENS = Panel("Parts of it, on up to 8 ranks", "million tokens", "MB a sweep", "xy")
_SCHEDULED, _SENT = "model scheduling", "data to the model"
_LEFT_OUT = (0.9, 0.75, 0.5, 0.0)  # shares of the documents


def measure(lab: Lab) -> Iterator[Line]:
    words, millions = (
        lda_words(lab, lab.scale.topics, lab.scale.sweeps // 5),
        corpus_tokens(lab) / 1e6,
    )
    by_ranks = {ranks: (ranks, 0.0) for ranks in lab.ranks_up_to(24)[1:]}
    by_tokens = {millions * (1 - out): (lab.ranks_up_to(8)[-1], out) for out in _LEFT_OUT}
    for panel, cases in ((BY_RANKS, by_ranks), (BY_TOKENS, by_tokens)):
        scheduled = [
            ranks * sweep_cost(lab, ranks, *["--holdout", out] * bool(out)).sent / 1e6
            for ranks, out in cases.values()
        ]
        sent = lab.once(_travelling_documents, words, list(cases.values()))
        yield Line(panel, _SCHEDULED, list(zip(cases, scheduled, strict=True)))
        yield Line(panel, _SENT, list(zip(cases, sent, strict=True)), "computed")


def _travelling_documents(
    lab: Lab, words: tuple[Any, ...], cases: list[tuple[int, float]]
) -> list[float]:
    """Megabytes, for each number of ranks and share of the documents that is left out."""
    sent = np.zeros(len(cases))
    with lab.trained("lda", *words, ranks=2) as run:
        model = SavedTopics(run, World(), whole=True)
        with closing(corpus_of(model.run)) as corpus:
            for chunk, topics in model.trained(corpus, range(corpus.n_documents)):
                counts = _distinct(chunk.starts, topics, model.n_topics)
                for case, (ranks, out) in enumerate(cases):
                    visits = _distinct(chunk.starts, owners_of(chunk.words, ranks), ranks)
                    sent[case] += (
                        8 * counts @ (visits * (visits > 1) * ~is_held_out(chunk.documents, out))
                    )
        model.snapshot.close()
    return (sent / 1e6).tolist()


def _distinct(starts: np.ndarray, values: np.ndarray, limit: int) -> np.ndarray:
    """How many each document has."""
    documents = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return np.bincount(np.unique(documents * limit + values) // limit, minlength=len(starts) - 1)


def judge(curves: Curves) -> Iterator[Finding]:
    def ratios(panel: Panel) -> np.ndarray:
        return curves.within(panel, "computed")[_SENT].y / curves.within(panel)[_SCHEDULED].y

    by_ranks, by_tokens = ratios(BY_RANKS), ratios(BY_TOKENS)
    yield Finding(
        "LightLDA: model scheduling sends about 100 times less than sending the data.",
        f"The data would be {by_ranks[-1]:.2g} times as much, on "
        f"{curves.within(BY_RANKS)[_SCHEDULED].x[-1]:.0f} ranks. "
        f"Ten times the corpus multiplies the ratio by {by_tokens[-1] / by_tokens[0]:.1f}.",
        verdict(by_ranks[-1], 50, 10),
    )
