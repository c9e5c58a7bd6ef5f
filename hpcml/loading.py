"""From a run to its fitted estimator."""

from os import PathLike
from pathlib import Path
from typing import Any

from hpcml.errors import InputError
from hpcml.lda.estimator import LDA
from hpcml.runs.folder import Run

_ESTIMATORS = {"lda": LDA}


def load(run: str | PathLike[str]) -> Any:
    """The fitted estimator of a run's latest snapshot."""
    learner = Run(Path(run)).manifest["learner"]
    if learner not in _ESTIMATORS:
        raise InputError(f"{run} is a run of {learner!r}. Upgrade hpcml to load it.")
    return _ESTIMATORS[learner].load(Path(run))
