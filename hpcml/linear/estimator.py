"""Linear models for Python programs, by scikit-learn's conventions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcml.estimators.base import Parts
from hpcml.estimators.tables import Classifier, Regressor, Supervised
from hpcml.linear.saved import SavedLinear
from hpcml.linear.settings import LinearSettings
from hpcml.linear.train import train
from hpcml.settings import restricted


@dataclass(eq=False, repr=False, kw_only=True)
class _Linear(LinearSettings, Supervised):
    _learner = Parts(LinearSettings, train, SavedLinear)

    @property
    def coef_(self) -> np.ndarray:
        """[outputs, features], or a regression's vector. This makes it dense."""
        weights = self._model.projection.weights(np.arange(self._model.encoding.width)).T
        return weights if self._model.encoding.classes else weights[0]

    @property
    def intercept_(self) -> Any:
        offsets = self._model.projection.offsets
        return offsets if self._model.encoding.classes else float(offsets[0])

    def feature_names(self) -> list[str]:
        """Of the columns of `coef_`."""
        return list(self._model.encoding.names(np.arange(self._model.encoding.width)))

    def _describe(self, model: SavedLinear) -> None:
        super()._describe(model)
        self.grid_ = list(model.scores())
        self.l2_, self.l1_ = self.grid_[model.best]["l2"], self.grid_[model.best]["l1"]
        self.solver_ = model.run.manifest["chosen"]["solver"]


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegression(_Linear, Classifier):
    """Its settings are the options of `hpcml linear train`, with _ for -. `l2` is 1 / C.

    With loss="hinge" it is a linear SVM. Of three or more classes, each is told from the rest.
    """

    loss: str = restricted(LinearSettings, "loss", "logistic", "hinge")


@dataclass(eq=False, repr=False, kw_only=True)
class Ridge(_Linear, Regressor):
    """Its settings are the options of `hpcml linear train`, with _ for -. `l2` is alpha.

    With `l1` it is the elastic net.
    """

    loss: str = restricted(LinearSettings, "loss", "squared")
