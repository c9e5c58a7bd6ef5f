"""The word2vec tool's text and binary formats."""

from collections.abc import Iterator
from typing import IO

import numpy as np
from pyarrow import compute

from hpcml.data import results
from hpcml.errors import InputError
from hpcml.word2vec.saved import SavedVectors


def write_vectors(model: SavedVectors, name: str, by_sense: bool, file: IO[bytes]) -> None:
    """A space in a token becomes an underscore. A sense is named as in word#1."""
    names = results.without_spaces(model.vocabulary)
    counted = compute.value_counts(names)
    if len(counted) < len(names):
        twice = counted.field("values")[int(np.argmax(counted.field("counts")))]
        raise InputError(
            f"Two tokens would both be written {twice.as_py()!r}, since the format has no spaces."
        )
    total = (
        sum(len(vectors) for _, vectors in _entries(model, names, by_sense))
        if by_sense
        else model.n_words
    )
    file.write(f"{total} {model.dim}\n".encode())
    for tokens, vectors in _entries(model, names, by_sense):
        if name == "word2vec-text":
            numbers = results.joined_rows(
                np.arange(len(vectors) + 1) * model.dim, vectors.reshape(-1), " "
            )
            results.write_lines(file, results.joined([tokens, numbers], " "))
        else:
            rows = zip(tokens.to_pylist(), vectors.astype("<f4"), strict=True)
            file.write(
                b"".join(b"%b %b\n" % (token.encode(), vector.tobytes()) for token, vector in rows)
            )


def _entries(model: SavedVectors, names: object, by_sense: bool) -> Iterator[tuple]:
    for words in model.batches():
        if by_sense:
            vectors, priors = model.senses(words)
            places, senses = np.nonzero(priors)
            yield (
                results.joined([compute.take(names, words[places]), senses + 1], "#"),
                vectors[places, senses],
            )
        else:
            yield compute.take(names, words), model.vectors(words)
