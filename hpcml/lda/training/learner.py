"""One rank's part in training: the driver that joins a sampler to the table."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.shelf import Shelf
from hpcml.kernels.ragged import starts_of
from hpcml.kernels.random import key_of
from hpcml.kernels.rows import SparseRows
from hpcml.lda import polya
from hpcml.lda.analysis.inference import Model, perplexity
from hpcml.lda.polya import Histogram
from hpcml.lda.samplers import FORWARD, Sampler
from hpcml.lda.samplers.word import Task, topic_vector
from hpcml.lda.tokens import Tokens, topic_dtype
from hpcml.lda.training.counts import Counts
from hpcml.lda.training.documents import Assign, Block
from hpcml.lda.training.job import Job
from hpcml.lda.training.plan import Pace, slices_of
from hpcml.lda.training.priors import Priors
from hpcml.parallel.exchange import Exchange
from hpcml.runs.snapshots import Stream, replicated


class _Fetch(NamedTuple):
    needed: np.ndarray  # the words of a slice that the blocks have
    result: Callable[[], tuple[SparseRows, np.ndarray]]  # their rows, and the totals


class LdaLearner:
    """It has no tokens until `lay_out` or `sample_forward`. Making one is collective."""

    step_name = "sweep"
    item_name = "tokens"

    def __init__(self, job: Job, shelf: Shelf[Block], exchange: Exchange) -> None:
        self._job = job
        self._settings = job.settings
        self._shelf = shelf
        self._world = exchange.world
        self.items_per_step = int(job.lengths.counts @ job.lengths.repeats)
        self.counts = Counts(
            exchange, job.word_counts, job.settings.topics, job.settings.lockstep, job.threads
        )
        self.priors = Priors(job.settings, job.corpus.n_words, job.lengths, exchange)
        self._pace = Pace(job.plan, job.threads)
        self._slices = self._cut_slices()
        self._ahead: _Fetch | None = None

    def step(self, step: int) -> None:
        began, spent = time.perf_counter(), self._world.spent.copy()
        learning = self.priors.are_due(step)
        repeatable = self._settings.is_repeatable(self._world.size)
        for blocks in self._sweep(self._job.sampler, step):
            if repeatable:
                self._tidy(blocks)
            if learning:
                self._observe(blocks)
        if learning:
            self.priors.share(self.counts.owned_histogram)
            self.priors.learn(step, self.counts.totals)
        if not repeatable:
            slices = self._pace.slices
            self._pace.adapt(time.perf_counter() - began, self._world.spent - spent)
            if self._pace.slices != slices:
                self._slices, self._ahead = self._cut_slices(), None

    def _sweep(self, sampler: Sampler, sweep: int) -> Iterator[list[Block]]:
        """Sample the blocks, a round at a time, and yield each round when it is done."""
        first = 0
        for blocks in self._shelf.rounds(self._pace.width, changing=True):
            keys = [
                key_of(self._settings.seed, sweep, self._world.rank, first + i)
                for i in range(len(blocks))
            ]
            self._sample_round(sampler, blocks, keys)
            first += len(blocks)
            yield blocks

    def _sample_round(self, sampler: Sampler, blocks: list[Block], keys: list[Any]) -> None:
        """The model comes to the blocks, a slice at a time.

        While one slice is sampled, the next is on its way in and the last one's deltas are on
        their way out.
        """
        for index, words in enumerate(self._slices):
            needed, result = self._ahead or self._fetch(words, blocks)
            rows, totals = result()
            self._ahead = self._fetch_after(index, blocks)
            tasks = [
                self._task(block.tokens.within(words), needed, rows, totals, key)
                for block, key in zip(blocks, keys, strict=True)
            ]
            work = [
                partial(sampler.sample, task, block.documents, self._settings.mh_steps)
                for task, block in zip(tasks, blocks, strict=True)
                if len(task.row_of)
            ]
            self._world.compute(work, self._job.threads)
            # Joined, the blocks' deltas are one message. Alone, a rank can spare the copy.
            for group in [tasks] if self._world.size > 1 else [[task] for task in tasks]:
                self.counts.add(
                    np.concatenate([task.tokens.words for task in group]),
                    SparseRows.join([task.deltas.trimmed() for task in group]),
                    np.sum([task.totals - totals for task in group], axis=0),
                )
            del work, tasks, group, rows

    def _fetch_after(self, index: int, blocks: list[Block]) -> _Fetch | None:
        """The last slice is followed by the next sweep's first, if that is for the same blocks."""
        following = (index + 1) % len(self._slices)
        if self._world.size == 1 or self._settings.lockstep or following == index:
            return None
        if following == 0 and len(blocks) < len(self._job.parts):
            return None
        return self._fetch(self._slices[following], blocks)

    def _fetch(self, words: range, blocks: list[Block]) -> _Fetch:
        is_needed = np.zeros(len(words), bool)
        for block in blocks:
            is_needed[block.tokens.within(words).words - words.start] = True
        needed = np.flatnonzero(is_needed) + words.start
        return _Fetch(needed, self.counts.fetch(needed))

    def _task(
        self, tokens: Tokens, words: np.ndarray, rows: SparseRows, totals: np.ndarray, key: Any
    ) -> Task:
        n_topics, beta = len(totals), self.priors.beta
        has_all = len(words) == len(tokens.words)
        row_of = np.arange(len(words)) if has_all else np.searchsorted(words, tokens.words)
        return Task(
            tokens=tokens,
            rows=rows,
            row_of=row_of,
            totals=totals.astype(np.float64),
            alpha=topic_vector(n_topics, self.priors.alpha),
            beta=np.float32(beta),
            beta_sum=np.float32(beta * self._job.corpus.n_words),
            key=key,
            deltas=tokens.room_for_rows(n_topics, 2),
        )

    def _cut_slices(self) -> list[range]:
        """Ranks start at different slices, so that they seldom hold the same rows at once."""
        slices = slices_of(self._job.word_counts, self._settings.topics, self._pace.slices)
        first = 0 if self._settings.lockstep else len(slices) * self._world.rank // self._world.size
        return slices[first:] + slices[:first]

    def _tidy(self, blocks: list[Block]) -> None:
        """So that a sweep starts as it would from a snapshot."""
        work = [partial(block.documents.tidy, self._settings.topics) for block in blocks]
        self._world.compute(work, self._job.threads)

    def _observe(self, blocks: list[Block]) -> None:
        self._world.compute(
            [partial(self.priors.observe_documents, b.documents.entries) for b in blocks]
        )

    def count(self, tokens: Tokens) -> None:
        """Add tokens to the model. Collective under `bsp`."""
        for words in self._slices:
            part = tokens.within(words)
            self.counts.add(part.words, part.word_topic_counts(self._settings.topics))

    def lay_out(self, assign: Assign) -> None:
        """Collective. Give the tokens their topics, and count them."""
        for index, part in enumerate(self._job.parts):
            [block] = self._world.compute(
                [partial(part.lay_out, self._job.sampler, self._job.longest, assign)]
            )
            self.count(block.tokens)
            self._shelf.put(index, block)
            del block

    def sample_forward(self) -> None:
        """Collective. Draw the tokens' first topics, each given those before it."""
        job = self._job
        for index, part in enumerate(job.parts):
            self._shelf.put(index, part.lay_out(FORWARD, job.longest, None))
        for _ in self._sweep(FORWARD, 0):
            pass
        if job.sampler.documents is not FORWARD.documents:
            for index, blocks in enumerate(self._shelf.rounds()):
                topics = job.parts[index].reader(blocks[0].tokens)
                self._shelf.put(index, job.parts[index].lay_out(job.sampler, job.longest, topics))
        for blocks in self._shelf.rounds(changing=True):
            self._tidy(blocks)

    def share_priors(self) -> None:
        """Collective. Give the priors every rank's part, before any rank can learn from them."""
        if self.priors.are_due(0):
            for blocks in self._shelf.rounds():
                self._observe(blocks)
            self.priors.share(self.counts.owned_histogram)

    def evaluate(self) -> dict[str, float]:
        model = self._agreed_model()
        joint = polya.log_rising(model.beta, self.counts.owned_histogram())
        for blocks in self._shelf.rounds():
            joint += polya.log_rising_by_topic(blocks[0].documents.entries, model.alpha)
        joint = math.fsum(self._world.allgather(joint))
        joint -= polya.log_rising(model.alpha.sum(), self._job.lengths)
        joint -= polya.log_rising(model.beta * len(model.word_counts), Histogram.of(model.totals))
        quality = {"log_likelihood": joint / self.items_per_step}
        if self._settings.holdout:
            quality["perplexity"] = perplexity(model, self._job.documents.held_out(), self._world)
        return quality

    def state(self) -> Mapping[str, Stream]:
        """The tokens' topics are the state. The counts are saved too, to be read without them."""
        model, job, store = self._agreed_model(), self._job, self.counts.store

        def topics() -> Iterator[np.ndarray]:
            for part, blocks in zip(job.parts, self._shelf.rounds(), strict=True):
                yield from map(part.reader(blocks[0].tokens), job.corpus.chunks(part.span))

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
        priors = self.priors
        priors.alpha, priors.beta = self._world.on_root(lambda: (priors.alpha, priors.beta))
        totals, job = self.counts.totals.get(), self._job
        self._world.barrier()
        rows, most = self.counts.table.get, job.plan.slice_cells
        return Model(rows, totals, priors.alpha, priors.beta, job.word_counts, most, job.threads)
