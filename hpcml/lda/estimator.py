"""LDA for Python programs, by scikit-learn's conventions."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from hpcml.data.inputs import find_input
from hpcml.data.output import shared_folder
from hpcml.data.settings import CorpusSettings, ReadingSettings
from hpcml.errors import STOPPED_EARLY, InputError
from hpcml.kernels.rows import COLUMN, COUNT
from hpcml.lda.coherence import coherence
from hpcml.lda.inference import infer, perplexity
from hpcml.lda.saved import SavedModel
from hpcml.lda.settings import LdaSettings
from hpcml.lda.train import train
from hpcml.parallel.world import World


@dataclass(eq=False, repr=False, kw_only=True)
class LDA(
    LdaSettings, CorpusSettings, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """A topic model. Its settings are the options of `hpcml lda train`, with _ for -.

    X is one or more paths, a list of texts, a list of token lists, or a matrix of word counts.

    `run` is a folder in which to keep the run, and to go on with it. With `comm`, an mpi4py
    communicator, `fit` is collective: paths are divided among the ranks, and anything else is
    this rank's own documents. The other methods are local.
    """

    run: str | PathLike[str] | None = None
    comm: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        world = World(self.comm)
        several_hosts = len(set(world.hosts)) > 1
        with world.together():
            settings, reading = LdaSettings.of(vars(self)), CorpusSettings.of(vars(self))
            if self.run is None and several_hosts:
                raise InputError("On several hosts, give run=, a folder that all of them see.")
        given = find_input(X, reading, world)
        with ExitStack() as stack:
            run = Path(self.run or stack.enter_context(shared_folder(world)))
            stop = train(given, run, settings, world)
            self._take(SavedModel(run, world))
        if stop == "SIGINT":
            raise KeyboardInterrupt
        if stop in ("SIGTERM", "SIGUSR1"):
            raise SystemExit(STOPPED_EARLY)
        return self

    @classmethod
    def load(cls, run: Path) -> Self:
        model = SavedModel(run, World())
        settings = model.run.manifest["settings"] | model.run.manifest["corpus_settings"]
        return cls(**settings | {"overwrite": False})._take(model)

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
        check_is_fitted(self)
        starts, strings = self._model.top_strings(n)
        words = strings.tolist()
        return [words[start:end] for start, end in pairwise(starts)]

    @property
    def vocabulary_(self) -> list[str]:
        """The word of each column."""
        return self._model.vocabulary.tolist()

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
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __sklearn_clone__(self) -> Self:
        """A communicator cannot be copied or pickled, so clones share it."""
        return BaseEstimator.__sklearn_clone__(copy.copy(self)).set_params(comm=self.comm)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"comm": None}

    def _take(self, model: SavedModel) -> Self:
        self._model, self.alpha_, self.beta_ = model, model.alpha, model.beta
        self.n_features_in_, self._n_features_out = len(model.word_counts), model.n_topics
        self.n_iter_ = model.snapshot.step
        self.metrics_ = model.snapshot.manifest["metrics"]["steps"]
        return self

    def _reading(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._model.reading(X, ReadingSettings.of(vars(self)), World())
