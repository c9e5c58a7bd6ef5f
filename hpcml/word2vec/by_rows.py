"""Training by rows: a rank has its own text, and checks out the rows that a round touches."""

import math
from functools import partial
from typing import Any

import numpy as np

from hpcml.kernels.random import key_of
from hpcml.kernels.vector import round_up
from hpcml.parallel.checkout import Checkout
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.ownership import Shard, shares_of
from hpcml.parallel.stores import DenseStore
from hpcml.parallel.table import Table
from hpcml.runs.snapshots import Stream
from hpcml.word2vec import histogram, model, skipgram
from hpcml.word2vec.copies import ThreadCopies, spare_rows
from hpcml.word2vec.job import Job
from hpcml.word2vec.learner import VectorLearner
from hpcml.word2vec.saved import SavedRows
from hpcml.word2vec.sharing import SharedRound, uses_of
from hpcml.word2vec.skipgram import Batch, Block
from hpcml.word2vec.windows import Windows

_TICK_TOKENS, _FEWEST_TICKS = 2**16, 32
_MOST_BOOST = 2  # of the learning rate


class ByRows(VectorLearner):
    """Making one is collective."""

    def __init__(self, job: Job, exchange: Exchange) -> None:
        super().__init__(job)
        settings, world, n_words = job.settings, job.world, job.corpus.n_words
        shard = Shard(job.n_rows, world.rank, world.size)
        stride = model.stride_of(settings.dim, settings.senses)
        spare = spare_rows(stride, job.n_rows, job.threads)
        self._store = DenseStore(shard.size + spare * (world.size == 1), stride, np.float32)
        self._checkout = Checkout(Table(exchange, shard, self._store, settings.lockstep), spare)
        self._owned = self._store.values[: shard.size]
        self._saved_columns = np.r_[: settings.dim, round_up(settings.dim) : stride][
            : settings.dim + 1
        ]
        if job.training.resumed:
            saved = SavedRows(job.training.resumed, "rows")
            for first in range(0, shard.size, self.rows_at_once):
                rows = np.arange(first, min(first + self.rows_at_once, shard.size))
                self._store.values[rows[:, None], self._saved_columns] = saved.take(
                    shard.keys_of(rows)
                )
        else:
            model.initialise(
                self._store.values,
                shard.keys(),
                range(settings.dim),
                n_words,
                settings.dim,
                settings.seed,
            )
        self._boost = min(world.size**0.25, _MOST_BOOST)  # since merging discounts every step
        self._exists = np.ones((1 + settings.senses, n_words), bool)
        self._exists[2:] = job.word_counts >= model.SENSES_FROM
        self._histogram = self._count_pairs(exchange) if settings.pairs == "histogram" else None

    def _count_pairs(self, exchange: Exchange) -> histogram.Histogram:
        job, world = self.job, self.world
        fitting = histogram.most_contexts(
            job.word_counts, self.settings.window, job.free_memory / 2 * world.size
        )
        most = job.training.chosen.setdefault("contexts", self.settings.contexts or fitting)
        counted = histogram.count_pairs(
            job.corpus, job.kept, most, job.free_memory // 2, self.settings, exchange
        )
        pairs, size = world.sum(np.array([len(counted.bins), counted.bins.nbytes]))
        world.note(
            f"Histogram: {pairs:,} pairs in {size / 1e6:,.0f} MB, "
            f"with at most {most:,} contexts a word."
        )
        return counted

    def step(self, step: int) -> None:
        job, world, tokens = self.job, self.world, self.job.tokens_of(step)
        rounds = shares_of(tokens, math.ceil(len(tokens) / world.size / job.round_tokens) or 1)
        self.progress[:] = 0
        for index, whole in enumerate(rounds):
            key = job.key(step, index, world.rank)
            windows = self._windows(whole, step, key)
            noise = job.noise.pool(self.settings.negative * sum(len(w.spans) for w in windows), key)
            first, last = (job.rate_at(step - 1 + i / len(rounds)) for i in (index, index + 1))
            ticks = max(len(whole) // world.size // (_TICK_TOKENS * job.threads), _FEWEST_TICKS)
            rates = self._boost * np.linspace(first, last, 2 ** ticks.bit_length() // 2 + 1)
            self._train_round(windows, noise, rates, key)

    def _windows(self, tokens: range, step: int, key: Any) -> list[Windows]:
        """This rank's part of a round, for each thread."""
        job, world = self.job, self.world
        if self._histogram:
            own = range(round(len(tokens) * job.kept_share * self._histogram.share))
            draw = partial(self._histogram.windows, reach=self.settings.window)
            tasks = [
                partial(draw, len(part), key=key_of(key, i))
                for i, part in enumerate(shares_of(own, job.threads))
            ]
        else:
            parts = shares_of(shares_of(tokens, world.size)[world.rank], job.threads)
            tasks = [
                partial(job.windows_of, job.corpus.stretch(part), part.start, step)
                for part in parts
            ]
        return world.compute(tasks, job.threads)

    def _train_round(
        self, windows: list[Windows], noise: np.ndarray, rates: np.ndarray, key: Any
    ) -> None:
        """`rates` are those at the ticks' starts, and at the last one's end."""
        settings, threads, ticks = self.settings, len(windows), len(rates) - 1
        batches = [self._batches(w, noise, rates, key_of(key, i, 1)) for i, w in enumerate(windows)]
        shared = copies = None
        if self.world.size == 1:  # it can work in the store itself
            keys = np.flatnonzero(self._exists)
            block = Block.of(self._store.values, keys, keys, self._exists.shape, settings.dim)
        else:
            uses = uses_of(windows, noise, settings.negative, self._exists)
            shared = SharedRound(self._checkout, uses, ticks, settings, self.world.size)
            block = shared.block
        if threads > 1:
            uses = uses_of(windows[-1:], noise, settings.negative, self._exists)
            copies = ThreadCopies(block, uses / ticks, settings.dim, threads)

        def train(thread: int, tick: int) -> np.ndarray:
            own = copies.renewed(thread) if copies else block
            return skipgram.train(own, batches[thread][tick], settings.window)

        for tick in range(ticks):
            tasks = [partial(train, thread, tick) for thread in range(threads)]
            pairs, squares = progress = np.sum(self.world.compute(tasks, threads), axis=0)
            self.progress += progress
            variance = squares / max(pairs, 1) / (1 + settings.negative)
            if copies:
                copies.merge(rates[tick], variance, self.world)
            if shared:
                shared.end_tick(rates[tick], variance)

    def _batches(
        self, windows: Windows, noise: np.ndarray, rates: np.ndarray, key: Any
    ) -> list[Batch]:
        negative, batches = self.settings.negative, []
        for tick, part in enumerate(shares_of(range(len(windows.spans)), len(rates) - 1)):
            first_noise = int(key) % 2**32 + negative * part.start
            slope = (rates[tick] - rates[tick + 1]) / max(len(part), 1)
            # Senses start as copies and part slowly, or the first to learn would take every window.
            exploring = (rates[tick] / self._boost / self.settings.learning_rate) ** 4
            batches.append(
                Batch(
                    windows.part(part),
                    noise,
                    first_noise,
                    negative,
                    rates[tick],
                    slope,
                    key_of(key, tick),
                    exploring,
                )
            )
        return batches

    def saved_rows(self) -> Stream:
        values, columns = self._owned, self._saved_columns
        parts = (
            values[first : first + self.rows_at_once].take(columns, axis=1)
            for first in range(0, len(values), self.rows_at_once)
        )
        return Stream((len(values), len(columns)), np.float32, parts)
