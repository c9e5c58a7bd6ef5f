"""One rank's part in boosting: the driver that joins gradients, trees and the two modes."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy import float32

from hpcml.data.tabular.inputs import TableInput
from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.random import key_of, uniform
from hpcml.kernels.vector import LANES, round_up
from hpcml.parallel.world import run_on_threads
from hpcml.runs.on_tables import TableJob
from hpcml.runs.snapshots import Snapshot, Stream, replicated
from hpcml.trees import ordering
from hpcml.trees.binning import binned, find_bins
from hpcml.trees.forest import Forest, leaf_dtype
from hpcml.trees.gradients import (
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    Gradients,
    Labelled,
    exact_sum,
    row_losses,
)
from hpcml.trees.grower import Grower, Units
from hpcml.trees.histograms import Features
from hpcml.trees.modes import MODES, choose_mode
from hpcml.trees.nodes import Workshop
from hpcml.trees.rowsets import WORD
from hpcml.trees.settings import TreeSettings
from hpcml.trees.validation import Validation

MAX_ROWS = 2**31
_ROUNDING, _BAG, _COLUMNS = range(3)  # random streams


class TreeLearner:
    """Making one is collective."""

    step_name = "round"
    item_name = "rows"

    def __init__(self, job: TableJob, settings: TreeSettings, other: TableInput | None) -> None:
        self._world, self._settings = world, _ = job.world, settings
        loaded, resumed = job.load(), job.training.resumed
        counts = world.allgather(sum(records.numbers.rows for records in loaded))
        self.items_per_step, first_row = sum(counts), sum(counts[: world.rank])
        classes, self._n_features = (
            job.encoding.classes,
            len(job.encoding.layout.categorical) + job.encoding.layout.width,
        )
        self._loss = SQUARED if not classes else LOGISTIC if len(classes) == 2 else SOFTMAX
        with world.together():
            self._check(job, counts[world.rank])
        self._bins = find_bins(job, loaded, first_row, sum(counts), settings.bins, settings.seed)
        bins, targets, weights = binned(job, loaded, self._bins)
        self._base, self._mean_weight = self._best_constant(targets, weights, len(classes or ()))

        name, sizes = settings.partition, self._bins.sizes()
        name = (
            name
            if name != "auto"
            else choose_mode(sum(counts), sizes, settings.leaves, settings.depth, world.size)
        )
        job.training.chosen["partition"], mode = name, MODES[name](world, self._n_features)
        features = Features.of(
            mode.features, sizes, len(self._bins.cuts), mode.held_bins(bins, len(targets))
        )
        with world.together():
            histograms = min(1.5 * settings.leaves, sum(counts) / settings.min_leaf_rows) + 2
            job.need_memory(int(8 * histograms * features.starts[-1]), "a tree's histograms")
        # Labels may be far from zero, so a regression's scores leave the base out.
        self._offset = self._base * (self._loss == SQUARED)
        targets = mode.held_vector((targets - self._offset[0]).astype(float32))
        is_weighted = any(world.allgather(bool((weights != 1).any())))
        weights = mode.held_vector(weights.astype(float32)[: None if is_weighted else 0])
        scores = np.repeat(
            (self._base - self._offset).astype(float32)[:, None], len(targets), axis=1
        )
        self._input_rows = range(first_row, first_row + counts[world.rank])  # that this rank read
        numbers = mode.held_vector(np.arange(first_row, self._input_rows.stop, dtype=np.uint32))
        self._rows, self._sharers = Labelled(numbers, targets, weights, scores), mode.sharers

        self._gradients = Gradients(self._loss, self._rows, mode.sharers, world, job.threads)
        self._workshop = Workshop(features, self._gradients.packed, mode, job.threads)
        self._leaf_of_row = np.zeros(round_up(len(targets), WORD), leaf_dtype(settings.leaves))
        self._validation = (
            Validation(job, other, self._bins, self._loss, self._base) if other else None
        )
        self._trees: list[tuple[np.ndarray, np.ndarray]] = []
        self._rounds = 0  # of this job
        if resumed:
            self._restore(resumed)

    def _check(self, job: TableJob, own_rows: int) -> None:
        if self._settings.loss == "logistic" and self._loss == SOFTMAX:
            raise InputError(
                f"There are {len(job.encoding.classes or ())} classes. Give --loss softmax."
            )
        if job.encoding.layout.kind == "vw":
            raise InputError("Trees need columns, and cannot use Vowpal Wabbit's hashed features.")
        if self.items_per_step > MAX_ROWS:
            raise InputError(f"There are {self.items_per_step:,} rows, and the limit is 2^31.")
        job.need_memory(
            (2 * own_rows + 2048 * 8) * self._n_features, f"{self._n_features:,} dense features"
        )

    def _best_constant(
        self, targets: np.ndarray, weights: np.ndarray, classes: int
    ) -> tuple[np.ndarray, float]:
        """For each output; and the rows' mean weight."""
        weight, largest = (
            exact_sum(weights, self._world),
            self._world.max(abs(targets * weights).max(initial=0, keepdims=True)),
        )
        with self._world.together():
            if not weight:
                raise InputError("The weights of all rows are zero.")
            if not largest[0] + weight < 1e30:
                raise InputError("The labels or the weights are too large. Scale them.")
        if not classes:
            return np.array(
                [exact_sum(weights * targets, self._world) / weight]
            ), weight / self.items_per_step
        shares = [exact_sum(weights[targets == k], self._world) / weight for k in range(classes)]
        logs = np.array([math.log(max(share, 1e-15)) for share in shares])
        return logs[1:] - logs[0] if classes == 2 else logs, weight / self.items_per_step

    def step(self, step: int) -> bool:
        settings, workshop, outputs = self._settings, self._workshop, len(self._base)
        self._gradients.start_round()
        if settings.row_share < 1:
            is_drawn = np.zeros(len(self._leaf_of_row), bool)
            chances = uniform(key_of(settings.seed, _BAG, step, self._rows.numbers))
            is_drawn[: len(chances)] = chances < settings.row_share
            workshop.bag = np.packbits(is_drawn, bitorder="little").view(np.uint64)
        for output, scores in enumerate(self._rows.scores):
            self._gradients.compute(output, int(key_of(settings.seed, _ROUNDING, len(self._trees))))
            workshop.is_drawn = self._drawn_features()
            gradient, hessian = np.ldexp(1.0, -self._gradients.shifts[output]).tolist()
            units = Units(gradient, hessian, self._mean_weight)
            splits, leaves = Grower(workshop, settings, units).grow(self._leaf_of_row)
            add = partial(_add_values, leaves["value"].astype(float32), self._leaf_of_row, scores)
            run_on_threads([partial(add, shard.start, shard.stop) for shard in workshop.shards])
            self._trees.append((splits, leaves))
        self._rounds += 1
        if (
            ordering.is_due(self._rounds, self._n_features, len(self._rows.targets))
            and step < settings.trees
        ):
            self._sort_rows()
        if not self._validation:
            return False
        self._validation.add(Forest.of(self._trees[-outputs:]))
        self._validation.measure()
        has_stalled = 0 < settings.patience <= step - self._validation.best_rounds
        if has_stalled:
            self._world.note(
                f"The validation loss was least after {self._validation.best_rounds} rounds. "
                "The model keeps those."
            )
        return has_stalled

    def _sort_rows(self) -> None:
        features, (*vectors, scores) = self._workshop.features, self._rows
        vectors += [*scores, *features.by_feature, *features.by_group]
        ordering.sort_by_leaf(self._leaf_of_row, self._workshop.shards, vectors)

    def _drawn_features(self) -> np.ndarray:
        """For the features that this rank holds, and their padding."""
        keys = key_of(self._settings.seed, _COLUMNS, len(self._trees), np.arange(self._n_features))
        drawn = math.ceil(self._settings.column_share * self._n_features)
        own = (keys <= np.sort(keys)[drawn - 1])[self._workshop.features.numbers]
        return np.pad(own, (0, -len(own) % LANES))

    def evaluate(self) -> dict[str, float]:
        rows = self._rows
        losses = row_losses(self._loss, rows.scores, rows.targets)
        total = (losses * rows.weights if len(rows.weights) else losses).sum()
        [total] = self._sharers.sum(np.array([total]))
        quality = {"loss": float(total) / (self._mean_weight * self.items_per_step)}
        return quality | (
            {"validation_loss": self._validation.losses[-1]} if self._validation else {}
        )

    def state(self) -> Mapping[str, Stream]:
        forest, validation = Forest.of(self._trees), self._validation
        is_stopping = validation and self._settings.patience
        rounds = (
            validation.best_rounds
            if validation and is_stopping
            else len(self._trees) // len(self._base)
        )
        whole = (
            forest._asdict()
            | self._bins.arrays()
            | {"base": self._base, "rounds": np.array([rounds])}
        )
        whole |= {
            "shifts": self._gradients.shifts,
            "validation_losses": np.array(validation.losses if validation else []),
        }
        numbers, own = self._rows.numbers, self._input_rows
        at = np.flatnonzero((numbers >= own.start) & (numbers < own.stop))
        scores = np.empty((len(own), len(self._base)), float32)
        scores[numbers[at] - own.start] = self._rows.scores.T[at]
        return replicated(whole, self._world) | {"scores": Stream.of(scores)}

    def _restore(self, snapshot: Snapshot) -> None:
        forest, rows = Forest(*map(snapshot.read, Forest._fields)), self._rows
        self._trees, self._gradients.shifts = forest.trees(), snapshot.read("shifts")
        first = int(rows.numbers[:1].sum())
        rows.scores[:] = snapshot.read("scores", first, first + len(rows.numbers)).T
        if self._validation:
            self._validation.add(forest)
            self._validation.losses = snapshot.read("validation_losses").tolist()


@kernel
def _add_values(
    values: np.ndarray, leaf_of_row: np.ndarray, scores: np.ndarray, begin: int, end: int
) -> None:
    for row in range(np.uint64(begin), np.uint64(end)):
        scores[row] += values[leaf_of_row[row]]
