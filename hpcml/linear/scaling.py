"""Units for a stream, taken from a sample of it, so that one learning rate suits any data."""

from typing import NamedTuple

import numpy as np
from numpy import uint32

from hpcml.data.tabular.projection import Projection
from hpcml.data.tabular.rows import Examples, Rows
from hpcml.kernels.compile import kernel
from hpcml.kernels.matrix import Matrix, cells_of, column_at, value_at
from hpcml.linear.losses import SQUARED
from hpcml.parallel.world import World

_RATE_TIMES_LENGTH = 0.35  # of a scaled row


class Scaling(NamedTuple):
    """A value x becomes (x - centre) / (1 + excess). Other features stay as they are."""

    features: np.ndarray
    centre_and_excess: np.ndarray  # [features, 2]
    units: np.ndarray  # the targets' centre and unit, the weights' unit, and the learning rate

    @classmethod
    def of(
        cls, sample: list[Examples], always_present: int, loss: int, intercept: bool
    ) -> "Scaling":
        """The first `always_present` features are in every row, and so can be centred."""
        whole = np.concatenate([batch.matrix.compacted()[0] for batch in sample])
        features, compact = np.unique(whole), []
        for batch in sample:
            columns = np.searchsorted(features, batch.matrix.columns)
            compact.append(batch._replace(matrix=batch.matrix.with_columns(columns, len(features))))
        is_plain = all(not len(batch.matrix.values) for batch in sample)
        moments = Rows(compact, len(features), World(), 1).moments()
        is_centred = (features < always_present) & intercept & (not is_plain)
        squares = (moments.variances + moments.means**2) / np.maximum(moments.present, 1e-300)
        squares = np.where(is_centred & ~moments.is_constant, moments.variances, squares)
        table = np.column_stack(
            [moments.means * is_centred, np.sqrt(np.where(squares, squares, 1)) - 1]
        )
        listed = (abs(table) > 1e-9).any(axis=1) & (not is_plain)

        targets = np.concatenate([batch.targets for batch in sample])
        centre = targets.mean() * intercept * (loss == SQUARED)
        unit = np.sqrt(np.mean((targets - centre) ** 2)) if loss == SQUARED else 1
        rate = _RATE_TIMES_LENGTH / np.sqrt(1 + moments.present.sum())
        units = np.array([centre, unit or 1, moments.weight / len(targets), rate])
        return cls(features[listed], table[listed], units)

    @property
    def rate(self) -> float:
        return float(self.units[3])

    def of_features(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their centres and units."""
        table = Projection([(self.features, self.centre_and_excess)], np.zeros(2)).weights(features)
        return table[:, 0].copy(), 1 + table[:, 1]

    def scaled(self, batch: Examples, features: np.ndarray) -> Examples:
        """`features` are the numbers of the batch's columns."""
        matrix, (centre, unit, weight, _) = batch.matrix, self.units
        if len(self.features):
            values = np.empty(matrix.starts[-1], np.float32)
            _scale(matrix, *self.of_features(features), values)
            matrix = matrix.with_values(values)
        return Examples(matrix, (batch.targets - centre) / unit, batch.weights / weight)


@kernel
def _scale(matrix: Matrix, centres: np.ndarray, units: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(matrix.starts) - 1):
        for cell in cells_of(matrix, row):
            column = uint32(column_at(matrix, row, cell))
            values[cell] = (value_at(matrix, cell) - centres[column]) / units[column]
