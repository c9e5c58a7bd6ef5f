"""Sums that the Dirichlet-multinomial distribution calls for, over counts n with a prior a."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.lda.samplers.entries import count_at, topic_at

UNIT = 2**20  # of fixed-point sums, which do not depend on the order of their terms
_EXACT_TERMS = 8


class Histogram(NamedTuple):
    counts: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> "Histogram":
        distinct, repeats = np.unique(counts, return_counts=True)
        return cls(distinct.astype(np.int64), repeats)

    @classmethod
    def join(cls, parts: list["Histogram"]) -> "Histogram":
        empty = np.zeros(0, np.int64)
        counts, repeats = map(np.concatenate, zip((empty, empty), *parts, strict=True))
        distinct, places = np.unique(counts, return_inverse=True)
        return cls(distinct, np.bincount(places, repeats, len(distinct)).astype(np.int64))


@inline
def _digamma(x: float) -> float:
    """For x of 8 or more."""
    square = 1 / (x * x)
    return math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252))


@inline
def _tables(a: float, n: Any) -> float:
    """a (digamma(a + n) - digamma(a)): how many of n draws are expected to come from the prior."""
    total = 1.0 if n > 0 else 0.0
    for earlier in range(1, min(n, _EXACT_TERMS)):
        total += a / (a + earlier)
    if n > _EXACT_TERMS:
        total += a * (_digamma(a + n) - _digamma(a + _EXACT_TERMS))
    return total


@kernel
def tables(a: float, histogram: Histogram) -> float:
    total = 0.0
    for i in range(len(histogram.counts)):
        total += histogram.repeats[i] * _tables(a, histogram.counts[i])
    return total


@kernel
def log_rising(a: float, histogram: Histogram) -> float:
    """The sum of log Gamma(a + n) - log Gamma(a)."""
    total = 0.0
    for i in range(len(histogram.counts)):
        total += histogram.repeats[i] * (math.lgamma(a + histogram.counts[i]) - math.lgamma(a))
    return total


@kernel
def add_tables_by_topic(entries: np.ndarray, alpha: np.ndarray, sums: np.ndarray) -> None:
    """Over documents' packed counts, in UNITs."""
    for place in range(len(entries)):
        topic = topic_at(entries, place)
        if topic < uint64(len(alpha)):
            sums[topic] += int(UNIT * _tables(alpha[topic], np.int64(count_at(entries, place))))


@kernel
def log_rising_by_topic(entries: np.ndarray, alpha: np.ndarray) -> float:
    total = 0.0
    for place in range(len(entries)):
        topic, count = topic_at(entries, place), np.int64(count_at(entries, place))
        if topic < uint64(len(alpha)):
            a = alpha[topic]
            total += math.log(a) if count == 1 else math.lgamma(a + count) - math.lgamma(a)
    return total
