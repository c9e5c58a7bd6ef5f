"""Training from the counts of word pairs, in place of the text.

Ranks map their text to pairs and combine them by centre word, and the table reduces them at that
word's owner. If memory cannot hold all counts, the text is read once for each slice of the words.
A word then keeps its commonest contexts. Smoothing, by this project's own rule, gives it back the
mass that it lost: as contexts drawn from all that any word lost.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from hpcml.data.corpus import Corpus
from hpcml.errors import InputError
from hpcml.kernels import alias, ragged
from hpcml.kernels.alias import AliasTable
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import below, bits, key_of
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, drain_into_row
from hpcml.kernels.tally import Tally, add
from hpcml.kernels.vector import choose, prefetch
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import CountStore
from hpcml.parallel.table import Table
from hpcml.word2vec.settings import Word2VecSettings
from hpcml.word2vec.windows import CENTRE, END, FIRST, Windows

_LOST = -1  # in place of a context: draw one of those that were cut
_KEEP, _OWN, _OTHER = range(3)
_BIN_BYTES, _STORE_CELL_BYTES, _PAIR_BYTES = 12, 8, 40
_BATCH_CELLS = 2**21


class Histogram(NamedTuple):
    """Of the centre words that a rank owns. Each word's contexts are an alias table."""

    words: np.ndarray
    starts: np.ndarray
    bins: np.ndarray  # int32 [cells, 3]: the chance of _OWN in 2^24ths, and two contexts
    centres: AliasTable
    lost: AliasTable
    share: float  # of all ranks' pairs

    def windows(self, n: int, reach: int, key: Any) -> Windows:
        """Each with as many contexts as the average window of text."""
        windows = Windows(np.empty(n * (reach + 2), np.int32), np.empty((n, 3), uint32))
        _draw(self, key, reach + 2, windows)
        return windows


def most_contexts(word_counts: np.ndarray, reach: int, memory: float) -> int:
    """For which the histogram is sure to fit."""
    bounds, most = _bounds(word_counts, reach), len(word_counts)
    while most > 1 and _BIN_BYTES * np.minimum(bounds, most).sum() > memory:
        most = most * 3 // 4
    return most


def _bounds(word_counts: np.ndarray, reach: int) -> np.ndarray:
    """On each word's distinct contexts."""
    return np.minimum(2 * reach * word_counts, len(word_counts))


def count_pairs(
    corpus: Corpus,
    kept: np.ndarray,
    most: int,
    memory: int,
    settings: Word2VecSettings,
    exchange: Exchange,
) -> Histogram:
    """Collective. `memory` is this rank's for the counting."""
    world, n_words = exchange.world, corpus.n_words
    bounds, lost = _bounds(corpus.word_counts(), settings.window), np.zeros(n_words)
    step = int(np.clip(memory // 2 // (2 * settings.window * _PAIR_BYTES), 2**12, 2**21))
    words, sizes, bins, masses = (list[np.ndarray]() for _ in range(4))
    for first, last in ragged.batches(
        ragged.starts_of(bounds), memory // 3 // _STORE_CELL_BYTES * world.size
    ):
        shard = Shard(last - first, world.rank, world.size)
        store = CountStore(bounds[first + shard.keys()], n_words)
        table = Table(exchange, shard, store, lockstep=False)
        for begin in range(0, corpus.n_tokens, step)[world.rank :: world.size]:
            starts, tokens = corpus.stretch(range(begin, min(begin + step, corpus.n_tokens)))
            count = partial(_pairs_of, starts, tokens, begin, kept, settings, range(first, last))
            table.add(*world.compute([count])[0])
        exchange.settle()
        with world.together():
            for begin, end in ragged.batches(ragged.starts_of(store.sizes), _BATCH_CELLS):
                part = _tables_of(store.read(np.arange(begin, end)), most, settings.smoothing, lost)
                words.append(first + shard.keys_of(np.arange(begin, end)))
                for parts, array in zip((sizes, bins, masses), part, strict=True):
                    parts.append(array)
        table.store = store = CountStore(bounds[:0], 0)  # the exchange keeps the table alive
    own_masses = np.concatenate([np.zeros(0), *masses])
    [all_mass] = world.sum(np.array([own_masses.sum()]))
    return Histogram(
        np.concatenate([np.zeros(0, np.int64), *words]),
        ragged.starts_of(np.concatenate([np.zeros(0, np.int64), *sizes])),
        _joined(bins),
        _alias_table(own_masses),
        _alias_table(world.sum(lost)),
        own_masses.sum() / (all_mass or 1),
    )


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Each is freed once it is copied."""
    whole, end = np.empty((sum(map(len, parts)), 3), np.int32), 0
    while parts:
        part = parts.pop(0)
        whole[end : end + len(part)], end = part, end + len(part)
    return whole


def _alias_table(weights: np.ndarray) -> AliasTable:
    table = AliasTable.with_room(len(weights))
    table.keep[:] = weights
    _build(table)
    return table


@kernel
def _build(table: AliasTable) -> None:
    alias.build(table, len(table.keep))


def _pairs_of(
    starts: np.ndarray,
    tokens: np.ndarray,
    first_token: int,
    kept: np.ndarray,
    settings: Word2VecSettings,
    centres: range,
) -> tuple[np.ndarray, SparseRows]:
    """A pair counts as often as windows would hold it: `window` times if adjacent, down to once."""
    windows = Windows.of_text(
        starts,
        tokens,
        first_token,
        kept,
        (settings.window, settings.window),
        key_of(settings.seed, 1),
    )
    places = np.flatnonzero((windows.words >= centres.start) & (windows.words < centres.stop))
    counts = np.bincount(windows.words[places] - centres.start)
    keys = np.flatnonzero(counts)
    order, ends = np.empty_like(places), ragged.starts_of(counts)
    _sort_by_word(places, windows.words, centres.start, ends, order)
    room = int(np.minimum(2 * settings.window * counts[keys], len(kept)).sum()) + 1
    rows = SparseRows.with_room(len(keys), room)
    _tally(
        windows,
        order,
        ragged.starts_of(counts[keys]),
        settings.window,
        Tally.zeros(len(kept)),
        rows,
    )
    return keys, rows.trimmed()


@kernel
def _sort_by_word(
    places: np.ndarray, words: np.ndarray, first: int, ends: np.ndarray, order: np.ndarray
) -> None:
    for place in places:
        order[ends[words[place] - first]] = place
        ends[words[place] - first] += 1


@kernel
def _tally(
    windows: Windows,
    order: np.ndarray,
    starts: np.ndarray,
    reach: int,
    tally: Tally,
    rows: SparseRows,
) -> None:
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            later = order[min(i + 8, len(order) - 1)]
            prefetch(windows.spans, 3 * later)
            prefetch(windows.words, later)
            centre = order[i]
            for place in range(
                np.int64(windows.spans[centre, FIRST]), np.int64(windows.spans[centre, END])
            ):
                add(
                    tally,
                    windows.words[place],
                    (reach + 1 - abs(place - centre)) * (place != centre),
                )
        drain_into_row(tally, rows, row)


def _tables_of(
    rows: SparseRows, most: int, smoothing: bool, lost: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's number of bins, the bins, and each row's mass. What is cut is added to `lost`."""
    contexts = rows.cells[:, COLUMN].copy()
    counts = rows.cells[:, COUNT].astype(float)
    lengths = np.diff(rows.starts)
    if (counts < 0).any():
        raise InputError("A pair of words occurs too often to count. Give a smaller --subsample.")
    is_kept = np.ones(len(counts), bool)
    for row in np.flatnonzero(lengths > most):
        first = rows.starts[row]
        order = first + np.argsort(-counts[first : rows.starts[row + 1]], kind="stable")
        cut = order[most:]
        lost[contexts[cut]] += counts[cut]
        contexts[cut[0]], counts[cut[0]], is_kept[cut[smoothing:]] = _LOST, counts[cut].sum(), False
    starts = ragged.starts_of(is_kept)[rows.starts]
    bins, masses = np.empty((starts[-1], 3), np.int32), np.empty(len(lengths))
    _fill_bins(
        starts, contexts[is_kept], counts[is_kept], AliasTable.with_room(most + 1), bins, masses
    )
    return np.diff(starts), bins, masses


@kernel
def _fill_bins(
    starts: np.ndarray,
    contexts: np.ndarray,
    counts: np.ndarray,
    table: AliasTable,
    bins: np.ndarray,
    masses: np.ndarray,
) -> None:
    for row in range(len(masses)):
        first, size = starts[row], starts[row + 1] - starts[row]
        for i in range(size):
            table.keep[i] = counts[first + i]
        masses[row] = alias.build(table, size)
        for i in range(size):
            bins[first + i, _KEEP] = min(table.keep[i], 1) * 2**24
            bins[first + i, _OWN] = contexts[first + i]
            bins[first + i, _OTHER] = contexts[first + table.alias[i]]


@inline
def _bin_of(histogram: Histogram, row: Any, random_bits: Any) -> Any:
    first = histogram.starts[row]
    return uint64(first) + below(random_bits, histogram.starts[row + uint64(1)] - first)


@inline
def _centre_of(histogram: Histogram, window_key: Any) -> Any:
    return uint64(alias.draw(histogram.centres, len(histogram.words), window_key))


@kernel
def _draw(histogram: Histogram, key: Any, size: int, windows: Windows) -> None:
    """Nearly every bin is a cache miss, so those of a later window are asked for first."""
    for window in range(len(windows.spans)):
        later_key, own_key, first = bits(key, window + 4), bits(key, window), window * size
        later, row = _centre_of(histogram, later_key), _centre_of(histogram, own_key)
        windows.spans[window, CENTRE] = windows.spans[window, FIRST] = first
        windows.spans[window, END], windows.words[first] = first + size, histogram.words[row]
        for i in range(1, size):
            prefetch(histogram.bins, uint64(3) * _bin_of(histogram, later, bits(later_key, i)))
            random_bits = bits(own_key, i)
            drawn = histogram.bins[_bin_of(histogram, row, random_bits)]
            context = choose(
                np.int32(random_bits >> uint64(40)) < drawn[_KEEP], drawn[_OWN], drawn[_OTHER]
            )
            if context == _LOST:
                context = np.int32(
                    alias.draw(histogram.lost, len(histogram.lost.keep), bits(random_bits, 1))
                )
            windows.words[first + i] = context
