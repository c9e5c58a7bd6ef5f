"""Boosted trees for Python programs, by scikit-learn's conventions."""

from dataclasses import dataclass

from hpcml.estimators.base import Parts
from hpcml.estimators.tables import Classifier, Regressor, Supervised
from hpcml.settings import restricted
from hpcml.trees.lightgbm_text import lightgbm_text
from hpcml.trees.saved import SavedTrees
from hpcml.trees.settings import TreeSettings
from hpcml.trees.train import train


@dataclass(eq=False, repr=False, kw_only=True)
class _Boosting(TreeSettings, Supervised):
    _learner = Parts(TreeSettings, train, SavedTrees)

    def to_lightgbm(self) -> str:
        """For `lightgbm.Booster(model_str=...)`."""
        return lightgbm_text(self._model)

    def _describe(self, model: SavedTrees) -> None:
        super()._describe(model)
        self.rounds_, self.feature_importances_ = model.rounds, model.importances()[0]


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(_Boosting, Classifier):
    """Its settings are the options of `hpcml trees train`, with _ for -."""

    loss: str = restricted(TreeSettings, "loss", "softmax", "logistic")


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(_Boosting, Regressor):
    """Its settings are the options of `hpcml trees train`, with _ for -."""

    loss: str = restricted(TreeSettings, "loss", "squared")
