"""The words nearest to others, by the cosine."""

from collections.abc import Iterable, Sequence

import numpy as np

from hpcml.errors import InputError
from hpcml.word2vec.saved import SavedVectors

Neighbours = list[tuple[str, float]]
_MEAN_WORDS = 10_000


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def similar(
    model: SavedVectors, plus: Sequence[str], minus: Sequence[str], top: int, prefix: str
) -> Neighbours:
    """To the sum of some words less others. They themselves are left out."""
    if not plus:
        raise InputError("Give at least one word.")
    asked = model.known([*plus, *minus])
    query = unit(np.where(np.arange(len(asked)) < len(plus), 1, -1) @ unit(model.vectors(asked)))
    batches = model.batches(_candidates(model, asked, prefix))
    return _best(model, ((words, unit(model.vectors(words)) @ query) for words in batches), top)


def similar_by_sense(
    model: SavedVectors, word: str, top: int, prefix: str
) -> list[tuple[float, Neighbours]]:
    """Each sense's prior and neighbours. A neighbour counts by the nearest of its own senses.

    Centre vectors share a large common part, which is taken out first.
    """
    asked = model.known([word])
    [vectors], [priors] = model.senses(asked)
    frequent = np.arange(min(_MEAN_WORDS, model.n_words))
    sums = (model.senses(words)[0][:, 0].sum(axis=0) for words in model.batches(frequent))
    common = sum(sums) / len(frequent)

    def cosines(words: np.ndarray, query: np.ndarray) -> np.ndarray:
        others, chances = model.senses(words)
        return np.where(chances > 0.05, unit(others - common) @ query, -1).max(axis=1)

    candidates = _candidates(model, asked, prefix)
    return [
        (
            float(priors[sense]),
            _best(
                model,
                (
                    (words, cosines(words, unit(vectors[sense] - common)))
                    for words in model.batches(candidates)
                ),
                top,
            ),
        )
        for sense in np.flatnonzero(priors)
    ]


def _candidates(model: SavedVectors, asked: np.ndarray, prefix: str) -> np.ndarray:
    (starts, data), wanted = model.vocabulary, prefix.encode()
    fits = np.diff(starts) >= len(wanted)
    fits[asked] = False
    words = np.flatnonzero(fits)
    for offset, byte in enumerate(wanted):
        words = words[data[starts[words] + offset] == byte]
    return words


def _best(
    model: SavedVectors, scored: Iterable[tuple[np.ndarray, np.ndarray]], top: int
) -> Neighbours:
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    words, scores = np.zeros(0, np.int64), np.zeros(0)
    for more_words, more_scores in scored:
        words, scores = np.append(words, more_words), np.append(scores, more_scores)
        best = np.argsort(-scores, kind="stable")[:top]
        words, scores = words[best], scores[best]
    return list(zip(model.vocabulary.take(words).tolist(), scores.tolist(), strict=True))
