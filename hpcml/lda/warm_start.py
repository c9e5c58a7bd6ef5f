"""Starting from an earlier model: a run, or MALLET's state.

If it was trained on these very tokens, they keep their topics. Otherwise, as when documents have
been added, each token's topic is drawn under that model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from hpcml.data.corpus import Chunk, Corpus
from hpcml.data.output import shared_folder
from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.random import below, bits, key_of, uniform
from hpcml.kernels.rows import COLUMN, SparseRows, cells_of
from hpcml.kernels.strings import MISSING, Numbering
from hpcml.lda import inference, mallet_state
from hpcml.lda.documents import Assign
from hpcml.lda.inference import Factors, Model
from hpcml.lda.job import Job
from hpcml.lda.saved import SavedModel, saved_topics
from hpcml.lda.shares import Shares
from hpcml.lda.tokens import topic_dtype
from hpcml.parallel.world import World


@contextmanager
def warm_start(job: Job, run: Path, world: World) -> Iterator[tuple[Model, Assign]]:
    """Collective. The earlier model, and the first topics."""
    source = Path(job.settings.init)
    with world.together():
        if not source.exists():
            raise InputError(
                f"--init must be clusters, random, forward, a run or a MALLET state, not {source}."
            )
    with shared_folder(world, near=run / "state") as folder:
        model, word_ids, same = (
            _from_run(job, source, world)
            if source.is_dir()
            else _from_state(job, source, folder, world)
        )
        with world.together():
            _check_topics(source, len(model.alpha), job)
            if not model.word_counts[word_ids[word_ids != MISSING]].any():
                raise InputError(
                    f"{source} has none of this corpus's words, so it is no start for it."
                )
        world.note(
            f"Starting from {source}: "
            + ("the same tokens keep their topics." if same else "drawing topics under its model.")
        )
        yield model, same or partial(_drawn_topics, model, word_ids, key_of(job.settings.seed, 0))


def _check_topics(source: Path, n_topics: int, job: Job) -> None:
    if n_topics != job.settings.topics:
        raise InputError(
            f"{source} has {n_topics} topics. Give --topics {n_topics} to start from it."
        )


def _from_run(job: Job, run: Path, world: World) -> tuple[Model, np.ndarray, Assign | None]:
    saved = SavedModel(run, world, with_topics=True)
    word_ids, manifest = (
        Numbering(saved.vocabulary).find(job.corpus.vocabulary().spans()),
        saved.run.manifest,
    )
    is_same = (
        manifest["data"]["fingerprint"] == job.corpus.fingerprint
        and manifest["fixed"]["holdout"] <= job.settings.holdout
    )
    return saved.model(), word_ids, partial(saved_topics, saved.snapshot) if is_same else None


def _from_state(
    job: Job, state: Path, folder: Path, world: World
) -> tuple[Model, np.ndarray, Assign | None]:
    """The root reads it once, into arrays that all ranks map."""
    alpha, beta = world.on_root(lambda: mallet_state.read_priors(state))
    with world.together():
        _check_topics(state, len(alpha), job)
    convert = partial(_convert_state, state, job.corpus, len(alpha), folder)
    [(totals, is_same)] = world.on_root(lambda: world.compute([convert]))  # so it is seen to work
    starts, cells, word_counts = (
        np.asarray(np.load(folder / f"{i}.npy", mmap_mode="r")) for i in range(3)
    )

    def stated_topics(chunk: Chunk) -> np.ndarray:
        topics = np.fromfile(
            folder / "topics", np.uint32, len(chunk.words), offset=4 * chunk.first_token
        )
        return topics.astype(topic_dtype(len(alpha)))

    model = Model(SparseRows(starts, cells).take, totals, alpha, beta, word_counts)
    return model, np.arange(job.corpus.n_words), stated_topics if is_same else None


def _convert_state(
    state: Path, corpus: Corpus, n_topics: int, folder: Path
) -> tuple[np.ndarray, bool]:
    """Returns n_k, and whether the state's tokens are the corpus's."""
    from scipy import sparse

    numbering, shape = Numbering(corpus.vocabulary()), (corpus.n_words, n_topics)
    counts, parts, first, is_same = sparse.csr_array(shape, dtype=np.int32), [], 0, True
    with open(folder / "topics", "wb") as file:
        for words, topics in mallet_state.read_tokens(state, n_topics):
            ids = numbering.find(words.spans())
            is_same = is_same and np.array_equal(ids, corpus.tokens(first, first + len(ids)))
            first, known = first + len(ids), ids != MISSING
            topics.tofile(file)
            parts.append(np.stack([ids[known], topics[known].astype(np.int32)]))
            if (
                sum(part.size for part in parts) > counts.nnz + corpus.n_words
            ):  # so the adding is linear
                counts, parts = counts + _counted(parts, shape), []
    counts = counts + _counted(parts, shape) if parts else counts
    cells = np.column_stack([counts.indices, counts.data]).astype(np.int32)
    for index, array in enumerate([counts.indptr.astype(np.int64), cells, counts.sum(axis=1)]):
        np.save(folder / f"{index}.npy", array)
    return counts.sum(axis=0), is_same and first == corpus.n_tokens


def _counted(parts: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    from scipy import sparse

    places = np.concatenate(parts, axis=1)
    return sparse.csr_array((np.ones(places.shape[1], np.int32), tuple(places)), shape=shape)


def _drawn_topics(model: Model, word_ids: np.ndarray, key: np.uint64, chunk: Chunk) -> np.ndarray:
    n_topics, ids = len(model.alpha), word_ids[chunk.words]
    known, topics, first = ids != MISSING, np.empty(len(ids), topic_dtype(n_topics)), 0
    words, row_of = np.unique(ids[known], return_inverse=True)
    rows, factors, theta = model.rows(words.astype(np.int64)), model.factors(), np.zeros(n_topics)
    token_rows = np.full(len(ids), MISSING)
    token_rows[known] = row_of
    for shares in inference.infer(model, chunk._replace(words=ids).keeping(known)):
        _draw(
            factors,
            rows,
            chunk.starts[first:],
            token_rows,
            shares,
            theta,
            key_of(key, chunk.first_token),
            topics,
        )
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
                        latest, first_known = (
                            np.uint64(rows.cells[cell, COLUMN]),
                            min(first_known, token),
                        )
            topics[token] = latest
        for token in range(first, first_known if first_known < last else first):
            topics[token] = topics[first_known]
        inference.clear(shares, document, theta)
