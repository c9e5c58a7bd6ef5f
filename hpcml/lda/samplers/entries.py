"""A document's count of a topic, packed in one integer: the count above, the topic below.

Each half has 16 bits where that is enough, and otherwise 32. A place that holds no count has
the topic K, which no token has.
"""

from typing import Any

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import inline
from hpcml.kernels.vector import half_bits


def entry_dtype(n_topics: int, longest_document: int) -> Any:
    return np.uint32 if max(n_topics, longest_document + 1) < 2**16 else np.uint64


@inline
def one_count(entries: np.ndarray) -> Any:
    return uint64(1) << half_bits(entries)


@inline
def topic_mask(entries: np.ndarray) -> Any:
    return one_count(entries) - uint64(1)


@inline
def topic_at(entries: np.ndarray, place: Any) -> Any:
    return uint64(entries[place]) & topic_mask(entries)


@inline
def count_at(entries: np.ndarray, place: Any) -> Any:
    return uint64(entries[place]) >> half_bits(entries)
