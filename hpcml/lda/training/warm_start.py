"""Starting from an earlier model: a run, or MALLET's state.

If it was trained on these very tokens, they keep their topics. Otherwise, as when documents have
been added, each token's topic is drawn under that model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcml.data.corpus import Chunk
from hpcml.data.output import shared_folder
from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.random import below, bits, key_of, uniform
from hpcml.kernels.rows import COLUMN, SparseRows, cells_of
from hpcml.kernels.strings import MISSING, Numbering
from hpcml.lda.analysis import inference
from hpcml.lda.analysis.inference import Factors, Model
from hpcml.lda.analysis.shares import Shares
from hpcml.lda.formats import mallet_state
from hpcml.lda.saved import SavedTopics, saved_topics
from hpcml.lda.tokens import topic_dtype
from hpcml.lda.training.documents import Assign
from hpcml.lda.training.job import Job
from hpcml.parallel.world import World


class _Earlier(NamedTuple):
    model: Model
    word_ids: np.ndarray  # its id of each of the corpus's words, or MISSING
    topics: Assign | None  # if it has the corpus's very tokens


@contextmanager
def warm_start(job: Job, run: Path, world: World) -> Iterator[tuple[Model, Assign]]:
    """Collective. The earlier model, and the first topics."""
    source = Path(job.settings.init)
    with shared_folder(world, near=run / "hpcml-state") as folder:
        if source.is_dir():
            model, word_ids, same_topics = _from_run(job, source, world)
        else:
            model, word_ids, same_topics = _from_state(job, source, folder, world)
        with world.together():
            _check_topics(source, len(model.alpha), job)
            if not model.word_counts[word_ids[word_ids != MISSING]].any():
                raise InputError(f"{source} has none of this corpus's words. Give another --init.")
        if same_topics:
            world.note(f"Starting from {source}, whose tokens keep their topics.")
            yield model, same_topics
        else:
            world.note(f"Starting from topics drawn under the model of {source}.")
            yield model, partial(_drawn_topics, model, word_ids, key_of(job.settings.seed, 0))


def _check_topics(source: Path, n_topics: int, job: Job) -> None:
    if n_topics != job.settings.topics:
        raise InputError(
            f"{source} has {n_topics} topics. Give --topics {n_topics} to start from it."
        )


def _from_run(job: Job, run: Path, world: World) -> _Earlier:
    saved = SavedTopics(run, world, whole=True)
    word_ids = Numbering(saved.vocabulary).find(job.corpus.vocabulary().spans())
    manifest = saved.run.manifest
    is_same = (
        manifest["data"]["fingerprint"] == job.corpus.fingerprint
        and manifest["fixed"]["holdout"] <= job.settings.holdout
    )
    topics = partial(saved_topics, saved.snapshot) if is_same else None
    return _Earlier(saved.model()._replace(threads=1), word_ids, topics)


def _from_state(job: Job, state: Path, folder: Path, world: World) -> _Earlier:
    """The root reads it once, into arrays that all ranks map."""
    alpha, beta = world.on_root(lambda: mallet_state.read_priors(state))
    with world.together():
        _check_topics(state, len(alpha), job)
    unpacked = mallet_state.Unpacked(folder, len(alpha))
    work = [partial(unpacked.fill, state, job.corpus)]
    [is_same] = world.on_root(lambda: world.compute(work))  # so that it is not taken for a stall
    word_ids = np.arange(job.corpus.n_words)
    return _Earlier(unpacked.model(alpha, beta), word_ids, unpacked.topics if is_same else None)


def _drawn_topics(model: Model, word_ids: np.ndarray, key: np.uint64, chunk: Chunk) -> np.ndarray:
    n_topics, ids = len(model.alpha), word_ids[chunk.words]
    known, topics, first = ids != MISSING, np.empty(len(ids), topic_dtype(n_topics)), 0
    words, row_of = np.unique(ids[known], return_inverse=True)
    rows, factors, theta = model.rows(words.astype(np.int64)), model.factors(), np.zeros(n_topics)
    token_rows = np.full(len(ids), MISSING)
    token_rows[known] = row_of
    key = key_of(key, chunk.first_token)
    for shares in inference.infer(model, chunk._replace(words=ids).keeping(known)):
        _draw(factors, rows, chunk.starts[first:], token_rows, shares, theta, key, topics)
        first += len(shares.others)
    return topics


@kernel
def _draw(
    factors: Factors,
    rows: SparseRows,
    starts: np.ndarray,
    token_rows: np.ndarray,
    shares: Shares,
    theta: np.ndarray,
    key: np.uint64,
    topics: np.ndarray,
) -> None:
    """Among the topics that have the word. A new word takes the topic of a known one beside it."""
    for document in range(len(shares.others)):
        inference.spread(factors, shares, document, theta)
        first, last, other = starts[document], starts[document + 1], shares.others[document]
        latest, first_known = below(bits(key, first), len(theta)), last
        for token in range(first, last):
            total = 0.0
            if token_rows[token] != MISSING:
                for cell in cells_of(rows, token_rows[token]):  # a reservoir of one
                    weight = inference.cell_probability(factors, rows, cell, theta, other)
                    total += weight
                    if uniform(bits(bits(key, token), cell)) * total < weight:
                        latest = np.uint64(rows.cells[cell, COLUMN])
                        first_known = min(first_known, token)
            topics[token] = latest
        for token in range(first, first_known if first_known < last else first):
            topics[token] = topics[first_known]
        inference.clear(shares, document, theta)
