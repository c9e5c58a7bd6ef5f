"""Cutting a rank's work to fit its memory: documents into blocks, the vocabulary into slices.

The plan follows from sizes alone, so that a run can be repeated.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcml.data.corpus import CHUNK_TOKENS, CorpusShape
from hpcml.parallel.ownership import owners_of
from hpcml.parallel.resources import FIXED_BYTES, TooLittleMemory
from hpcml.parallel.stores import CountStore

MAX_BLOCK_BYTES = 2**31  # places within a block have 32 bits
_WORD_BYTES = 40  # vectors over the vocabulary
_TOPIC_BYTES, _TOPIC_BYTES_PER_THREAD = 110, 125
_BLOCK_BYTES_PER_WORD = 16
_ROW_BYTES, _CELL_BYTES = 96, 8 * 4  # a slice in use, and the next in the forms it takes on its way
_DELTA_BYTES = 8 * 3  # a slice's summed deltas, in the forms that they take on their way
_ROW_BYTES_PER_THREAD = 28
_CHUNK_BYTES, _WORD_BYTES_PER_THREAD = 32, 8  # while a further thread lays its block out
_MAX_SLICES, _OVERLAPPING_SLICES, _SLICE_TOKENS = 256, 8, 200_000
_MIN_BLOCK_BYTES = 2**22
_TOKENS_PER_CELL = 16  # at which reading the model for each block costs little


class Load(NamedTuple):
    """The most that any rank has."""

    tokens: int
    bytes: int  # of all its blocks
    document_bytes: int  # of one document
    padding: int  # the tokens that an empty document is worth in bytes
    scoring_bytes: int = 0  # to score a document that is held out


class Plan(NamedTuple):
    blocks: int  # on each rank
    capacity: int  # blocks in memory at a time
    slices: int
    slice_cells: int  # that may be fetched at once
    copy_bytes: int = 0  # for the rank's copy of its rows; what does not fit goes to the disk


class ModelSize(NamedTuple):
    words: int
    topics: int
    bytes: int  # of the largest share
    cells: int  # the most that can be nonzero
    longest_row: int

    @classmethod
    def of(cls, word_counts: np.ndarray, n_topics: int, ranks: int) -> "ModelSize":
        cells = np.minimum(word_counts, n_topics)
        share = model_bytes(word_counts, n_topics, ranks)
        return cls(len(word_counts), n_topics, share, int(cells.sum()), int(cells.max()))

    @classmethod
    def at_most(cls, shape: CorpusShape, n_topics: int, ranks: int) -> "ModelSize":
        """Whatever the words' counts are."""
        numbers = min(2 * shape.tokens, shape.words * n_topics)
        share = (4 * numbers + 12 * shape.words) // ranks + 4 * n_topics
        cells = min(shape.tokens, shape.words * n_topics)
        return cls(shape.words, n_topics, share, cells, min(shape.tokens, n_topics))


def make_plan(
    budget: int, load: Load, word_counts: np.ndarray, n_topics: int, threads: int, ranks: int
) -> Plan:
    """Raises an InputError, with the least budget that would do, if this one cannot."""
    model = ModelSize.of(word_counts, n_topics, ranks)
    plan = _fit(budget - _fixed_bytes(load, model, threads), load, model, threads, ranks)
    if plan is None:
        least = least_budget(load, model, threads, ranks)
        raise TooLittleMemory(budget, "this model", least, "use more hosts or fewer topics")
    return plan


def least_budget(load: Load, model: ModelSize, threads: int, ranks: int) -> int:
    free = 2**20
    while _fit(free, load, model, threads, ranks) is None:
        free += free // 16
    return _fixed_bytes(load, model, threads) + free


def _fixed_bytes(load: Load, model: ModelSize, threads: int) -> int:
    """What does not depend on the plan."""
    fixed = FIXED_BYTES + model.bytes + model.words * _WORD_BYTES + 2 * load.document_bytes
    chunk = _CHUNK_BYTES * min(CHUNK_TOKENS, load.tokens // threads + 1) + 2 * load.document_bytes
    fixed += load.scoring_bytes + (threads - 1) * (chunk + _WORD_BYTES_PER_THREAD * model.words)
    return fixed + model.topics * (_TOPIC_BYTES + threads * _TOPIC_BYTES_PER_THREAD)


def _fit(free: int, load: Load, model: ModelSize, threads: int, ranks: int) -> Plan | None:
    for capacity, blocks in _layouts(free, load, model.cells, model.words, threads):
        in_round = load.tokens if capacity == blocks else load.tokens * capacity // (2 * blocks)
        deltas = _DELTA_BYTES * min(2 * in_round, model.cells)
        deltas += 8 * min(2 * in_round, threads * model.cells)  # before they are summed
        rows = (_ROW_BYTES + _ROW_BYTES_PER_THREAD * threads) * model.words
        whole = _CELL_BYTES * model.cells + rows + deltas
        room = free - capacity * _block_bytes(load, blocks, model.words)
        room -= _CELL_BYTES * model.longest_row
        # A slice may have twice its share of the cells: see `slices_of`.
        if room * _MAX_SLICES >= 2 * whole:
            slices = 1 if whole <= room else math.ceil(2 * whole / room)
            if ranks > 1:
                slices = max(slices, min(load.tokens // _SLICE_TOKENS, _OVERLAPPING_SLICES))
            copy = max(room - 2 * whole // slices, 0) // 2 if ranks > 1 else 0
            return Plan(blocks, capacity, slices, (room - copy) // _CELL_BYTES, copy)
    return None


def model_bytes(word_counts: np.ndarray, n_topics: int, ranks: int) -> int:
    """Of the largest share."""
    pool = 4 * CountStore.room(word_counts, n_topics) + 12
    return int(np.bincount(owners_of(np.arange(len(word_counts)), ranks), pool).max())


def _block_bytes(load: Load, blocks: int, n_words: int) -> int:
    words = min(n_words, load.tokens // blocks + 1)
    return load.bytes // blocks + load.document_bytes + _BLOCK_BYTES_PER_WORD * words


def _layouts(
    free: int, load: Load, cells: int, n_words: int, threads: int
) -> list[tuple[int, int]]:
    """Capacities and numbers of blocks to try: all in memory, and then passing through it."""

    def blocks_of(size: float) -> int:
        return threads * math.ceil(load.bytes / min(size, MAX_BLOCK_BYTES) / threads)

    layouts = [(blocks_of(math.inf),) * 2]
    room = 3 * free // 4  # the rest is for slices
    ample = _TOKENS_PER_CELL * cells * load.bytes // load.tokens
    capacity = threads * int(np.clip(room // threads // max(ample, _MIN_BLOCK_BYTES), 2, 8))
    size = room // capacity - load.document_bytes
    size -= min(_BLOCK_BYTES_PER_WORD * n_words, 3 * size // 4)
    if size >= _MIN_BLOCK_BYTES // 4 and blocks_of(size) > capacity:
        layouts.append((capacity, blocks_of(size)))
    return layouts


def slices_of(word_counts: np.ndarray, n_topics: int, slices: int) -> list[range]:
    """Ranges of word ids, even in the sum of their shares of the tokens and of the model."""
    sizes = _CELL_BYTES * np.minimum(word_counts, n_topics) + _ROW_BYTES
    ends = np.cumsum(word_counts / word_counts.sum() + sizes / sizes.sum())
    cuts = np.searchsorted(ends, np.linspace(0, 2, slices + 1)[1:-1]).tolist()
    return [range(*pair) for pair in pairwise(sorted({0, *cuts, len(word_counts)}))]
