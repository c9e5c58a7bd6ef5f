"""The best split of a node, from its histogram.

Sums are packed integers: the gradient above, the hessian below. With a and b the two sides'
hessians plus l2, the gain grows with a score that takes one division and does not cancel:

    (left gradient - a * all gradient / (a + b))^2 / (a b)
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, uint64

from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.vector import (
    LANES,
    convert,
    first_nonzero,
    lane,
    load,
    reinterpret,
    splat,
    store,
    where_above,
)
from hpcml.trees.rowsets import BIN_SET_BYTES

_MOST_CATEGORIES = 64  # on the left
_LOW = 2**32 - 1
# A node's limits, as a vector of float32 in the units of its hessians.
L2, LEAST_HESSIAN, CATEGORY_SMOOTHING, LEAST_CATEGORY = range(4)


class Split(NamedTuple):
    score: float
    feature: int
    bin: int  # the last on the left, of a numeric feature
    left: int  # the packed sums there
    bin_set: bytes  # the bins that go there


@inline
def _scores(left: Any, total: int, limits: np.ndarray) -> Any:
    """For a vector of packed sums on the left."""
    l2, least = limits[L2], limits[LEAST_HESSIAN]
    on_left, on_right = convert(left, float32), convert(splat(total, LANES) - left, float32)
    mean = float32(total >> 32) / (float32(total & _LOW) + float32(2) * l2)
    excess = convert(left >> 32, float32) - (on_left + l2) * mean
    scores = excess * excess / ((on_left + l2) * (on_right + l2))
    return where_above(where_above(on_left, on_right, on_right, on_left), least, scores, 0)


@inline
def _score(left: int, total: int, limits: np.ndarray) -> Any:
    return lane(_scores(splat(left, LANES), total, limits), 0)


@inline
def _best_scores(cells: np.ndarray, total: int, limits: np.ndarray) -> Any:
    """Of a group's features, side by side. Missing values are tried on both sides."""
    best, missing = splat(float32(0), LANES), load(cells, 0, LANES)
    for side in range(2 if first_nonzero(missing) < LANES else 1):
        left = missing if side else splat(0, LANES)
        for first in range(LANES, len(cells), LANES):
            left += load(cells, first, LANES)
            scores = _scores(left, total, limits)
            best = where_above(scores, best, scores, best)
    return best


@inline
def _include(bin_set: np.ndarray, chosen: Any) -> None:
    bin_set[chosen >> 3] |= 1 << (chosen & 7)


@inline
def _threshold(
    cells: np.ndarray, own: int, size: int, total: int, limits: np.ndarray, bin_set: np.ndarray
) -> tuple[int, int]:
    """The last bin on the left, and the sums there. Unseen missing values join the heavier side."""
    best, last, sums, missing_left = float32(-1), 0, 0, False
    for side in range(2 if cells[own] else 1):
        left = side * cells[own]
        for each in range(1, size):
            left += cells[each * LANES + own]
            score = _score(left, total, limits)
            if score > best:
                best, last, sums, missing_left = score, each, left, side == 1
    if not cells[own]:
        missing_left = 2 * (sums & _LOW) > total & _LOW
    for chosen in range(0 if missing_left else 1, last + 1):
        _include(bin_set, chosen)
    return last, sums


@inline
def _sort_categories(
    cells: np.ndarray, own: int, size: int, limits: np.ndarray, space: np.ndarray
) -> np.ndarray:
    """Those with enough rows, by their smoothed mean gradient. Counting ranks needs no branch."""
    keys, order, found = space[0], space[1], 0
    for each in range(1, size):
        sums = cells[each * LANES + own]
        mean = reinterpret(
            float32(sums >> 32) / (float32(sums & _LOW) + limits[CATEGORY_SMOOTHING]), int32
        )
        keys[found] = (mean ^ (mean >> 31 & 0x7FFFFFFF)) & ~255 | each
        found += float32(sums & _LOW) > limits[LEAST_CATEGORY]
    for i in range(found):
        key, below = keys[i], int32(0)
        for j in range(found):
            below = int32(below + int32(keys[j] < key))
        order[below] = key & 255
    return order[:found]


@inline
def _categories(
    cells: np.ndarray,
    own: int,
    size: int,
    total: int,
    limits: np.ndarray,
    space: np.ndarray,
    bin_set: np.ndarray,
) -> tuple[Any, int]:
    """The best run of categories from either end of their order: its score and its sums."""
    order = _sort_categories(cells, own, size, limits, space)
    best, length, sums, backwards = float32(0), 0, 0, 0
    for side in range(2):
        left = 0
        for i in range(min(len(order), _MOST_CATEGORIES)):
            left += cells[order[-1 - i if side else i] * LANES + own]
            score = _score(left, total, limits)
            if score > best:
                best, length, sums, backwards = score, i + 1, left, side
    for place in range(length):
        _include(bin_set, order[-1 - place if backwards else place])
    return best, sums


@inline
def _clear(bin_set: np.ndarray) -> None:
    store(bin_set, 0, splat(np.uint8(0), BIN_SET_BYTES))


@kernel
def find_split(
    histogram: np.ndarray,
    sibling: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    is_categorical: np.ndarray,
    is_drawn: np.ndarray,
    first: int,
    last: int,
    total: int,
    limits: np.ndarray,
    space: np.ndarray,
    bin_set: np.ndarray,
) -> tuple[Any, int, int, int]:
    """In the groups from `first` to `last`: the score, the feature's place, the bin and the sums.

    If there is a `sibling`, the histogram is still the parent's, and that is taken from it here.
    """
    best, feature = float32(0), 0
    for group in range(first, last):
        cells = histogram[starts[group] : starts[group + 1]]
        for cell in range(len(cells) if len(sibling) else 0):
            cells[cell] -= sibling[uint64(starts[group] + cell)]
        scores = _best_scores(cells, total, limits)
        for place in range(group * LANES, (group + 1) * LANES):
            score = lane(scores, place % LANES)
            if is_categorical[place] and is_drawn[place]:
                score, _ = _categories(
                    cells, place % LANES, sizes[place], total, limits, space, bin_set
                )
            if score > best and is_drawn[place]:
                best, feature = score, place
    if best == 0:
        return 0.0, 0, 0, 0
    _clear(bin_set)
    winner, own = histogram[starts[feature // LANES] :], feature % LANES
    if is_categorical[feature]:
        return (
            best,
            feature,
            0,
            _categories(winner, own, sizes[feature], total, limits, space, bin_set)[1],
        )
    last_bin, sums = _threshold(winner, own, sizes[feature], total, limits, bin_set)
    return best, feature, last_bin, sums
