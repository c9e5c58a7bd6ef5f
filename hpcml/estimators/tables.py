"""What the estimators of tables share: checking X and y, and predicting."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from hpcml.data.settings import MemorySettings
from hpcml.data.tabular.arrays import Beside
from hpcml.data.tabular.inputs import TableInput, are_paths, find_table
from hpcml.data.tabular.predictions import Predictor
from hpcml.errors import InputError
from hpcml.estimators.base import Estimator
from hpcml.parallel.world import World


class TableEstimator(Estimator):
    """X is one or more paths, a data frame, a matrix, or a sparse matrix."""

    threads: int | None

    def _table(self, X: Any, world: World, y: Any = None, weights: Any = None) -> TableInput:
        """Collective."""
        with world.together():
            try:
                X, beside = self._checked(X, y, weights, may_be_empty=world.size > 1)
            except ValueError as error:  # so that all ranks learn of it
                raise InputError(str(error)) from None
        return find_table(X, self._checked_settings(world), world, beside)

    def _checked(self, X: Any, y: Any, weights: Any, may_be_empty: bool) -> tuple[Any, Beside]:
        if not (are_paths(X) or hasattr(X, "columns")):
            least = 0 if may_be_empty else 1
            X = check_array(
                X, "csr", ensure_all_finite=False, ensure_min_samples=least, estimator=self
            )
            X = X if hasattr(X, "indptr") else np.ascontiguousarray(X)
        if y is not None:
            y = column_or_1d(y, warn=True)
            if y.dtype == object and len({isinstance(each, str) for each in y}) > 1:
                raise InputError("y has texts beside other values. Remove rows without a label.")
            if is_classifier(self) and len(y):
                check_classification_targets(y)
            if not is_classifier(self):
                y = y.astype(np.float64, copy=False)
        return X, Beside(y, None if weights is None else np.asarray(weights, np.float64))

    def _describe(self, model: Any) -> None:
        encoding, layout = model.encoding, model.encoding.layout
        self.n_features_in_ = layout.width + len(layout.categorical)
        self.__dict__.pop("feature_names_in_", None)
        if layout.kind == "named":
            self.feature_names_in_ = np.array(layout.order, object)
        if encoding.classes:
            is_boolean = encoding.classes == ["false", "true"] and layout.label_is_text
            self.classes_ = np.array([False, True] if is_boolean else encoding.classes)

    def _outputs(self, X: Any, predictor: Predictor) -> np.ndarray:
        given = self._table(X, World())
        width = getattr(given.sources[0], "width", self.n_features_in_)
        if width != self.n_features_in_ and not given.files:
            raise InputError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return predictor.array(given, self.threads, MemorySettings.of(vars(self)).memory)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class Supervised(TableEstimator):
    validation: str | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, validation: Any = None) -> Self:
        """Files hold their own labels. `validation` is such a file too, or a pair (X, y)."""
        with self._fitting() as world:
            with world.together():
                if y is None and not (
                    are_paths(X) or (hasattr(X, "columns") and vars(self)["label"])
                ):
                    raise InputError(
                        f"{type(self).__name__} requires y to be passed, but the target y is None."
                    )
            given, other = self._table(X, world, y, sample_weight), None
            validation = self.validation if validation is None else validation
            if isinstance(validation, tuple | list) and not are_paths(validation):
                other = self._table(validation[0], world, *validation[1:])
            elif validation is not None:
                other = self._table(validation, world)
            self._train(world, given, other)
        if is_classifier(self) and y is not None and np.asarray(y).dtype.kind in "biufO":
            self.classes_ = self.classes_.astype(np.asarray(y).dtype)
        return self


class Regressor(RegressorMixin, Supervised):
    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X, self._fitted().predictor())[:, 0]


class Classifier(ClassifierMixin, Supervised):
    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes]"""
        return self._outputs(X, self._fitted().predictor())

    def decision_function(self, X: Any) -> np.ndarray:
        """[rows, classes]; with two classes, the second one's vector."""
        scores = self._outputs(X, self._fitted().scorer())
        return scores[:, 0] if scores.shape[1] == 1 else scores
