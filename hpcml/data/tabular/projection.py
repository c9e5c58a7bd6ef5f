"""An affine map of features to outputs: a linear model's margins, or principal components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcml.kernels.matrix import Matrix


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

    def __call__(self, matrix: Matrix) -> np.ndarray:
        features, compact = matrix.compacted()
        outputs = compact.times(self.weights(features))
        outputs += self.offsets
        return outputs
