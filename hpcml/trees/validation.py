"""The loss on other rows after every round, and stopping when it no longer falls."""

import numpy as np

from hpcml.data.tabular.records import Records
from hpcml.runs.on_tables import TableJob
from hpcml.trees.binning import Bins, binned
from hpcml.trees.forest import Forest
from hpcml.trees.gradients import exact_sum, row_losses


class Validation:
    """The ranks divide its rows. All its calls are collective."""

    def __init__(
        self, job: TableJob, loaded: list[Records], bins: Bins, loss: int, base: np.ndarray
    ) -> None:
        self._world, self._loss = job.world, loss
        self._bins, self._targets, self._weights = binned(job, loaded, bins)
        self._scores = np.repeat(base[:, None], len(self._targets), axis=1)
        self._weight = exact_sum(self._weights, job.world)
        self.losses: list[float] = []

    @property
    def best_rounds(self) -> int:
        return int(np.argmin(self.losses)) + 1

    def add(self, trees: Forest) -> None:
        trees.add_scores(self._bins, trees.splits["feature"].copy(), self._scores)

    def measure(self) -> None:
        losses = row_losses(self._loss, self._scores, self._targets) * self._weights
        self.losses.append(exact_sum(losses, self._world) / (self._weight or 1))
