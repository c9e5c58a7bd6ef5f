"""The bytes and the time of an LDA sweep whose model is too large to build.

Words of like frequency form a class. Rows and deltas typical of each class are made up, and hpcml's
real packer says what they take. Every token is taken to change its topic, which is an upper bound.
"""

import time
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from hpcml.figures.kit.cluster import LDA_LINKS
from hpcml.lda.training.plan import Plan
from hpcml.parallel import packing

_CLASSES_A_DOUBLING = 2
_SAMPLED_CELLS = 100_000  # of each class
_SKEW = 0.3  # of the Dirichlet that shares a word's tokens among its topics
_LENGTH_BYTES = 1  # of a row's packed length


class Exchanged(NamedTuple):
    """By one machine in a sweep."""

    fetched: float  # bytes of rows
    sent: float  # bytes of deltas
    packing_seconds: float  # of one core, to pack and unpack the rows once


def exchanged(word_counts: np.ndarray, cells: float, n_topics: int, machines: int) -> Exchanged:
    """For a model with so many nonzero counts. A row has its most to the power that gives them."""
    classes = (_CLASSES_A_DOUBLING * np.log2(np.maximum(word_counts, 1))).astype(np.int64)
    words = np.bincount(classes)
    tokens = np.bincount(classes, word_counts)[words > 0] / words[words > 0]
    words, most = words[words > 0], np.minimum(tokens, n_topics)
    power = 1 if cells >= words @ most else brentq(lambda p: words @ most**p - cells, 0, 1)
    random, total = np.random.default_rng(0), np.zeros(3)
    for n_words, n_tokens, n_cells in zip(words, tokens, most**power, strict=True):
        is_present = -np.expm1(-n_tokens / machines)
        changed = min(n_cells, 2 * n_tokens / machines / is_present)
        rows, deltas = _columns(n_cells, n_topics, random), _columns(changed, n_topics, random)
        shares = random.dirichlet(np.full(len(rows), _SKEW))
        counts = 1 + random.multinomial(round(len(rows) * (n_tokens / n_cells - 1)), shares)
        moves = random.normal(0, np.sqrt(2 * random.choice(counts, len(deltas)) / machines))
        row_bytes, seconds = _packed(rows, counts)
        delta_bytes, _ = _packed(deltas, np.where(np.abs(moves) < 1, np.sign(moves), moves.round()))
        own = n_cells * row_bytes + _LENGTH_BYTES, changed * delta_bytes + _LENGTH_BYTES
        total += n_words * is_present * np.array([*own, n_cells * seconds])
    return Exchanged(*(total * [1 - 1 / machines, 1 - 1 / machines, 1]).tolist())


def _columns(row_cells: float, n_topics: int, random: np.random.Generator) -> np.ndarray:
    """The sorted topics of rows with so many cells on average, laid end to end."""
    return np.cumsum(random.geometric(min(row_cells / n_topics, 1), _SAMPLED_CELLS)) % n_topics


def _packed(columns: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """A cell's bytes, and its seconds to be packed and unpacked."""
    cells, seconds = np.stack([columns, values], axis=1).astype(np.int32), []
    for _ in range(2):  # the first may compile
        began = time.perf_counter()
        packing.unpack(data := packing.pack(cells), cells)
        seconds.append(time.perf_counter() - began)
    return len(data) / len(cells), min(seconds) / len(cells)


def rounds_of(plan: Plan, threads: int) -> int:
    return -(-plan.blocks // threads)


def seconds_of_sweep(
    sampling: float, traffic: Exchanged, rounds: int, cores: int, machines: int, link: float
) -> float:
    """Rows come during the first round of blocks, and deltas leave during the last.

    `sampling` is a machine's seconds for all rounds. Each also takes the rows from their packing.
    """
    fetching, sending = (LDA_LINKS.seconds(size, machines, link) for size in traffic[:2])
    each = sampling / rounds + traffic.packing_seconds / cores
    if rounds == 1:
        return max(each, fetching + sending)
    return max(each, fetching) + (rounds - 2) * each + max(each, sending)
