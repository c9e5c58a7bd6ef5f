"""Word2vec's traffic by rows and by columns, and what a vocabulary covers.

Traffic is measured over all ranks, of which there are up to 4. Coverage is that of the last 5% of
the text, by the commonest words of the rest. It stands in for the paper's search queries.
"""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from hpcml.data.corpus import Corpus
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab

TRAFFIC = Panel("Traffic", "dimensions", "bytes a token", "xy")
COVERAGE = Panel("Held-out coverage", "words in the vocabulary", "percent covered", "x0")


def measure(lab: Lab) -> Iterator[Line]:
    text, ranks = lab.sources.text(), lab.ranks_up_to(4)[-1]
    with closing(Corpus(text)) as corpus:
        tokens = corpus.n_tokens
    for partition in ("rows", "columns"):
        points = []
        for dim in lab.scale.dims:
            one_step = "--partition", partition, "--dim", dim, "--max-seconds", 0
            run = lab.train("word2vec", text, *one_step, ranks=ranks)
            points.append((dim, run.later("bytes_sent") * run.chosen["steps_per_epoch"] / tokens))
        yield Line(TRAFFIC, f"by {partition}", points)
    with closing(Corpus(lab.sources.text(min_count=1))) as corpus:
        held = corpus.tokens(corpus.n_tokens * 19 // 20, corpus.n_tokens)
        held_counts = np.bincount(held, minlength=corpus.n_words)
        counts = corpus.word_counts() - held_counts
    ties = np.random.default_rng(lab.seed).random(len(counts))  # the ids know the held-out counts
    order = np.lexsort((ties, -counts))[: np.count_nonzero(counts)]
    sizes = np.unique(np.geomspace(min(100, len(order)), len(order), 30).astype(int))
    for name, weights in (("tokens", held_counts), ("distinct words", held_counts > 0)):
        covered = 100 * np.cumsum(weights[order])[sizes - 1] / weights.sum()
        yield Line(COVERAGE, name, list(zip(sizes, covered, strict=True)))


def judge(curves: Curves) -> Iterator[Finding]:
    rows, columns = curves.within(TRAFFIC).values()
    yield Finding(
        "Word2vec by columns: its traffic does not grow with the dimension.",
        f"From {rows.x[0]:,.0f} to {rows.x[-1]:,.0f} dimensions it changes by a factor of "
        f"{columns.growth():.2f}, and by rows of {rows.growth():.1f}.",
        verdict(columns.growth(), 1.05, 1.5),
    )
    yield Finding(
        "Word2vec by columns: it sends less than moving the vectors does.",
        f"At {rows.x[-1]:,.0f} dimensions it sends {columns.y[-1]:,.0f} bytes a token, and by "
        f"rows {rows.y[-1]:,.0f}. By rows, hpcml moves a vector once for many uses, which a "
        "larger vocabulary would allow less.",
        verdict(float(np.mean(columns.y < rows.y)), 0.75, 0.25),
    )
    words = curves.within(COVERAGE)["distinct words"]
    tenth = words.at(words.x[-1] / 10)
    yield Finding(
        "Word2vec by columns: the share of queries covered grows with the vocabulary.",
        f"A tenth of the vocabulary covers {tenth:.0f}% of the distinct held-out words, and all "
        f"of it {words.y[-1]:.0f}%.",
        verdict(words.y[-1] / tenth, 1.2, 1.05),
    )
