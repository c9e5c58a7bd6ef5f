import re
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcml.errors import InputError
from hpcml.kernels.rows import SparseRows
from hpcml.lda.chain import distance_from_posterior, log_joint
from hpcml.lda.samplers import SAMPLERS
from hpcml.lda.settings import LdaSettings
from hpcml.lda.training import job, plan
from hpcml.lda.training.learner import LdaLearner
from hpcml.lda.training.row_sums import Addends
from hpcml.parallel import resources, transport
from hpcml.parallel.table import Selection
from hpcml.parallel.world import World
from hpcml.runs.own_corpus import corpus_of
from tests.helpers import (
    THEMES,
    assert_counts_match_topics,
    dense,
    fit,
    rows_of,
    themed_texts,
    word_topic_counts,
    write_documents,
    zipf_documents,
)


@pytest.fixture
def text(world, folder):
    return world.on_root(partial(write_documents, folder / "text.txt", zipf_documents(101)))


@pytest.fixture
def in_pieces(monkeypatch):
    """Small corpora go through the disk, a slice at a time, with threads on any machine."""
    monkeypatch.setattr(
        job, "make_plan", lambda *given: plan.Plan(5 * given[4], 4 * given[4], 3, 500)
    )
    monkeypatch.setattr(resources, "cores_per_rank", lambda world: 2)


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "asp", "bsp"])
def test_the_table_equals_a_recount(world, folder, text, sync):
    model = fit(text, folder / "run", world, topics=7, sweeps=13, sync=sync, peers=2, holdout=0.2)
    assert_counts_match_topics(model)


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "asp", "bsp"])
def test_more_ranks_than_documents(world, folder, sync):
    text = world.on_root(partial(write_documents, folder / "text.txt", [["a", "b", "a"], ["b"]]))
    assert_counts_match_topics(fit(text, folder / "run", world, topics=3, sweeps=12, sync=sync))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("sampler", "sync", "init"),
    [
        ("gibbs", "asp", "clusters"),
        ("gibbs", "bsp", "forward"),
        ("standard", "ssp", "random"),
        ("sparse", "ssp", "forward"),
        ("alias", "bsp", "clusters"),
        ("light", "ssp", "forward"),
    ],
)
def test_blocks_slices_and_threads_keep_the_counts(
    world, folder, text, in_pieces, sampler, sync, init
):
    settings = {"sampler": sampler, "sync": sync, "init": init, "threads": 2, "holdout": 0.1}
    assert_counts_match_topics(fit(text, folder / "run", world, topics=19, sweeps=4, **settings))


@pytest.mark.mpi
@pytest.mark.parametrize("sampler", ["gibbs", "light"])
def test_bsp_repeats_bit_for_bit_across_a_resume_with_threads_and_delays(
    world, folder, text, in_pieces, sampler, monkeypatch
):
    settings = {"topics": 11, "sync": "bsp", "threads": 2, "sampler": sampler}
    unbroken = fit(text, folder / "unbroken", world, sweeps=14, **settings)
    plain, random = SAMPLERS[sampler], np.random.default_rng(world.rank)

    def delayed(*arguments):
        time.sleep(random.choice([0, 0, 0.002]))
        plain.sample(*arguments)

    monkeypatch.setitem(SAMPLERS, sampler, plain._replace(function=delayed))
    fit(text, folder / "broken", world, sweeps=11, **settings)
    resumed = fit(text, folder / "broken", world, sweeps=14, **settings)
    assert resumed.snapshot.manifest["files"] == unbroken.snapshot.manifest["files"]


@pytest.mark.mpi
def test_a_run_goes_on_with_other_numbers_of_ranks(world, folder, text):
    alone = partial(fit, text, folder / "run", topics=5)
    world.on_root(lambda: alone(sweeps=2).n_topics)
    assert_counts_match_topics(fit(text, folder / "run", world, topics=5, sweeps=4))
    world.barrier()
    world.on_root(lambda: assert_counts_match_topics(alone(sweeps=6)))


@pytest.mark.mpi
def test_the_start_is_the_same_on_any_number_of_ranks(world, folder, text, monkeypatch):
    monkeypatch.setattr(LdaLearner, "step", lambda *_: None)
    together = fit(text, folder / "together", world, topics=7, sweeps=1)
    alone = fit(text, folder / f"alone-{world.rank}", topics=7, sweeps=1)
    np.testing.assert_array_equal(together.snapshot.read("topics"), alone.snapshot.read("topics"))
    assert together.totals.min() > 0


@pytest.mark.mpi
def test_planted_priors_are_recovered(world, folder):
    random, alpha, beta = np.random.default_rng(1), np.array([0.1, 0.15, 0.2, 0.3]), 0.05
    phi = random.dirichlet(np.full(1000, beta), len(alpha))
    counts = random.multinomial(80, random.dirichlet(alpha, 1201) @ phi)
    train = partial(fit, np.array_split(counts, world.size)[world.rank], topics=4, sweeps=100)
    # Any one chain may settle with two planted topics merged, so the likeliest of three counts.
    models = [train(folder / str(seed), world, seed=seed, sync="bsp") for seed in range(3)]
    model = max(models, key=lambda m: m.snapshot.manifest["metrics"]["steps"][-1]["log_likelihood"])
    np.testing.assert_allclose(np.sort(model.alpha), alpha, rtol=0.2)
    assert model.beta == pytest.approx(beta, rel=0.15)


def test_the_whole_driver_samples_the_enumerated_posterior(tmp_path, monkeypatch):
    documents, states, step = [[0, 0], [0, 1]], [], LdaLearner.step

    def recording(self, sweep):
        step(self, sweep)
        states.append(np.concatenate(list(self.state()["topics"].parts)))

    monkeypatch.setattr(LdaLearner, "step", recording)
    fit(
        [["a", "a"], ["a", "b"]],
        tmp_path / "run",
        topics=2,
        alpha=0.5,
        beta=0.4,
        sweeps=4000,
        eval_every=0,
    )
    assert distance_from_posterior(states, documents, [0.5, 0.5], 0.4) < 0.05


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_themes_are_found(tmp_path, sampler):
    model = fit(themed_texts(200), tmp_path / "run", topics=4, sweeps=60, sampler=sampler)
    starts, words = model.top_strings(7)
    assert sorted(map(sorted, rows_of(starts, words.tolist()))) == sorted(map(sorted, THEMES))


def test_one_rank_repeats_across_a_resume_and_the_seed_matters(tmp_path):
    def topics(name, **settings):
        return (
            fit(zipf_documents(53), tmp_path / name, topics=9, **settings)
            .snapshot.read("topics")
            .tolist()
        )

    topics("broken", sweeps=13)
    assert (
        topics("broken", sweeps=20)
        == topics("unbroken", sweeps=20)
        != topics("other", sweeps=20, seed=1)
    )


def test_the_likelihood_is_that_of_the_saved_topics(tmp_path):
    model = fit(zipf_documents(31), tmp_path / "run", topics=5, sweeps=12)
    with closing(corpus_of(model.run)) as corpus:
        [(chunk, topics)] = model.trained(corpus, range(31))
    exact = log_joint(
        rows_of(chunk.starts, chunk.words), topics, model.alpha, model.beta, len(model.word_counts)
    )
    assert model.snapshot.manifest["metrics"]["steps"][-1]["log_likelihood"] == pytest.approx(
        exact / len(topics)
    )


@pytest.mark.parametrize("sampler", ["gibbs", "light"])
@pytest.mark.parametrize(
    ("n_topics", "length"), [(1, 70_000), (65_535, 9), (65_536, 9), (1_000_000, 9)]
)
def test_widths_follow_the_topics_and_the_longest_document(tmp_path, sampler, n_topics, length):
    documents = [["a"] * length + ["b"], ["b", "c"] * 40]
    model = fit(
        documents, tmp_path / "run", topics=n_topics, sweeps=2, sampler=sampler, init="random"
    )
    assert_counts_match_topics(model)
    assert model.snapshot.read("topics").max() >= 0.9 * (n_topics - 1)


def test_a_budget_that_cannot_work_is_refused_with_one_that_does(tmp_path):
    train = partial(fit, zipf_documents(31), tmp_path / "run", topics=50_000, sweeps=1)
    with pytest.raises(InputError, match="too little") as refusal:
        train(memory="300M")
    assert not (tmp_path / "run").exists()
    least = int(re.search(r"--memory (\d+)M", str(refusal.value))[1])
    with pytest.raises(InputError, match="too little"):
        train(memory=f"{least - 5}M")
    assert_counts_match_topics(train(memory=f"{least}M"))


def test_plans_for_the_papers_sizes():
    """200 billion tokens, a million topics and 20 million words, on 24 hosts of 256 GB."""
    counts = np.maximum(2e9 / np.arange(1, 20_000_001) ** 0.85, 5).astype(np.int64)
    tokens, budget = 200 * 10**9 // 24, 200 * 2**30
    made = plan.make_plan(budget, plan.Load(tokens, 30 * tokens, 10**6, 1), counts, 10**6, 16, 24)
    assert made.blocks % 16 == 0 and tokens / made.blocks < 2**31
    assert made.capacity * 30 * tokens / made.blocks + 32 * made.slice_cells < budget
    slices = plan.slices_of(counts, 10**6, made.slices)
    assert [each.start for each in slices[1:]] == [each.stop for each in slices[:-1]]
    assert (
        max(np.minimum(counts[each.start : each.stop], 10**6).sum() for each in slices)
        <= made.slice_cells
    )


def apart(world):
    """As if each rank had a host of its own."""
    world.hosts = [f"host{rank}" for rank in range(world.size)]
    return world


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "bsp"])
@pytest.mark.parametrize("copy_bytes", [0, 10**6], ids=["on disk", "in memory"])
def test_a_row_comes_once_a_sweep_however_many_rounds(
    world, folder, text, monkeypatch, sync, copy_bytes
):
    monkeypatch.setattr(job, "make_plan", lambda *_: plan.Plan(5, 2, 3, 500, copy_bytes))
    fetches, fetch = [], Selection.fetch
    monkeypatch.setattr(Selection, "fetch", lambda self: fetches.append(1) or fetch(self))
    model = fit(text, folder / "run", apart(world), topics=19, sweeps=4, sync=sync)
    assert_counts_match_topics(model)
    assert world.size == 1 or 3 * 4 <= len(fetches) <= 3 * 4 + 1
    assert not list((folder / "run").glob(".hpcml-????????????"))


@pytest.mark.mpi
@pytest.mark.parametrize(("blocks", "slices"), [(1, 1), (1, 2), (1, 4), (3, 3)])
def test_ranks_that_wait_for_the_link_sample_again_and_lose_no_count(
    world, folder, text, monkeypatch, blocks, slices
):
    def slow(*arguments):
        time.sleep(0.01)
        return encoded(*arguments)

    def checked(task, *more):
        """A sampler's rows and totals have at least its own tokens."""
        own = dense(task.tokens.word_topic_counts(7), 7)
        assert (dense(task.rows, 7)[task.row_of] >= own).all() and (task.totals >= own.sum(0)).all()
        gibbs.sample(task, *more)

    encoded, gibbs = transport._encoded, SAMPLERS["gibbs"]
    monkeypatch.setattr(transport, "_encoded", slow)
    monkeypatch.setattr(transport, "_QUICK_BYTES", 0)
    monkeypatch.setitem(SAMPLERS, "gibbs", gibbs._replace(function=checked))
    monkeypatch.setattr(job, "make_plan", lambda *_: plan.Plan(blocks, 2, slices, 500, 10**7))
    settings = {"topics": 7, "init": "random", "snapshot_every": 0.1, "eval_every": 2}
    for sweeps in (3, 5):
        model = fit(text, folder / "run", apart(world), sweeps=sweeps, **settings)
        assert_counts_match_topics(model)
    last = model.snapshot.manifest["metrics"]["steps"][-1]
    assert last["step"] == 5 and ("extra_passes" in last) == (world.size > 1)


@pytest.mark.parametrize("sampler", ["gibbs", "light"])
def test_sixteen_threads_keep_the_counts_and_repeat(tmp_path, monkeypatch, sampler):
    monkeypatch.setattr(resources, "cores_per_rank", lambda world: 16)
    documents = np.random.default_rng(0).zipf(2, (1009, 1000)) // 3 % 50
    first, second = (
        fit(documents, tmp_path / name, topics=300, sweeps=12, sampler=sampler) for name in "ab"
    )
    assert_counts_match_topics(first)
    assert first.snapshot.manifest["files"] == second.snapshot.manifest["files"]
    assert job.threads_for(documents.sum(), LdaSettings(), World()) == 16


@given(st.integers(1, 5), st.integers(1, 40), st.integers(0, 10**6))
def test_rows_are_summed_as_dense_ones_are(parts, width, seed):
    random = np.random.default_rng(seed)
    matrices = random.integers(-2, 3, (parts, 9, width)) * (
        random.random((parts, 9, width)) < random.random()
    )
    addends = Addends.of(list(map(SparseRows.from_dense, matrices)))
    summed = addends.summed(width, [(0, 2), (2, 9)], World(), 2)
    np.testing.assert_equal(summed, SparseRows.from_dense(matrices.sum(axis=0)))


def test_threads_are_limited_to_the_ranks_cores(tmp_path, notes):
    fit(zipf_documents(9), tmp_path / "run", topics=2, sweeps=1, threads=1000)
    assert f"A rank has {resources.cores_per_rank(World())} core(s)" in notes.text


def test_a_run_gives_other_samplers_an_identical_start(tmp_path, monkeypatch):
    first = fit(zipf_documents(31), tmp_path / "first", topics=5, sweeps=12)
    monkeypatch.setattr(LdaLearner, "step", lambda *_: None)
    second = fit(
        zipf_documents(31),
        tmp_path / "second",
        topics=5,
        sweeps=1,
        sampler="light",
        init=tmp_path / "first",
    )
    np.testing.assert_array_equal(second.snapshot.read("topics"), first.snapshot.read("topics"))
    np.testing.assert_array_equal(second.alpha, first.alpha)
    with pytest.raises(InputError, match="--topics 5"):
        fit(zipf_documents(31), tmp_path / "third", topics=6, init=tmp_path / "first")


def test_topics_keep_their_numbers_when_documents_are_added(tmp_path, monkeypatch):
    def topic_of(model):
        return dict(
            zip(model.vocabulary.tolist(), word_topic_counts(model).argmax(axis=1), strict=True)
        )

    before = topic_of(fit(themed_texts(100), tmp_path / "first", topics=4, sweeps=50))
    monkeypatch.setattr(LdaLearner, "step", lambda *_: None)
    texts = ["lute cello harp", "unheard", *themed_texts(100), *themed_texts(30, seed=1)]
    after = topic_of(fit(texts, tmp_path / "second", topics=4, sweeps=1, init=tmp_path / "first"))
    assert after.items() > before.items() and after["lute"] == before["cello"]
