"""The models that train side by side: one for each pair of penalties, and for each class."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.tabular.projection import Projection
from hpcml.data.tabular.rows import Examples
from hpcml.linear.losses import add_losses
from hpcml.linear.settings import LOSSES
from hpcml.parallel.world import World

_MARGINS = 2**21  # at a time


class Grid(NamedTuple):
    """Vectors over the models. Those of one pair of penalties follow one another."""

    loss: int
    l2: np.ndarray
    l1: np.ndarray
    positives: np.ndarray  # the class that each tells from the rest
    outputs: int  # models for each pair

    @classmethod
    def of(cls, settings: dict[str, Any], classes: Sequence[Any] | None) -> "Grid":
        positives = range(len(classes)) if classes and len(classes) > 2 else [1]
        columns = np.array(list(product(settings["l2"], settings["l1"], positives)), float).T.copy()
        return cls(
            LOSSES.index(settings["loss"]), columns[0], columns[1], columns[2], len(positives)
        )

    @property
    def size(self) -> int:
        return len(self.l2)

    def by_pair(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, self.outputs).sum(axis=1)

    def mean_losses(self, project: Projection, batches: list[Examples], world: World) -> np.ndarray:
        """Collective. For each pair."""
        sums, step = np.zeros(self.size + 1), _MARGINS // self.size + 1

        def add() -> None:
            for batch in batches:
                for first in range(0, batch.matrix.rows, step):
                    part = batch.part(first, first + step)
                    add_losses(self.loss, project(part.matrix), part, self.positives, sums)
                sums[-1] += batch.weights.sum()

        world.compute([add])
        world.sum(sums)
        return self.by_pair(sums[:-1]) / (sums[-1] or np.nan)
