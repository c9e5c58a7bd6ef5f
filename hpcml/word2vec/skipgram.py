"""The skip-gram kernels.

A window's contexts share their targets: the centre word, and one draw of noise words. So a context
is read once for six dot products, which take one vectorised sigmoid, and once more to update both
sides. More targets than six come in further groups.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int64, uint32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.random import below, bits, uniform
from hpcml.kernels.vector import (
    LANES,
    keep_rolled,
    lane,
    load,
    prefetch_to_write,
    round_up,
    splat,
    store,
    total,
    totals,
    where_above,
    where_bits,
)
from hpcml.word2vec import model
from hpcml.word2vec.windows import CENTRE, END, FIRST, Windows

GROUP = 6  # sums and operands must fit in 16 registers
_FLOATS_A_LINE = 16


class Block(NamedTuple):
    """The rows that a kernel works in."""

    rows: np.ndarray  # float32 [rows, stride]
    places: np.ndarray  # int32 [1 + senses, words]: where each is in `rows`; -1 for no such sense
    columns: int  # rounded up to whole vectors

    @classmethod
    def of(
        cls, rows: np.ndarray, keys: np.ndarray, at: np.ndarray, shape: Any, dim: int
    ) -> "Block":
        """With these keys in the rows `at`. `shape` is that of `places`."""
        places = np.full(shape, -1, np.int32)
        places.reshape(-1)[keys] = at
        return cls(rows, places, round_up(dim))


class Batch(NamedTuple):
    windows: Windows
    noise: np.ndarray
    first_noise: int  # window i's draws start at first_noise + i * negative
    negative: int
    rate: float  # at the first window
    rate_step: float
    key: Any
    exploring: float = 0.0  # the chance that a sense is drawn with no regard to prior or evidence

    @property
    def groups(self) -> int:
        return -(-(1 + self.negative) // GROUP)


class Pairs(NamedTuple):
    """Room for a window's pairs with one group of targets."""

    contexts: np.ndarray  # int64: their starts
    steps: np.ndarray  # float32 [contexts, LANES]

    @classmethod
    def with_room(cls, reach: int) -> "Pairs":
        return cls(np.zeros(2 * reach + 1, int64), np.zeros((2 * reach + 1, LANES), float32))


def train(block: Block, batch: Batch, reach: int) -> np.ndarray:
    """Returns the number of pairs, and the sum of their squared errors."""
    progress = np.zeros(2)
    targets = np.zeros((3, batch.groups, LANES), int64)
    words = batch.windows.words if len(block.places) > 2 else batch.noise[:0]
    sample = block.rows[block.places[model.CONTEXT, words[:: len(words) // 1000 + 1]]]
    mean_context = sample.sum(axis=0) / max(len(sample), 1)
    _train(block, batch, mean_context, targets, Pairs.with_room(reach), progress)
    return progress


@inline
def _start(block: Block, side: Any, word: Any) -> Any:
    return int64(block.places[side, uint32(word)]) * block.rows.shape[1]


@inline
def _row_at(block: Block, start: Any) -> Any:
    return uint32(start * (1 / block.rows.shape[1]) + 0.5)  # an integer division is far slower


@inline
def _prefetch_row(block: Block, start: Any) -> None:
    for offset in range(0, block.columns + LANES, _FLOATS_A_LINE):
        prefetch_to_write(block.rows, start + offset)


@inline
def _columns_of(rows: np.ndarray, starts: Any, column: Any) -> Any:
    """One vector of each target."""
    return (
        load(rows, lane(starts, 0) + column, LANES),
        load(rows, lane(starts, 1) + column, LANES),
        load(rows, lane(starts, 2) + column, LANES),
        load(rows, lane(starts, 3) + column, LANES),
        load(rows, lane(starts, 4) + column, LANES),
        load(rows, lane(starts, 5) + column, LANES),
    )


@inline
def _plus_products(sums: Any, vector: Any, factors: Any) -> Any:
    """sums[t] + vector * factors[t], for each target t."""
    return (
        sums[0] + vector * factors[0],
        sums[1] + vector * factors[1],
        sums[2] + vector * factors[2],
        sums[3] + vector * factors[3],
        sums[4] + vector * factors[4],
        sums[5] + vector * factors[5],
    )


@inline
def _dots(block: Block, source: np.ndarray, start: Any, targets: Any) -> Any:
    """Lane t holds the product of a vector of `source` with target t. All are given by starts."""
    zero = splat(float32(0), LANES)
    sums = zero, zero, zero, zero, zero, zero
    for column in range(0, block.columns, LANES):
        keep_rolled()
        own = load(source, start + column, LANES)
        sums = _plus_products(sums, own, _columns_of(block.rows, targets, column))
    return totals(sums)


@inline
def _errors(dots: Any, group: int, negative: int) -> Any:
    """Label less sigmoid, by a Padé form of tanh that is good to 0.001. Zero for unused lanes."""
    y = dots * 0.5
    y = where_above(y, 3.6467, 3.6467, where_above(y, -3.6467, y, -3.6467))
    square = y * y
    tanh = y * ((square + 105) * square + 945) / ((square * 15 + 420) * square + 945)
    errors = where_bits(uint64(group == 0), 0.5, splat(float32(-0.5), LANES)) - tanh * 0.5
    return where_bits(uint64(-1 << min(1 + negative - GROUP * group, GROUP)), 0, errors)


@inline
def _update(
    block: Block, pairs: Pairs, size: int, targets: Any, target_steps: np.ndarray, coming: Any
) -> None:
    """Of a window's contexts and a group of its targets, a few columns at a time.

    The targets stay in registers meanwhile. The `coming` ones are asked for at the same pace, since
    a core can wait for only so many cache lines at once.
    """
    rows = block.rows
    for column in range(0, block.columns, LANES):
        keep_rolled()
        after = _columns_of(rows, targets, column)
        for t in range(GROUP):
            prefetch_to_write(rows, coming[t] + column)
        for i in range(uint64(size)):
            keep_rolled()
            own = changed = load(rows, pairs.contexts[i] + column, LANES)
            for t in range(GROUP):
                changed += after[t] * pairs.steps[i, t]
            after = _plus_products(after, own, target_steps[i])
            store(rows, pairs.contexts[i] + column, changed)
        before = _columns_of(rows, targets, column)
        for t in range(GROUP):  # as changes, since a word may have been drawn twice
            place = lane(targets, t) + column
            store(rows, place, load(rows, place, LANES) + (after[t] - before[t]))


@inline
def _uses(block: Block, sense: int, word: Any) -> float:
    """With one more, as the sense's prior weight."""
    place = block.places[model.CENTRE + sense, uint32(word)]
    return 0.0 if place < 0 else 1.0 + block.rows[place, block.columns]


@inline
def _drawn_sense(block: Block, word: Any, evidence: Any, random_bits: Any) -> int:
    """By its prior times the exponential of its lane of `evidence`."""
    chosen, best = 0, -np.inf
    for sense in range(len(block.places) - 1):  # by the Gumbel trick
        weight = _uses(block, sense, word) / -np.log(uniform(bits(random_bits, sense)))
        if weight > 0 and np.log(weight) + lane(evidence, sense) > best:
            chosen, best = sense, np.log(weight) + lane(evidence, sense)
    return chosen


@inline
def _noise_sense(block: Block, batch: Batch, word: Any, random_bits: Any) -> Any:
    """As often as it is drawn for a centre word."""
    if uniform(bits(random_bits, 0)) < batch.exploring and _uses(block, 1, word):
        return int64(below(random_bits, len(block.places) - 1))
    total = 0.0
    for sense in range(len(block.places) - 1):
        total += _uses(block, sense, word)
    left, chosen = uniform(random_bits) * total, 0
    for each in range(len(block.places) - 2):
        left -= _uses(block, each, word)
        chosen += left > 0 and _uses(block, each + 1, word) > 0
    return chosen


@inline
def _choose_sense(
    block: Block, batch: Batch, window: int, mean_context: np.ndarray, starts: np.ndarray
) -> Any:
    """The E step. A dot product is a log likelihood ratio, so a window's add up. Returns a row.

    Each is taken less that of the mean context. That part rises with a sense's recent use, and
    would let the commoner sense take all.
    """
    words, span = batch.windows.words, batch.windows.spans[window]
    word, evidence = words[span[CENTRE]], splat(float32(0), LANES)
    for sense in range(GROUP):
        starts[sense] = _start(block, model.CENTRE + min(sense, len(block.places) - 2), word)
    senses = load(starts, 0, LANES)
    usual = _dots(block, mean_context, 0, senses)
    for context in range(span[FIRST], span[END]):
        if context != span[CENTRE]:
            evidence += (
                _dots(block, block.rows, _start(block, model.CONTEXT, words[context]), senses)
                - usual
            )
    random_bits = bits(batch.key, -1 - window)
    if uniform(random_bits) < batch.exploring:
        return lane(senses, below(random_bits, len(block.places) - 1))
    sense = _drawn_sense(block, word, evidence, random_bits)
    block.rows[block.places[model.CENTRE + sense, word], block.columns] += 1
    return lane(senses, sense)


@inline
def _find_targets(block: Block, batch: Batch, window: int, noise: int, targets: np.ndarray) -> int:
    """Fill in [groups, LANES] starts. Returns where the noise goes on."""
    centre = batch.windows.words[batch.windows.spans[window, CENTRE]]
    targets[0, 0] = start = _start(block, model.CENTRE, centre)
    for group in range(len(targets)):
        for t in range(group == 0, GROUP):
            if GROUP * group + t <= batch.negative:
                word, side = batch.noise[uint64(noise)], model.CENTRE
                if len(block.places) > 2:
                    side += _noise_sense(
                        block, batch, word, bits(batch.key, window * 1024 + GROUP * group + t)
                    )
                start = _start(block, side, word)
                noise = noise + 1 if noise + 1 < len(batch.noise) else 0
            targets[group, t] = start
    return noise


@inline
def _context(block: Block, windows: Windows, window: int, i: int) -> Any:
    """The start of the window's i-th context."""
    place = windows.spans[window, FIRST] + uint32(i)
    return _start(
        block,
        model.CONTEXT,
        windows.words[uint64(place + (place >= windows.spans[window, CENTRE]))],
    )


@inline
def _size(windows: Windows, window: int) -> Any:
    return int64(windows.spans[window, END]) - int64(windows.spans[window, FIRST]) - 1


@inline
def _ask_for_contexts(block: Block, windows: Windows, window: int, asked: Any) -> Any:
    """Those of the window that lie past `asked`. Returns how far it has now asked."""
    end = int64(windows.spans[window, END])
    for place in range(max(asked, int64(windows.spans[window, FIRST])), end):
        _prefetch_row(block, _start(block, model.CONTEXT, windows.words[uint64(place)]))
    return max(asked, end)


@kernel
def _train(
    block: Block,
    batch: Batch,
    mean_context: np.ndarray,
    targets: np.ndarray,
    pairs: Pairs,
    progress: np.ndarray,
) -> None:
    """The next window's rows are asked for before this one's are used."""
    windows, noise, asked = batch.windows, batch.first_noise % len(batch.noise), 0
    for window in range(-1, len(windows.spans)):
        if window + 1 < len(windows.spans):
            noise = _find_targets(block, batch, window + 1, noise, targets[(window + 1) & 1])
            asked = _ask_for_contexts(block, windows, window + 1, asked)
        if window < 0:
            continue
        own, size, squares = targets[window & 1], _size(windows, window), splat(float32(0), LANES)
        if (
            len(block.places) > 2
            and block.places[2, windows.words[windows.spans[window, CENTRE]]] >= 0
        ):
            own[0, 0] = _choose_sense(block, batch, window, mean_context, targets[2, 0])
        for group in range(len(own)):
            starts = load(own[group], 0, LANES)
            for i in range(size):
                pairs.contexts[i] = context = _context(block, windows, window, i)
                dots = _dots(block, block.rows, context, starts)
                store(pairs.steps[i], 0, dots)
            for i in range(size):  # apart, so that the sigmoids' long chains overlap
                errors = _errors(load(pairs.steps[i], 0, LANES), group, batch.negative)
                squares += errors * errors
                store(pairs.steps[i], 0, errors * (batch.rate - window * batch.rate_step))
            _update(block, pairs, size, starts, pairs.steps, targets[(window + 1) & 1, group])
        progress[0] += size
        progress[1] += total(squares)


@kernel
def partial_dots(block: Block, batch: Batch, targets: np.ndarray, dots: np.ndarray) -> None:
    """Fill [windows, groups, LANES] targets, and GROUP products for each pair and group in turn."""
    windows, noise, asked, at = batch.windows, batch.first_noise % len(batch.noise), 0, 0
    for window in range(-1, len(windows.spans)):
        if window + 1 < len(windows.spans):
            noise = _find_targets(block, batch, window + 1, noise, targets[window + 1])
            for t in range(1 + batch.negative):
                _prefetch_row(block, targets[window + 1, t // GROUP, t % GROUP])
            asked = _ask_for_contexts(block, windows, window + 1, asked)
        for group in range(targets.shape[1] if window >= 0 else 0):
            starts = load(targets[window, group], 0, LANES)
            for i in range(_size(windows, window)):
                store(
                    dots, at, _dots(block, block.rows, _context(block, windows, window, i), starts)
                )
                at += GROUP


@inline
def _add_loads(
    block: Block, batch: Batch, targets: np.ndarray, loads: np.ndarray, amount: float
) -> None:
    """For every pair that a row is in; with no amount, clear them."""
    for window in range(len(targets)):
        size = _size(batch.windows, window)
        for i in range(size):
            row = _row_at(block, _context(block, batch.windows, window, i))
            loads[row] = loads[row] + amount * (1 + batch.negative) if amount else 0
        for t in range(1 + batch.negative):
            row = _row_at(block, targets[window, t // GROUP, t % GROUP])
            loads[row] = loads[row] + amount * size if amount else 0


@kernel
def apply_dots(
    block: Block,
    batch: Batch,
    targets: np.ndarray,
    dots: np.ndarray,
    loads: np.ndarray,
    damping: float,
    pairs: Pairs,
    target_steps: np.ndarray,
    progress: np.ndarray,
) -> None:
    """Given the whole products, which are as old as the batch.

    A row that is in many of its pairs would overshoot, so its steps shrink with that load.
    """
    windows, at = batch.windows, 0
    _add_loads(block, batch, targets, loads, damping * batch.rate)
    for window in range(len(windows.spans)):
        size, squares = _size(windows, window), splat(float32(0), LANES)
        for group in range(targets.shape[1]):
            starts, brakes = load(targets[window, group], 0, LANES), splat(float32(1), LANES)
            for t in range(GROUP):
                brakes = where_bits(
                    uint64(1 << t), 1 + loads[_row_at(block, lane(starts, t))], brakes
                )
            for i in range(size):
                errors = _errors(load(dots, at, LANES), group, batch.negative)
                pairs.contexts[i] = context = _context(block, windows, window, i)
                steps = errors * (batch.rate - window * batch.rate_step)
                store(pairs.steps[i], 0, steps / (1 + loads[_row_at(block, context)]))
                store(target_steps[i], 0, steps / brakes)
                squares, at = squares + errors * errors, at + GROUP
            coming = targets[min(window + 1, len(targets) - 1), group]
            _update(block, pairs, size, starts, target_steps, coming)
        progress[0] += size
        progress[1] += total(squares)
    _add_loads(block, batch, targets, loads, 0.0)
