"""The losses, for every solver."""

from typing import Any

import numpy as np

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.elementary import sigmoid, softplus

LOGISTIC, SQUARED, HINGE = range(3)  # in the order of LOSSES
MOST_CURVATURE = {LOGISTIC: 0.25, SQUARED: 1.0, HINGE: 2.0}


@inline
def target_of(loss: int, label: float, positive: float) -> float:
    """A classifier tells the class numbered `positive`, as 1, from all others, as -1."""
    return label if loss == SQUARED else 1.0 if label == positive else -1.0


@inline
def value_and_slope(loss: int, margin: float, target: float) -> tuple[float, float]:
    if loss == LOGISTIC:
        return softplus(-target * margin), -target * sigmoid(-target * margin)
    residual = margin - target if loss == SQUARED or target * margin < 1 else 0.0
    factor = 0.5 if loss == SQUARED else 1.0
    return factor * residual * residual, 2 * factor * residual


@kernel
def add_losses(
    loss: int, margins: np.ndarray, batch: Any, positives: np.ndarray, sums: np.ndarray
) -> None:
    """`margins` is [rows, models]."""
    for row in range(len(margins)):
        for model in range(len(positives)):
            target = target_of(loss, batch.targets[row], positives[model])
            sums[model] += (
                batch.weights[row] * value_and_slope(loss, margins[row, model], target)[0]
            )


def probabilities(loss: int, margins: np.ndarray) -> np.ndarray:
    """[rows, classes]. The squared hinge is least where the margin is 2p - 1."""
    own = np.empty_like(margins)
    if loss == LOGISTIC:
        _sigmoids(margins.reshape(-1), own.reshape(-1))
    else:
        np.clip((margins + 1) / 2, 0, 1, own)
    if own.shape[1] == 1:
        return np.column_stack([1 - own, own])
    own[np.arange(len(own)), margins.argmax(axis=1)] += 1e-9  # breaks ties, and avoids 0 / 0
    return own / own.sum(axis=1, keepdims=True)


@kernel
def _sigmoids(margins: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = sigmoid(margins[i])
