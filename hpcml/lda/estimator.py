"""LDA for Python programs, by scikit-learn's conventions."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from hpcml.data.settings import CorpusSettings
from hpcml.estimators.base import Parts
from hpcml.estimators.text import TextEstimator
from hpcml.kernels.rows import COLUMN, COUNT
from hpcml.lda.analysis.coherence import coherence
from hpcml.lda.analysis.inference import infer, perplexity
from hpcml.lda.saved import SavedTopics
from hpcml.lda.settings import LdaSettings
from hpcml.lda.train import train
from hpcml.parallel.world import World


@dataclass(eq=False, repr=False, kw_only=True)
class LDA(LdaSettings, CorpusSettings, TextEstimator):
    """A topic model. Its settings are the options of `hpcml lda train`, with _ for -.

    X is one or more paths, a list of texts, a list of token lists, or a matrix of word counts.
    """

    _learner = Parts(LdaSettings, train, SavedTopics)

    def transform(self, X: Any) -> np.ndarray:
        """Each document's topic shares, as [documents, topics]."""
        with self._reading(X) as documents:
            model, shares = self._model.model(), [np.empty((0, self._model.n_topics), np.float32)]
            for chunk in documents.chunks():
                shares += [batch.dense(self.alpha_) for batch in infer(model, chunk)]
        return np.concatenate(shares)

    def perplexity(self, X: Any) -> float:
        """Held-out perplexity by document completion. Lower is better."""
        with self._reading(X) as documents:
            return perplexity(self._model.model(), documents.chunks(), World())

    def score(self, X: Any, y: Any = None) -> float:
        """The held-out log probability of a token. Higher is better."""
        return -float(np.log(self.perplexity(X)))

    def coherence(self, X: Any) -> np.ndarray:
        """Each topic's NPMI over its ten top words, by the documents of X."""
        with self._reading(X) as documents:
            return coherence(self._model, documents.chunks(), World())

    def top_words(self, n: int = 10) -> list[list[str]]:
        """Each topic's most frequent words."""
        starts, strings = self._fitted().top_strings(n)
        words = strings.tolist()
        return [words[start:end] for start, end in pairwise(starts)]

    @property
    def counts_(self) -> sparse.csc_array:
        """How often each topic has each word, as a sparse [topics, words] matrix."""
        rows = self._model.rows(np.arange(self.n_features_in_))
        columns = rows.cells[:, COUNT].copy(), rows.cells[:, COLUMN].copy(), rows.starts
        return sparse.csc_array(columns, shape=(self._model.n_topics, self.n_features_in_))

    @property
    def components_(self) -> np.ndarray:
        """The counts plus beta, as a dense matrix."""
        return self.counts_.toarray() + self.beta_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _describe(self, model: SavedTopics) -> None:
        self.alpha_, self.beta_ = model.alpha, model.beta
        self.n_features_in_, self._n_features_out = len(model.word_counts), model.n_topics
