"""Word vectors for Python programs, by scikit-learn's conventions."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hpcml.data.settings import CorpusSettings
from hpcml.estimators.base import Parts
from hpcml.estimators.text import TextEstimator
from hpcml.parallel.world import World
from hpcml.word2vec import evaluation, neighbours
from hpcml.word2vec.neighbours import Neighbours
from hpcml.word2vec.saved import SavedVectors
from hpcml.word2vec.settings import Word2VecSettings
from hpcml.word2vec.train import train


@dataclass(eq=False, repr=False, kw_only=True)
class Word2Vec(Word2VecSettings, CorpusSettings, TextEstimator):
    """Its settings are the options of `hpcml word2vec train`, with _ for -.

    X is one or more paths, a list of texts, or a list of token lists.
    """

    _learner = Parts(Word2VecSettings, train, SavedVectors)

    def transform(self, X: Any) -> np.ndarray:
        """Each document's mean word vector, or zeros if the model knows none of its words."""
        model, means = self._fitted(), []
        with self._reading(X) as documents:
            for chunk in documents.chunks():
                words, columns = np.unique(chunk.words, return_inverse=True)
                lengths = np.diff(chunk.starts)
                shares = np.repeat(1 / np.maximum(lengths, 1), lengths).astype(np.float32)
                matrix = sparse.csr_array(
                    (shares, columns, chunk.starts), shape=(len(lengths), len(words))
                )
                means.append(matrix @ model.vectors(words.astype(np.int64)))
        return np.concatenate([np.zeros((0, model.dim), np.float32), *means])

    def vector(self, word: str) -> np.ndarray:
        return self._fitted().vectors(self._model.known([word]))[0]

    def similar(
        self,
        words: str | Sequence[str],
        minus: str | Sequence[str] = (),
        top: int = 10,
        prefix: str = "",
    ) -> Neighbours:
        """The words nearest to the sum of `words` less `minus`, with their cosines."""
        plus, minus = ([each] if isinstance(each, str) else each for each in (words, minus))
        return neighbours.similar(self._fitted(), plus, minus, top, prefix)

    def similar_by_sense(
        self, word: str, top: int = 10, prefix: str = ""
    ) -> list[tuple[float, Neighbours]]:
        """Each sense's prior, and its nearest words."""
        return neighbours.similar_by_sense(self._fitted(), word, top, prefix)

    def evaluate(self, path: str | PathLike[str]) -> float:
        """The accuracy on a file of analogies, or Spearman's correlation on one of ratings."""
        return evaluation.evaluate(self._fitted(), Path(path), World())[-1].value

    @property
    def vectors_(self) -> np.ndarray:
        """[words, dim]. This gathers them."""
        return self._model.vectors(np.arange(self._model.n_words))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _describe(self, model: SavedVectors) -> None:
        self._n_features_out = model.dim
