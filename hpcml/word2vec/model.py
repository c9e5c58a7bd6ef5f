"""The model's rows, and their first values.

Of V words, row w is word w's vector as a context: the one that users get. Row (1 + s) V + w is its
vector as a centre word in sense s. A model with senses keeps each one's uses after its columns.
"""

import numpy as np
from numpy import float32, uint64

from hpcml.kernels.compile import kernel
from hpcml.kernels.random import bits, key_of, uniform32
from hpcml.kernels.vector import LANES, round_up

CONTEXT, CENTRE = 0, 1
SENSES_FROM = 100  # tokens of a word


def stride_of(columns: int, senses: int) -> int:
    """A row's length in memory."""
    return round_up(columns) + LANES * (senses > 1)


def initialise(
    rows: np.ndarray, keys: np.ndarray, columns: range, n_words: int, dim: int, seed: int
) -> None:
    """A value depends on its word and its column alone, and so not on the partition."""
    _initialise(
        rows, keys[keys < n_words], columns.start, len(columns), float32(1 / dim), key_of(seed, 0)
    )


@kernel
def _initialise(
    rows: np.ndarray, words: np.ndarray, first: int, columns: int, size: float32, key: uint64
) -> None:
    for i, word in enumerate(words):
        own = bits(key, word)
        for column in range(columns):
            rows[i, column] = (2 * uniform32(bits(own, first + column)) - 1) * size
