"""An affine map of features to outputs: a linear model's margins, or principal components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcml.kernels.matrix import Matrix

_MOST_WEIGHTS = 2**20


class Projection(NamedTuple):
    """It is in parts, such as the ranks' mapped files. A feature that none has counts for zero."""

    parts: Sequence[tuple[np.ndarray, np.ndarray]]  # ascending features, and [those, outputs]
    offsets: np.ndarray

    def weights(self, features: np.ndarray) -> np.ndarray:
        weights = np.zeros((len(features), len(self.offsets)))
        for known, values in self.parts:
            if len(known):
                places = np.minimum(np.searchsorted(known, features), len(known) - 1)
                found = known[places] == features
                weights[found] = values[places[found]]
        return weights

    @property
    def nbytes(self) -> int:
        """If it is some columns of a mapped file, the pages of the others count too."""
        return sum(known.nbytes + len(values) * values.strides[0] for known, values in self.parts)

    def __call__(self, matrix: Matrix) -> np.ndarray:
        """Sparse rows are halved until the weights that they need are few enough to copy."""
        features, compact = matrix.compacted()
        is_large = len(features) * len(self.offsets) > _MOST_WEIGHTS
        if is_large and not matrix.is_dense and matrix.rows > 1:
            middle = matrix.rows // 2
            return np.vstack([self(matrix.part(0, middle)), self(matrix.part(middle, matrix.rows))])
        outputs = compact.times(self.weights(features))
        outputs += self.offsets
        return outputs
