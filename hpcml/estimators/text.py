"""What the estimators of text share: taking documents in."""

from contextlib import AbstractContextManager
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from hpcml.data.inputs import find_input
from hpcml.data.settings import CorpusSettings, MemorySettings, ReadingSettings
from hpcml.estimators.base import Estimator
from hpcml.parallel.world import World
from hpcml.runs.on_text import NewDocuments


class TextEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    def fit(self, X: Any, y: Any = None) -> Self:
        with self._fitting() as world:
            with world.together():
                reading = CorpusSettings.of(vars(self))
            self._train(world, find_input(X, reading, world))
        return self

    @property
    def vocabulary_(self) -> list[str]:
        """The words, by their numbers."""
        return self._model.vocabulary.tolist()

    def _reading(self, X: Any) -> AbstractContextManager[NewDocuments]:
        options, memory = ReadingSettings.of(vars(self)), MemorySettings.of(vars(self)).memory
        return self._fitted().reading(X, options, World(), memory=memory)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags
