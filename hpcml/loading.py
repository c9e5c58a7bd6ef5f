"""From a run to its fitted estimator."""

from os import PathLike
from pathlib import Path
from typing import Any

import hpcml
from hpcml.errors import InputError
from hpcml.runs.folder import Run

_ESTIMATORS = {
    "lda": "LDA",
    "word2vec": "Word2Vec",
    "linear": "LogisticRegression",
    "pca": "PCA",
    "trees": "GradientBoostingClassifier",
}
_REGRESSORS = {"linear": "Ridge", "trees": "GradientBoostingRegressor"}


def load(run: str | PathLike[str]) -> Any:
    """The fitted estimator of a run's latest snapshot."""
    opened = Run(Path(run))
    learner, loss = opened.manifest["learner"], opened.manifest["fixed"].get("loss")
    if learner not in _ESTIMATORS:
        raise InputError(f"{run} is a run of {learner!r}, for which this hpcml has no estimator.")
    return getattr(hpcml, (_REGRESSORS if loss == "squared" else _ESTIMATORS)[learner]).load(opened)
