"""PCA for Python programs, by scikit-learn's conventions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from hpcml.estimators.base import Parts
from hpcml.estimators.tables import TableEstimator
from hpcml.pca.saved import SavedPca
from hpcml.pca.settings import PcaSettings
from hpcml.pca.train import train


@dataclass(eq=False, repr=False, kw_only=True)
class PCA(PcaSettings, ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """Its settings are the options of `hpcml pca train`, with _ for -."""

    _learner = Parts(PcaSettings, train, SavedPca)

    def fit(self, X: Any, y: Any = None) -> Self:
        with self._fitting() as world:
            self._train(world, self._table(X, world))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """[rows, components]"""
        return self._outputs(X, self._fitted().predictor())

    def inverse_transform(self, X: Any) -> np.ndarray:
        return np.asarray(X) @ self.components_ + self.mean_

    @property
    def components_(self) -> np.ndarray:
        """[components, features]"""
        return self._model.projection.weights(np.arange(self._model.encoding.width)).T

    @property
    def mean_(self) -> np.ndarray:
        return self._model.all_means()

    def _describe(self, model: SavedPca) -> None:
        super()._describe(model)
        self.explained_variance_, self.explained_variance_ratio_ = model.variances, model.shares
        self.n_components_ = self._n_features_out = len(model.variances)
