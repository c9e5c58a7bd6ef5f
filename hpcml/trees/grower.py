"""Growing one tree, best first.

To split one leaf at a time would cost a few messages for each. So several of the best are split
at once, ahead of need, and the tree then takes them in strict best-first order. Those that it never
reaches are wasted work, and change nothing.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcml.trees.forest import LEAF, SPLIT
from hpcml.trees.nodes import Node, Workshop
from hpcml.trees.settings import TreeSettings

_AHEAD = 3  # of the splits that are left, one in so many is made at once
_LEAST_HESSIAN = 1e-3  # of a leaf, with weights of about one
_CATEGORY_ROWS = 10  # that a category needs to be sent left, and by which its mean is smoothed


class Units(NamedTuple):
    """What an integer gradient and hessian stand for, and a row's mean weight."""

    gradient: float
    hessian: float
    weight: float


class Grower:
    """One tree's. All its calls are collective."""

    def __init__(self, workshop: Workshop, settings: TreeSettings, units: Units) -> None:
        self._workshop, self._settings, self._units = workshop, settings, units
        self._l2 = min(settings.l2 / units.hessian, 1e18)
        workshop.limits = self._limits

    def grow(self, leaf_of_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tree's splits and leaves. Each of this rank's rows is marked with its leaf."""
        leaves, splits = [self._workshop.root()], []
        queue = self._candidates(leaves, [0])
        while queue and len(leaves) < self._settings.leaves:
            if not leaves[queue[0][1]].children:
                left = self._settings.leaves - len(leaves)
                best = [leaves[leaf] for _, leaf in heapq.nsmallest(1 + left // _AHEAD, queue)]
                self._split([node for node in best if not node.children], is_last=left == 1)
            loss, leaf = heapq.heappop(queue)
            node = leaves[leaf]
            assert node.split and node.children
            _, feature, last_bin, _, bin_set = node.split
            splits.append((leaf, feature, last_bin, list(bin_set), -loss, *self._summary(node)))
            leaves[leaf], right = node.children
            leaves.append(right)
            for candidate in self._candidates(leaves, [leaf, len(leaves) - 1]):
                heapq.heappush(queue, candidate)
        ends = [(leaf, end) for leaf, node in enumerate(leaves) for end in _ends(node)]
        self._workshop.mark(ends, leaf_of_row)
        for _, node in ends:
            self._workshop.release(node)
        described = np.array([self._summary(node) for node in leaves], LEAF)
        described["value"] *= bool(splits)  # a stump would only pass on the rounding's noise
        return np.array(splits, SPLIT), described

    def _split(self, nodes: list[Node], is_last: bool) -> None:
        self._workshop.divide(nodes)
        deepest = 0 if is_last else self._settings.depth or np.inf
        if searched := [node for node in nodes if node.depth + 1 < deepest]:
            self._workshop.search(searched)
        for node in nodes:
            for each in (node, *(child for child in node.children or () if not child.split)):
                self._workshop.release(each)

    def _candidates(self, leaves: list[Node], numbers: list[int]) -> list[tuple[float, int]]:
        """Ties go to the leaf with the lower number."""
        gains = [(self._gain(leaves[leaf]), leaf) for leaf in numbers]
        return [(-gain, leaf) for gain, leaf in gains if gain > 0]

    def _gain(self, node: Node) -> float:
        if not node.split:
            return 0
        gradient, hessian = divmod(node.total, 2**32)
        one, two = hessian + self._l2, hessian + 2 * self._l2
        gain = node.split.score * two - gradient**2 * self._l2 / (one * two)
        return gain * self._units.gradient**2 / self._units.hessian

    def _summary(self, node: Node) -> tuple[float, int, float]:
        """As in a LEAF."""
        gradient, hessian = divmod(node.total, 2**32)
        step = -gradient * self._units.gradient / ((hessian + self._l2 or 1) * self._units.hessian)
        return self._settings.learning_rate * step, node.rows, hessian * self._units.hessian

    def _limits(self, node: Node) -> np.ndarray:
        """For `find_split`. Rows are judged by the node's mean hessian, and half a row is slack."""
        rows, per_row = self._settings.min_leaf_rows, node.total % 2**32 / max(node.rows, 1)
        least = max(
            (rows - 0.5) * per_row, _LEAST_HESSIAN * self._units.weight / self._units.hessian
        )
        category = (min(rows, _CATEGORY_ROWS) - 0.5) * per_row
        return np.array(
            [self._l2, min(least, 2**32), _CATEGORY_ROWS * per_row, category], np.float32
        )


def _ends(node: Node) -> Iterator[Node]:
    """Those that hold its rows."""
    for child in node.children or ():
        yield from _ends(child)
    if not node.children:
        yield node
