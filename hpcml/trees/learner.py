"""One rank's part in boosting: the driver that joins the gradients to the growing of trees."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from hpcml.data.tabular.inputs import TableInput
from hpcml.kernels.compile import kernel
from hpcml.kernels.random import key_of, uniform
from hpcml.kernels.vector import LANES, round_up
from hpcml.parallel.budget import release_freed_memory
from hpcml.parallel.world import run_on_threads
from hpcml.runs.on_tables import TableJob
from hpcml.runs.snapshots import Snapshot, Stream, replicated
from hpcml.trees import ordering
from hpcml.trees.forest import Forest, leaf_dtype
from hpcml.trees.gradients import Gradients, row_losses
from hpcml.trees.grower import Grower, Units
from hpcml.trees.nodes import Workshop
from hpcml.trees.rowsets import WORD
from hpcml.trees.settings import TreeSettings
from hpcml.trees.training_set import TrainingSet
from hpcml.trees.validation import Validation

_ROUNDING, _BAG, _COLUMNS = range(3)  # random streams


class TreeLearner:
    """Making one is collective."""

    step_name = "round"
    item_name = "rows"

    def __init__(self, job: TableJob, settings: TreeSettings, other: TableInput | None) -> None:
        self._world, self._settings = job.world, settings
        self._data = data = TrainingSet(job, settings, other)
        self._rows, self.items_per_step = data.rows, data.all_rows
        self._gradients = Gradients(data.loss, data.rows, data.mode.sharers, job.world, job.threads)
        self._workshop = Workshop(data.features, self._gradients.packed, data.mode, job.threads)
        padded = round_up(len(data.rows.targets), WORD)
        self._leaf_of_row = np.zeros(padded, leaf_dtype(settings.leaves))
        self._validation = other and Validation(
            job, data.validation, data.bins, data.loss, data.base
        )
        self._trees: list[tuple[np.ndarray, np.ndarray]] = []
        self._rounds = 0  # of this job
        release_freed_memory()
        if job.training.resumed:
            self._restore(job.training.resumed)

    def step(self, step: int) -> bool:
        self._gradients.start_round()
        if self._settings.row_share < 1:
            self._workshop.bag = self._drawn_rows(step)
        for output in range(len(self._data.base)):
            self._add_tree(output)
        self._rounds += 1
        is_due = ordering.is_due(self._rounds, self._data.n_features, len(self._rows.targets))
        if is_due and step < self._settings.trees:
            self._sort_rows()
        return self._has_stalled(step)

    def _add_tree(self, output: int) -> None:
        key = key_of(self._settings.seed, _ROUNDING, len(self._trees))
        self._gradients.compute(output, int(key))
        self._workshop.is_drawn = self._drawn_features()
        gradient, hessian = np.ldexp(1.0, -self._gradients.shifts[output]).tolist()
        units = Units(gradient, hessian, self._data.mean_weight)
        splits, leaves = Grower(self._workshop, self._settings, units).grow(self._leaf_of_row)
        values = leaves["value"].astype(np.float32)
        add = partial(_add_values, values, self._leaf_of_row, self._rows.scores[output])
        run_on_threads([partial(add, shard.start, shard.stop) for shard in self._workshop.shards])
        self._trees.append((splits, leaves))

    def _has_stalled(self, step: int) -> bool:
        if not self._validation:
            return False
        self._validation.add(Forest.of(self._trees[-len(self._data.base) :]))
        self._validation.measure()
        best = self._validation.best_rounds
        if has_stalled := 0 < self._settings.patience <= step - best:
            self._world.note(f"The validation loss was least after {best} rounds, which are kept.")
        return has_stalled

    def _sort_rows(self) -> None:
        features, (*vectors, scores) = self._data.features, self._rows
        vectors += [*scores, *features.by_feature, *features.by_group]
        ordering.sort_by_leaf(self._leaf_of_row, self._workshop.shards, vectors)

    def _drawn_rows(self, step: int) -> np.ndarray:
        """As bits."""
        chances = uniform(key_of(self._settings.seed, _BAG, step, self._rows.numbers))
        is_drawn = np.pad(chances < self._settings.row_share, (0, -len(chances) % WORD))
        return np.packbits(is_drawn, bitorder="little").view(np.uint64)

    def _drawn_features(self) -> np.ndarray:
        """For the features that this rank holds, and their padding."""
        everything = np.arange(self._data.n_features)
        keys = key_of(self._settings.seed, _COLUMNS, len(self._trees), everything)
        drawn = math.ceil(self._settings.column_share * len(keys))
        own = (keys <= np.sort(keys)[drawn - 1])[self._data.features.numbers]
        return np.pad(own, (0, -len(own) % LANES))

    def evaluate(self) -> dict[str, float]:
        data, rows = self._data, self._rows
        losses = row_losses(data.loss, rows.scores, rows.targets)
        own = (losses * rows.weights if len(rows.weights) else losses).sum()
        [total] = data.mode.sharers.sum(np.array([own]))
        quality = {"loss": float(total) / (data.mean_weight * data.all_rows)}
        if self._validation:
            quality["validation_loss"] = self._validation.losses[-1]
        return quality

    def state(self) -> Mapping[str, Stream]:
        data, validation = self._data, self._validation
        rounds = len(self._trees) // len(data.base)
        if validation and self._settings.patience:
            rounds = validation.best_rounds
        whole = {
            **Forest.of(self._trees)._asdict(),
            **data.bins.arrays(),
            "base": data.base,
            "rounds": np.array([rounds]),
            "shifts": self._gradients.shifts,
            "validation_losses": np.array(validation.losses if validation else []),
        }
        return replicated(whole, self._world) | {"scores": Stream.of(data.scores_as_read())}

    def _restore(self, snapshot: Snapshot) -> None:
        """The rows are still in the input's order."""
        forest, numbers = Forest(*map(snapshot.read, Forest._fields)), self._rows.numbers
        self._trees, self._gradients.shifts = forest.trees(), snapshot.read("shifts")
        if len(numbers):
            self._rows.scores[:] = snapshot.read("scores", int(numbers[0]), int(numbers[-1]) + 1).T
        if self._validation:
            self._validation.add(forest)
            self._validation.losses = snapshot.read("validation_losses").tolist()


@kernel
def _add_values(
    values: np.ndarray, leaf_of_row: np.ndarray, scores: np.ndarray, begin: int, end: int
) -> None:
    for row in range(np.uint64(begin), np.uint64(end)):
        scores[row] += values[leaf_of_row[row]]
