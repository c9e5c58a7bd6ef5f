"""Training by columns (Ordentlich et al. 2016): each thread has a slice of every vector.

All make the same windows and noise from the corpus and the seed. Only the partial dot products
travel, in one Allreduce for a batch, so the traffic does not depend on the dimension.
"""

from functools import partial

import numpy as np

from hpcml.kernels.vector import LANES, aligned_zeros, round_up
from hpcml.parallel.ownership import shares_of
from hpcml.parallel.world import run_on_threads
from hpcml.runs.snapshots import Stream
from hpcml.word2vec import model, skipgram
from hpcml.word2vec.job import Job
from hpcml.word2vec.learner import VectorLearner
from hpcml.word2vec.saved import SavedRows
from hpcml.word2vec.skipgram import GROUP, Batch, Block, Pairs
from hpcml.word2vec.windows import END, FIRST

_ROUND_TOKENS = 2**20  # not from the memory, or the vectors would depend on the ranks
_BATCH_WINDOWS, _FEWEST_BATCHES = 1024, 256
_DAMPING = 0.25  # about the curvature that a pair has along the steepest direction


class ByColumns(VectorLearner):
    """Making one is collective."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        settings, n_words = job.settings, job.corpus.n_words
        own = shares_of(range(settings.dim), job.world.size)[job.world.rank]
        self._slices = shares_of(own, min(job.threads, len(own) // (4 * LANES)) or 1)
        places = np.arange(job.n_rows, dtype=np.int32).reshape(2, -1)
        self._blocks, self._loads = [], np.zeros((len(self._slices), job.n_rows), np.float32)
        for columns in self._slices:
            rows = aligned_zeros((job.n_rows, round_up(len(columns) or 1)), np.float32)
            self._blocks.append(Block(rows, places, rows.shape[1]))
            if job.training.resumed:
                SavedRows(job.training.resumed, "columns").copy_columns(columns, rows)
            else:
                model.initialise(
                    rows, np.arange(n_words), columns, n_words, settings.dim, settings.seed
                )

    def step(self, step: int) -> None:
        job, negative, tokens = self.job, self.settings.negative, self.job.tokens_of(step)
        rounds = shares_of(tokens, -(-len(tokens) // _ROUND_TOKENS) or 1)
        self.progress[:] = 0
        for index, whole in enumerate(rounds):
            windows = job.windows_of(job.corpus.stretch(whole), whole.start, step)
            key = job.key(step, index)
            size, noise = len(windows.spans), job.noise.pool(negative * len(windows.spans), key)
            first, last = (
                job.rate_at(step - 1 + done / len(rounds)) for done in (index, index + 1)
            )
            slope = (first - last) / max(size, 1)
            for part in filter(
                len, shares_of(range(size), max(size // _BATCH_WINDOWS, _FEWEST_BATCHES))
            ):
                rate = first - slope * part.start
                self._train(
                    Batch(
                        windows.part(part), noise, negative * part.start, negative, rate, slope, key
                    )
                )

    def _train(self, batch: Batch) -> None:
        spans, slices = batch.windows.spans, range(len(self._blocks))
        products = (
            GROUP * batch.groups * (int((spans[:, END] - spans[:, FIRST]).sum()) - len(spans))
        )
        targets = np.zeros((len(slices), len(spans), batch.groups, LANES), np.int64)
        dots = np.zeros((len(slices), products + LANES), np.float32)
        progress = np.zeros((len(slices), 2))

        def multiply(i: int) -> None:
            skipgram.partial_dots(self._blocks[i], batch, targets[i], dots[i])

        def update(i: int) -> None:
            pairs = Pairs.with_room(self.settings.window)
            room = self._loads[i], _DAMPING, pairs, pairs.steps.copy()
            skipgram.apply_dots(self._blocks[i], batch, targets[i], whole, *room, progress[i])

        run_on_threads([partial(multiply, i) for i in slices])
        whole = self.world.sum(dots.sum(axis=0))
        run_on_threads([partial(update, i) for i in slices])
        self.progress += progress[0]

    def saved_rows(self) -> Stream:
        def part(first: int) -> np.ndarray:
            pairs = zip(self._blocks, self._slices, strict=True)
            return np.hstack(
                [
                    block.rows[first : first + self.rows_at_once, : len(columns)]
                    for block, columns in pairs
                ]
            )

        shape = self.job.n_rows, sum(map(len, self._slices))
        return Stream(shape, np.float32, map(part, range(0, shape[0], self.rows_at_once)))
