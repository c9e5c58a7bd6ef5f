"""One rank's part in training: it joins the sampler and the priors to the sweep."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from hpcml.data.shelf import Shelf
from hpcml.kernels.ragged import starts_of
from hpcml.lda import polya
from hpcml.lda.analysis.inference import Model, perplexity
from hpcml.lda.polya import Histogram
from hpcml.lda.samplers import FORWARD, Sampler
from hpcml.lda.samplers.word import Task, topic_vector
from hpcml.lda.tokens import Tokens, topic_dtype
from hpcml.lda.training.counts import Counts
from hpcml.lda.training.documents import Assign, Block, Documents
from hpcml.lda.training.job import Job
from hpcml.lda.training.priors import Priors
from hpcml.lda.training.replica import RowStorage
from hpcml.lda.training.sweep import Sample, Sweep, Visit
from hpcml.parallel.exchange import Exchange
from hpcml.runs.snapshots import Stream, replicated

T = TypeVar("T")


class LdaLearner:
    """It has no tokens until `lay_out` or `sample_forward`. Making one is collective."""

    step_name = "sweep"
    item_name = "tokens"

    def __init__(
        self, job: Job, shelf: Shelf[Block], storage: RowStorage, exchange: Exchange
    ) -> None:
        self._job = job
        self._settings = job.settings
        self._shelf = shelf
        self._world = exchange.world
        self.items_per_step = int(job.lengths.counts @ job.lengths.repeats)
        self.counts = Counts(
            exchange, job.word_counts, job.settings.topics, job.settings.lockstep, job.threads
        )
        self.priors = Priors(job.settings, job.corpus.n_words, job.lengths, exchange)
        self._sweep = Sweep(job, shelf, self.counts, storage, exchange)

    def step(self, step: int) -> None:
        learning = self.priors.are_due(step)
        repeatable = self._settings.is_repeatable(self._world.size)
        for blocks in self._sweep.run(self._sampling(self._job.sampler), step):
            if repeatable or learning:
                self._finish_round(blocks, tidy=repeatable, observe=learning)
        if learning:
            self.priors.share(self.counts.owned_histogram)
            self.priors.learn(step, self.counts.totals)

    def _sampling(self, sampler: Sampler) -> Sample:
        """With the priors as they are now."""
        alpha, beta = topic_vector(self._settings.topics, self.priors.alpha), self.priors.beta
        priors = alpha, np.float32(beta), np.float32(beta * self._job.corpus.n_words)

        def sample(visit: Visit, documents: Any) -> None:
            tokens, rows, row_of, totals, key, deltas = visit
            task = Task(tokens, rows, row_of, totals, *priors, key, deltas)
            sampler.sample(task, documents, self._settings.mh_steps)

        return sample

    def _finish_round(self, blocks: list[Block], tidy: bool, observe: bool) -> None:
        """With `tidy`, the next sweep starts as it would from a snapshot."""

        def finish(block: Block) -> Any:
            if tidy:
                block.documents.tidy(self._settings.topics)
            return self.priors.draws_in(block.documents.entries) if observe else 0

        self.priors.observe(sum(self._on_threads(finish, blocks)))

    def count(self, assign: Assign) -> None:
        """Add all tokens to the model with these topics, and keep none. Collective under `bsp`."""
        lay_out = partial(Documents.lay_out_tokens, assign=assign)
        self._sweep.count(self._on_threads(lay_out, parts) for _, parts in self._rounds_of_parts())

    def lay_out(self, assign: Assign) -> None:
        """Collective. Give the tokens their topics, and count them."""

        def rounds() -> Iterator[list[Tokens]]:
            for first, parts in self._rounds_of_parts():
                blocks = self._laid_out(parts, self._job.sampler, assign)
                yield [block.tokens for block in blocks]
                self._shelve(first, blocks)

        self._sweep.count(rounds())

    def sample_forward(self) -> None:
        """Collective. Draw the tokens' first topics, each given those before it."""
        job = self._job
        for first, parts in self._rounds_of_parts():
            self._shelve(first, self._laid_out(parts, FORWARD, None))
        for _ in self._sweep.run(self._sampling(FORWARD), 0, allow_extra=False):
            pass
        if job.sampler.documents is not FORWARD.documents:
            for index, blocks in enumerate(self._shelf.rounds()):
                topics = job.parts[index].reader(blocks[0].tokens)
                self._shelf.put(index, job.parts[index].lay_out(job.sampler, job.longest, topics))
        for blocks in self._shelf.rounds(job.threads, changing=True):
            self._finish_round(blocks, tidy=True, observe=False)

    def share_priors(self) -> None:
        """Collective. Give the priors every rank's part, before any rank can learn from them."""
        if self.priors.are_due(0):
            for blocks in self._shelf.rounds(self._job.threads):
                self._finish_round(blocks, tidy=False, observe=True)
            self.priors.share(self.counts.owned_histogram)

    def evaluate(self) -> dict[str, float]:
        model = self._agreed_model()

        def of_documents(block: Block) -> float:
            return polya.log_rising_by_topic(block.documents.entries, model.alpha)

        joint = polya.log_rising(model.beta, self.counts.owned_histogram())
        for blocks in self._shelf.rounds(self._job.threads):
            joint += math.fsum(self._on_threads(of_documents, blocks))
        joint, extra_passes = self._world.sum(np.array([joint, self._sweep.extra_passes])).tolist()
        joint -= polya.log_rising(model.alpha.sum(), self._job.lengths)
        joint -= polya.log_rising(model.beta * len(model.word_counts), Histogram.of(model.totals))
        quality = {"log_likelihood": joint / self.items_per_step}
        if self._settings.holdout:
            quality["perplexity"] = perplexity(model, self._job.documents.held_out(), self._world)
        if extra_passes:
            quality["extra_passes"] = extra_passes / self._world.size
        return quality

    def state(self) -> Mapping[str, Stream]:
        """The tokens' topics are the state. The counts are saved too, to be read without them."""
        model, job, store = self._agreed_model(), self._job, self.counts.store

        def topics_of(part: Documents, block: Block) -> list[np.ndarray]:
            return list(map(part.reader(block.tokens), job.corpus.chunks(part.span)))

        def topics() -> Iterator[np.ndarray]:
            rounds = zip(self._rounds_of_parts(), self._shelf.rounds(job.threads), strict=True)
            for (_, parts), blocks in rounds:
                yield from chain.from_iterable(self._on_threads(topics_of, parts, blocks))

        starts = starts_of(store.sizes)
        whole = {"totals": model.totals, "alpha": model.alpha, "beta": np.array([model.beta])}
        n_tokens = job.corpus.tokens_in(job.documents.span)
        return {
            "topics": Stream((n_tokens,), topic_dtype(self._settings.topics), topics()),
            "word_starts": Stream.of(starts),
            "word_cells": Stream(
                (starts[-1], 2), np.int32, (rows.cells for _, rows in self.counts.owned())
            ),
            **replicated(whole, self._world),
        }

    def _agreed_model(self) -> Model:
        """Ranks that run apart have learned slightly different priors, and now take the root's."""
        self._sweep.settle()
        priors = self.priors
        priors.alpha, priors.beta = self._world.on_root(lambda: (priors.alpha, priors.beta))
        totals, job = self.counts.totals.get(), self._job
        self._world.barrier()
        rows, most = self.counts.table.get, job.plan.slice_cells
        return Model(rows, totals, priors.alpha, priors.beta, job.word_counts, most, job.threads)

    def _rounds_of_parts(self) -> Iterator[tuple[int, list[Documents]]]:
        """The documents of each round's blocks, after the number of its first block."""
        parts, threads = self._job.parts, self._job.threads
        return ((first, parts[first : first + threads]) for first in range(0, len(parts), threads))

    def _laid_out(
        self, parts: list[Documents], sampler: Sampler, assign: Assign | None
    ) -> list[Block]:
        return self._on_threads(
            lambda part: part.lay_out(sampler, self._job.longest, assign), parts
        )

    def _shelve(self, first: int, blocks: list[Block]) -> None:
        """The list is emptied, so that a block that goes to the disk leaves the memory."""
        for index in range(first, first + len(blocks)):
            self._shelf.put(index, blocks.pop(0), self._job.threads)

    def _on_threads(self, action: Callable[..., T], *arguments: list[Any]) -> list[T]:
        tasks = [partial(action, *each) for each in zip(*arguments, strict=True)]
        return self._world.compute(tasks, self._job.threads)
