"""One HTML page about a run. It holds its data as JSON, and shows users' text only as text."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data.corpus import Corpus
from hpcml.data.output import write_in_rank_order
from hpcml.kernels.compile import kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, cells_of
from hpcml.lda.analysis.coherence import coherence
from hpcml.lda.analysis.document_shares import document_counts
from hpcml.lda.analysis.memory import Footprint
from hpcml.lda.analysis.shares import offer
from hpcml.lda.saved import SavedTopics
from hpcml.parallel.budget import Budget
from hpcml.parallel.world import World
from hpcml.runs.own_corpus import corpus_of

MAX_TOPICS = 20_000
_WORDS, _DOCUMENTS, _EXCERPT_TOKENS = 15, 3, 24
_TOPIC_BYTES = 6000  # of one that is shown, as objects and as text
_SHRINKAGE = 50  # tokens added to each length, so that a two-word document is not a topic's best


def write_report(model: SavedTopics, path: Path | None, world: World, memory: Any = None) -> None:
    """Collective."""
    shown = np.argsort(-model.totals, kind="stable")[:MAX_TOPICS]
    with closing(corpus_of(model.run)) as corpus:
        footprint, shape = Footprint(model), world.on_root(corpus.shape)
        need = (
            footprint.of_top_words(_WORDS) + footprint.of_chunks(shape) + _TOPIC_BYTES * len(shown)
        )
        Budget(memory, world).require(need, "this report")
        span = corpus.part(world.rank, world.size)
        npmi = coherence(model, corpus.chunks(span), world)
        best = _best_documents(model, corpus, span, shown, world)
        page = _page(model, corpus, shown, npmi, best) if world.is_root else ""
    write_in_rank_order(path, world, lambda file: file.writelines([page.encode()]))


def _best_documents(
    model: SavedTopics, corpus: Corpus, span: range, shown: np.ndarray, world: World
) -> list[list[int]]:
    """Collective. On the root, for each topic shown."""
    documents = np.zeros((model.n_topics, _DOCUMENTS), np.int64)
    scores = np.zeros((model.n_topics, _DOCUMENTS))
    for chunk, topics in model.trained(corpus, span):
        counts = document_counts(chunk, topics, model.n_topics)
        _offer_documents(chunk.first_document, np.diff(chunk.starts), counts, documents, scores)
    parts = world.gather((documents[shown], scores[shown]))
    if not parts:
        return []
    documents, scores = (np.hstack(each) for each in zip(*parts, strict=True))
    order = np.argsort(-scores, axis=1, kind="stable")[:, :_DOCUMENTS]
    return [documents[i, top][scores[i, top] > 0].tolist() for i, top in enumerate(order)]


@kernel
def _offer_documents(
    first: int, lengths: np.ndarray, counts: SparseRows, best: np.ndarray, scores: np.ndarray
) -> None:
    for document, length in enumerate(lengths):
        for cell in cells_of(counts, document):
            topic = counts.cells[cell, COLUMN]
            score = counts.cells[cell, COUNT] / (length + _SHRINKAGE)
            offer(best[topic], scores[topic], first + document, score)


def _excerpts(model: SavedTopics, corpus: Corpus, documents: set[int]) -> dict[int, list[str]]:
    """Each one's id and first words."""
    wanted, excerpts = np.array(sorted(documents), np.int64), {}
    for chunk in corpus.chunks(
        range(wanted.min(initial=corpus.n_documents), wanted.max(initial=-1) + 1)
    ):
        ids = corpus.ids(chunk.documents)
        for document in wanted[
            slice(*np.searchsorted(wanted, [chunk.documents.start, chunk.documents.stop]))
        ].tolist():
            at = document - chunk.first_document
            words = chunk.part(at, at + 1).words[:_EXCERPT_TOKENS]
            excerpts[document] = [
                *map(_without_folders, ids.part(at, at + 1).tolist()),
                " ".join(model.vocabulary.take(words).tolist()),
            ]
    return excerpts


def _without_folders(name: str) -> str:
    """An id may start with its input's path, and a page that is passed on should not show that."""
    return f"\u2026/{Path(name).name}" if name.startswith(("/", "../")) else name


def _page(
    model: SavedTopics, corpus: Corpus, shown: np.ndarray, npmi: np.ndarray, best: list[list[int]]
) -> str:
    starts, words = model.top_strings(_WORDS)
    manifest, shares = model.run.manifest, model.totals / model.totals.sum()
    data: dict[str, Any] = {
        "name": model.run.path.resolve().name,
        "facts": [
            manifest["data"]["summary"],
            f"{model.n_topics:,} topics after {model.snapshot.step:,} sweeps. "
            f"Alpha sums to {model.alpha.sum():.3g}, and beta is {model.beta:.3g}.",
            f"The {len(shown):,} largest topics are listed." if len(shown) < model.n_topics else "",
        ],
        "topics": [
            {
                "id": topic,
                "share": float(f"{shares[topic]:.4g}"),
                "npmi": round(float(npmi[topic]), 3),
                "words": words.part(starts[topic], starts[topic + 1]).tolist(),
                "documents": documents,
            }
            for topic, documents in zip(shown.tolist(), best, strict=True)
        ],
        "documents": _excerpts(model, corpus, {document for each in best for document in each}),
        **model.snapshot.manifest["metrics"],
    }
    # Through JSON twice, to turn NaN into null. With no "<" left, no text can end the script.
    text = json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None)).replace(
        "<", "\\u003c"
    )
    return (
        Path(__file__)
        .with_name("report.html")
        .read_text(encoding="utf-8")
        .replace("{{data}}", text)
    )
