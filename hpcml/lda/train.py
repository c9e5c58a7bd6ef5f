"""Training from start to end: what the command line and the estimator both call."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hpcml.data.corpus import Chunk
from hpcml.data.inputs import Input
from hpcml.data.shelf import Shelf
from hpcml.errors import InputError
from hpcml.kernels.random import key_of
from hpcml.lda.saved import saved_topics
from hpcml.lda.settings import LdaSettings
from hpcml.lda.tokens import topic_dtype
from hpcml.lda.training import clusters
from hpcml.lda.training.documents import CHANGING, Assign, Block
from hpcml.lda.training.job import Job, with_need_of_training
from hpcml.lda.training.learner import LdaLearner
from hpcml.lda.training.replica import RowStorage
from hpcml.lda.training.warm_start import warm_start
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.world import World
from hpcml.runs import loop
from hpcml.runs.own_corpus import train_on_text
from hpcml.runs.snapshots import Snapshot, snapshot_folders


def train(given: Input, run: Path, settings: LdaSettings, world: World) -> loop.Outcome:
    """Collective. Train the run in this folder, or resume it."""
    settings = replace(settings, init=os.path.normpath(settings.init))
    world.on_root(lambda: _check_init(settings, run))
    given = with_need_of_training(given, settings, world)
    with train_on_text(run, "lda", settings, given, world) as (training, corpus):
        job = Job(corpus, settings, world, training.chosen.get("sampler"))
        training.chosen["sampler"] = job.sampler_name
        scratch = Path(settings.scratch or run)
        if job.plan.blocks > job.plan.capacity:
            with world.together():
                scratch.mkdir(parents=True, exist_ok=True)
            world.note(
                f"Each rank keeps its {job.plan.blocks} blocks of documents under {scratch}."
            )
        with ExitStack() as stack:
            shelf = Shelf[Block](job.plan.blocks, job.plan.capacity, scratch, world, CHANGING)
            stack.callback(shelf.close)
            storage = RowStorage(job.plan.copy_bytes, scratch, stack, world, job.threads)
            learner = partial(LdaLearner, job, shelf, storage)
            start = partial(start_learner, job, learner, run, training.resumed)
            return loop.train(start, settings.sweeps, training, settings, world, settings)


def _check_init(settings: LdaSettings, run: Path) -> None:
    is_needed = settings.overwrite or not snapshot_folders(run)
    is_known = settings.init in ("clusters", "random", "forward") or Path(settings.init).exists()
    if is_needed and not is_known:
        raise InputError(
            "--init must be clusters, random, forward, a run or a MALLET state, "
            f"not {settings.init}."
        )


def start_learner(
    job: Job,
    make: Callable[[Exchange], LdaLearner],
    run: Path,
    resumed: Snapshot | None,
    exchange: Exchange,
) -> LdaLearner:
    settings, learner = job.settings, make(exchange)
    if resumed:
        learner.priors.adopt(resumed.read("alpha"), float(resumed.read("beta")[0]))
        learner.lay_out(partial(saved_topics, resumed))
    elif settings.init == "clusters":
        learner.lay_out(_clustered_topics(job, learner, exchange))
    elif settings.init == "random":
        learner.lay_out(partial(_random_topics, settings))
    elif settings.init == "forward":
        learner.sample_forward()
    else:
        with warm_start(job, run, exchange.world) as (model, assign):
            learner.priors.adopt(model.alpha, model.beta)
            learner.lay_out(assign)
    exchange.settle()
    learner.share_priors()
    return learner


def _random_topics(settings: LdaSettings, chunk: Chunk) -> np.ndarray:
    topics = np.empty(len(chunk.words), topic_dtype(settings.topics))
    clusters.scatter(topics, settings.topics, 1, key_of(settings.seed, 0), chunk.first_token)
    return topics


def _clustered_topics(job: Job, learner: LdaLearner, exchange: Exchange) -> Assign:
    documents = int(job.lengths.repeats[job.lengths.counts > 0].sum())
    start = clusters.Clusters(job.word_counts, documents, job.settings.topics, job.settings.seed)
    for _ in range(clusters.ROUNDS):
        learner.count(start.topics)
        exchange.settle()
        start.revise(learner.counts.owned(), learner.counts.totals.get(), exchange.world)
        learner.counts.clear()
    return start.first_topics
