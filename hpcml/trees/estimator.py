"""Boosted trees for Python programs, by scikit-learn's conventions."""

from dataclasses import dataclass
from pathlib import Path

from hpcml.data.tabular.inputs import TableInput
from hpcml.parallel.world import World
from hpcml.runs.table_estimator import Classifier, Regressor, Supervised
from hpcml.settings import restricted
from hpcml.trees.lightgbm_text import lightgbm_text
from hpcml.trees.saved import SavedTrees
from hpcml.trees.settings import TreeSettings
from hpcml.trees.train import train


@dataclass(eq=False, repr=False, kw_only=True)
class _Boosting(TreeSettings, Supervised):
    _settings_type = TreeSettings

    def to_lightgbm(self) -> str:
        """For `lightgbm.Booster(model_str=...)`."""
        return lightgbm_text(self._model)

    def _learn(
        self, given: TableInput, other: TableInput | None, run: Path, world: World
    ) -> str | None:
        return train(given, other, run, self._checked_settings(world), world)

    def _open(self, run: Path, world: World) -> None:
        self._model = model = SavedTrees(run, world)
        self.rounds_, self.feature_importances_ = model.rounds, model.importances()[0]
        self._note_columns(model.encoding)
        self._note_history(model.snapshot)


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(_Boosting, Classifier):
    """Its settings are the options of `hpcml trees train`, with _ for -."""

    loss: str = restricted(TreeSettings, "loss", "softmax", "logistic")


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(_Boosting, Regressor):
    """Its settings are the options of `hpcml trees train`, with _ for -."""

    loss: str = restricted(TreeSettings, "loss", "squared")
