"""Finding where a random number falls among weights, with few branches."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, float64, uint64

from hpcml.kernels.compile import inline
from hpcml.kernels.random import bits, uniform32
from hpcml.kernels.vector import (
    LANES,
    aligned_full,
    convert,
    first_above,
    keep_rolled,
    lane,
    load,
    prefix_sums,
    round_up,
    shifted_up,
)

FAN_OUT = 16


@inline
def search_lanes(sums: np.ndarray, vectors: Any, lane_sums: Any, point: Any) -> Any:
    """The index of the weight that covers `point`, with the weights lined up lane after lane.

    `sums` has each lane's running sums, and `lane_sums` the prefix sums of their totals. Summing
    down the lanes takes one instruction a vector, and summing across them is done only once.
    The weight found is never zero. Where rounding loses the point, the index is past the end.
    """
    which = first_above(lane_sums, point) & uint64(LANES - 1)
    rest, passed = point - lane(shifted_up(lane_sums), which), uint64(0)
    for vector in range(vectors):
        keep_rolled()
        passed += uint64(sums[vector * uint64(LANES) + which] <= rest)
    return passed * uint64(LANES) + which


class SumTree(NamedTuple):
    """Sums of left[k] x right[k] over blocks of 16 topics, of 256, and so on up to the total.

    They are float64 so that rounding cannot pile up as single terms change.
    """

    sums: np.ndarray
    levels: np.ndarray  # where each level starts in `sums`, the finest first

    @classmethod
    def over(cls, size: int) -> "SumTree":
        levels = [0]
        while size > FAN_OUT:
            size = -(-size // FAN_OUT)
            levels.append(levels[-1] + round_up(size, FAN_OUT))
        return cls(aligned_full(levels[-1] + 1, 0, float64), np.array(levels, uint64))

    @classmethod
    def none(cls) -> "SumTree":
        """For a sampler that needs none."""
        return cls(np.zeros(1), np.zeros(0, uint64))


@inline
def tree_total(tree: SumTree) -> Any:
    return tree.sums[uint64(len(tree.sums) - 1)]


@inline
def add_to_tree(tree: SumTree, index: Any, change: Any) -> None:
    for level in range(len(tree.levels)):
        keep_rolled()
        index //= uint64(FAN_OUT)
        tree.sums[tree.levels[level] + index] += change


@inline
def _terms(left: np.ndarray, right: np.ndarray, block: Any) -> Any:
    start = uint64(block) * uint64(FAN_OUT)
    return convert(load(left, start, FAN_OUT), float64) * convert(
        load(right, start, FAN_OUT), float64
    )


@inline
def rebuild_tree(tree: SumTree, left: np.ndarray, right: np.ndarray) -> None:
    """The two vectors are padded with zeros to a multiple of FAN_OUT."""
    for level in range(len(tree.levels)):
        start = tree.levels[level]
        if level == 0:
            for block in range(min(len(left) // FAN_OUT, len(tree.sums))):
                tree.sums[block] = lane(prefix_sums(_terms(left, right, block)), FAN_OUT - 1)
        else:
            below = tree.levels[level - 1]
            for block in range((start - below) // uint64(FAN_OUT)):
                children = load(tree.sums, below + block * uint64(FAN_OUT), FAN_OUT)
                tree.sums[start + block] = lane(prefix_sums(children), FAN_OUT - 1)


@inline
def _draw_lane(weights: Any, key: Any) -> Any:
    sums = prefix_sums(weights)
    return first_above(sums, uniform32(key) * lane(sums, FAN_OUT - 1))


@inline
def draw_from_tree(tree: SumTree, left: np.ndarray, right: np.ndarray, key: Any) -> Any:
    """The index of a term, drawn by its size. Where rounding loses the draw, one past all terms.

    Each level has fresh random bits, so float32 tells a million topics apart.
    """
    block = uint64(0)
    for level in range(len(tree.levels) - 2, -1, -1):
        keep_rolled()
        sums = load(tree.sums, tree.levels[level] + block * uint64(FAN_OUT), FAN_OUT)
        child = _draw_lane(convert(sums, float32), bits(key, level + 1))
        if child == FAN_OUT:
            return uint64(len(left))
        block = block * uint64(FAN_OUT) + child
    start = block * uint64(FAN_OUT)
    child = _draw_lane(load(left, start, FAN_OUT) * load(right, start, FAN_OUT), bits(key, 0))
    return uint64(len(left)) if child == FAN_OUT else start + child
