"""Big machine learning on modest clusters, in Python on MPI."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that the command line starts without numba and scikit-learn.
_HOMES = {
    "LDA": "hpcml.lda.estimator",
    "Word2Vec": "hpcml.word2vec.estimator",
    "LogisticRegression": "hpcml.linear.estimator",
    "Ridge": "hpcml.linear.estimator",
    "PCA": "hpcml.pca.estimator",
    "GradientBoostingClassifier": "hpcml.trees.estimator",
    "GradientBoostingRegressor": "hpcml.trees.estimator",
    "Table": "hpcml.plugin.table",
    "Distributed": "hpcml.plugin.distributed",
    "map_reduce": "hpcml.parallel.map_reduce",
    "Sampler": "hpcml.sampling",
    "Schedule": "hpcml.parallel.schedule",
    "load": "hpcml.loading",
    "InputError": "hpcml.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcml' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
