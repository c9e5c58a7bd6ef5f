"""From a job's input to the binned features and the labelled rows that a rank trains on."""

import math

import numpy as np
from numpy import float32

from hpcml.data.tabular.inputs import TableInput
from hpcml.errors import InputError
from hpcml.runs.on_tables import TableJob
from hpcml.trees.binning import binned, find_bins
from hpcml.trees.gradients import LOGISTIC, SOFTMAX, SQUARED, Labelled, exact_sum
from hpcml.trees.histograms import Features
from hpcml.trees.memory import Footprint
from hpcml.trees.modes import MODES, choose_mode
from hpcml.trees.settings import TreeSettings

MAX_ROWS = 2**31


class TrainingSet:
    """Making one is collective."""

    def __init__(self, job: TableJob, settings: TreeSettings, other: TableInput | None) -> None:
        self._job, self._settings, world = job, settings, job.world
        loaded, layout = job.load(), job.encoding.layout
        counts = world.allgather(job.extent.rows)
        self.all_rows, first = sum(counts), sum(counts[: world.rank])
        self.read_rows = range(first, first + counts[world.rank])  # those that this rank read
        self.n_features = layout.width + len(layout.categorical)
        self._classes = len(job.encoding.classes or ())
        self.loss = {0: SQUARED, 2: LOGISTIC}.get(self._classes, SOFTMAX)
        with world.together():
            self._check()
        self.validation = job.validation(other)
        footprint = Footprint(job, settings, self._classes if self.loss == SOFTMAX else 1)
        footprint.require_before_binning()

        self.bins = find_bins(job, loaded, first, self.all_rows, settings.bins, settings.seed)
        partition = self._partition()
        footprint.require(self.bins.sizes(), partition)
        bins, targets, weights = binned(job, loaded, self.bins)
        self.mean_weight = self._total_weight(targets, weights) / self.all_rows
        self.base = self._best_constant(targets, weights)
        self.mode = MODES[partition](world, self.n_features)
        bins = self.mode.held_bins(bins, len(targets))
        self.features = Features.of(self.mode.features, self.bins.sizes(), layout.width, bins)
        self.rows = self._labelled(targets, weights)

    def scores_as_read(self) -> np.ndarray:
        """[read_rows, outputs], in the input's order."""
        numbers, own = self.rows.numbers, self.read_rows
        at = np.flatnonzero((numbers >= own.start) & (numbers < own.stop))
        scores = np.empty((len(own), len(self.base)), float32)
        scores[numbers[at] - own.start] = self.rows.scores.T[at]
        return scores

    def _check(self) -> None:
        if self._settings.loss == "logistic" and self.loss == SOFTMAX:
            raise InputError(f"There are {self._classes} classes. Give --loss softmax.")
        if self._job.encoding.layout.kind == "vw":
            raise InputError("Trees need columns, and cannot use Vowpal Wabbit's hashed features.")
        if self.all_rows > MAX_ROWS:
            raise InputError(f"There are {self.all_rows:,} rows, and the limit is 2^31.")

    def _total_weight(self, targets: np.ndarray, weights: np.ndarray) -> float:
        world = self._job.world
        weight = exact_sum(weights, world)
        with world.together():
            if not weight:
                raise InputError("The weights of all rows are zero.")
            if not abs(targets * weights).max(initial=0) + weight < 1e30:
                raise InputError("The labels or the weights are too large. Scale them.")
        return weight

    def _best_constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each output."""
        world, weight = self._job.world, self.mean_weight * self.all_rows
        if self.loss == SQUARED:
            return np.array([exact_sum(weights * targets, world) / weight])
        shares = [exact_sum(weights[targets == k], world) / weight for k in range(self._classes)]
        logs = np.array([math.log(max(share, 1e-15)) for share in shares])
        return logs[1:] - logs[0] if self.loss == LOGISTIC else logs

    def _partition(self) -> str:
        name, settings = self._settings.partition, self._settings
        if name == "auto":
            shape = self.all_rows, self.bins.sizes()
            name = choose_mode(*shape, settings.leaves, settings.depth, self._job.world.size)
        self._job.training.chosen["partition"] = name
        return name

    def _labelled(self, targets: np.ndarray, weights: np.ndarray) -> Labelled:
        """Labels may be far from zero, so a regression's scores leave the base out."""
        held, offset = self.mode.held_vector, self.base[0] * (self.loss == SQUARED)
        is_weighted = any(self._job.world.allgather(bool((weights != 1).any())))
        numbers = held(np.arange(self.read_rows.start, self.read_rows.stop, dtype=np.uint32))
        return Labelled(
            numbers=numbers,
            targets=held((targets - offset).astype(float32)),
            weights=held((weights if is_weighted else weights[:0]).astype(float32)),
            scores=np.repeat((self.base - offset).astype(float32)[:, None], len(numbers), axis=1),
        )
