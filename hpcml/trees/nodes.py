"""The work on a tree's nodes, a batch at a time: dividing their rows, and finding their splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hpcml.kernels.vector import LANES, aligned_empty
from hpcml.parallel.ownership import shares_of
from hpcml.parallel.world import run_on_threads
from hpcml.trees.histograms import Features
from hpcml.trees.modes import ByColumns, ByRows
from hpcml.trees.rowsets import BIN_SET_BYTES, WORD, RowSet
from hpcml.trees.splitting import Split, find_split

_NO_HISTOGRAM = np.zeros(0, np.int64)


@dataclass
class Node:
    sets: list[RowSet]  # of this rank, one for each shard; none once they are divided
    rows: int  # in the bag, on all ranks
    total: int  # the packed sums
    depth: int
    histogram: Any = None
    split: Split | None = None
    children: "tuple[Node, Node] | None" = None


class Family(NamedTuple):
    """The smaller child's histogram is built. The larger one's is what is left of the parent's."""

    smaller: Node
    larger: Node | None = None


class Workshop:
    """Threads divide the features if there are many, and otherwise the rows, as shards."""

    def __init__(
        self, features: Features, gradients: np.ndarray, mode: ByRows, threads: int
    ) -> None:
        self.features, self._mode, self._world = features, mode, mode.world
        self._gradients, rows = gradients, len(gradients)
        shards = 1 if isinstance(mode, ByColumns) or features.groups >= 4 * threads else threads
        words = shares_of(range(-(-rows // WORD)), shards)
        self.shards = [range(min(w.start * WORD, rows), min(w.stop * WORD, rows)) for w in words]
        self._bands = shares_of(range(features.groups), threads // shards)
        self._places = {number: place for place, number in enumerate(features.numbers.tolist())}
        self._rooms = [
            (np.empty(rows + 4, np.uint32), np.empty(rows, np.int64)) for _ in range(threads)
        ]
        self._spare: list[np.ndarray] = []  # histograms, whose pages are already in memory
        self._whole_bag = np.full(-(-rows // WORD), 2**64 - 1, np.uint64)
        # These are set for each tree.
        self.bag, self.is_drawn = self._whole_bag, np.zeros(0, bool)
        self.limits: Callable[[Node], np.ndarray] = NotImplemented

    def root(self) -> Node:
        """Collective. With its histogram and its split."""
        sets = [RowSet.of_range(shard.start, shard.stop) for shard in self.shards]
        [rows] = self._counts([sets])
        root = Node(sets, rows, 0, 0)
        self._build([root])
        # Any feature's bins add up to the node. A rank may hold none.
        own = root.histogram[: self.features.starts[:2][-1] : LANES].sum()
        root.total = next(filter(None, self._world.allgather(int(own))), 0)
        self._agree([Family(root)], self._search([Family(root)]))
        return root

    def divide(self, nodes: Sequence[Node]) -> None:
        """Collective. Give each node its children."""
        if isinstance(self._mode, ByColumns):
            sets = [node.sets[0] for node in nodes]
            masks = self._mode.left_masks(sets, [self._going_left(node, 0) for node in nodes])
            halves = [[rows.divided(left) for rows, left in zip(sets, masks, strict=True)]]
        else:
            halves = run_on_threads(
                [partial(self._divide_shard, nodes, i) for i in range(len(self.shards))]
            )
        sides = [[shard[i][side] for shard in halves] for i in range(len(nodes)) for side in (0, 1)]
        counts = self._counts(sides)
        for i, node in enumerate(nodes):
            assert node.split
            left = Node(sides[2 * i], counts[2 * i], node.split.left, node.depth + 1)
            right = Node(sides[2 * i + 1], counts[2 * i + 1], node.total - left.total, left.depth)
            node.sets, node.children = [], (left, right)

    def search(self, parents: Sequence[Node]) -> None:
        """Collective. Find the splits of these nodes' children."""
        families = []
        for parent in parents:
            assert parent.children
            smaller, larger = sorted(parent.children, key=lambda node: node.rows)
            larger.histogram, parent.histogram = parent.histogram, None
            families.append(Family(smaller, larger))
        built = [family.smaller for family in families]
        if len(self.shards) > 1 or self._mode.sharers.size > 1:
            self._build(built)
            self._agree(families, self._search(families))
        else:  # no sums are needed, so each histogram is searched while it is still in the cache
            self._agree(families, self._build(built, then_search=families))

    def release(self, node: Node) -> None:
        if node.histogram is not None:
            self._spare.append(node.histogram)
            node.histogram = None

    def mark(self, leaves: Sequence[tuple[int, Node]], leaf_of_row: np.ndarray) -> None:
        def mark_shard(shard: int) -> None:
            for leaf, node in leaves:
                node.sets[shard].mark(leaf_of_row, leaf)

        run_on_threads([partial(mark_shard, shard) for shard in range(len(self.shards))])

    def _search(self, families: list[Family]) -> list[Any]:
        bands = shares_of(self._mode.searched(self.features.groups), len(self._bands))
        return run_on_threads([partial(self._search_band, families, band) for band in bands])

    def _agree(self, families: list[Family], found: list[Any]) -> None:
        """Collective. Each node gets the best split that any thread of any rank has found."""
        nodes = [node for family in families for node in family if node]
        for node, split in zip(nodes, _best(self._world.allgather(_best(found))), strict=True):
            node.split = split and Split(*split)

    def _build(self, nodes: list[Node], then_search: Sequence[Family] = ()) -> list[Any]:
        histograms = [[self._new_histogram() for _ in nodes] for _ in self.shards]
        for node, histogram in zip(nodes, histograms[0], strict=True):
            node.histogram = histogram

        def build(shard: int, band: range, room: tuple[np.ndarray, np.ndarray]) -> list[Any]:
            found = []
            for i, node in enumerate(nodes):
                is_whole = node.depth == 0 and self.bag is self._whole_bag
                rows = self.shards[shard] if is_whole else node.sets[shard].rows(self.bag, room[0])
                self.features.build(band, rows, self._gradients, room[1], histograms[shard][i])
                found += self._search_band(then_search[i : i + 1], band)
            return found

        work = [(shard, band) for shard in range(len(self.shards)) for band in self._bands]
        found = run_on_threads(
            [partial(build, *each, room) for each, room in zip(work, self._rooms, strict=False)]
        )
        for others in histograms[1:]:
            for histogram, other in zip(histograms[0], others, strict=True):
                histogram += other
            self._spare += others
        if self._mode.sharers.size > 1:
            sums = self._mode.sharers.sum(np.array(histograms[0]))
            for histogram, summed in zip(histograms[0], sums, strict=True):
                histogram[:] = summed
        return found

    def _search_band(self, families: Sequence[Family], band: range) -> list[Any]:
        features, found = self.features, []
        space, bin_set = np.empty((2, 256), np.int32), np.empty(BIN_SET_BYTES, np.uint8)
        layout = (
            features.starts,
            features.sizes,
            features.is_categorical,
            self.is_drawn,
            band.start,
            band.stop,
        )
        for smaller, larger in families:
            for node, sibling in ((smaller, _NO_HISTOGRAM), (larger, smaller.histogram)):
                if node:
                    score, place, *rest = find_split(
                        node.histogram,
                        sibling,
                        *layout,
                        node.total,
                        self.limits(node),
                        space,
                        bin_set,
                    )
                    found.append(
                        score and (score, int(features.numbers[place]), *rest, bin_set.tobytes())
                    )
        return found

    def _going_left(self, node: Node, shard: int) -> Any:
        assert node.split
        if node.split.feature not in self._places:
            return None
        bins = self.features.by_feature[self._places[node.split.feature]]
        return node.sets[shard].going_left(bins, np.frombuffer(node.split.bin_set, np.uint8))

    def _divide_shard(self, nodes: Sequence[Node], shard: int) -> list[tuple[RowSet, RowSet]]:
        return [node.sets[shard].divided(self._going_left(node, shard)) for node in nodes]

    def _counts(self, nodes: list[list[RowSet]]) -> list[int]:
        is_whole = self.bag is self._whole_bag
        own = [
            sum(s.size if is_whole else s.count_within(self.bag) for s in sets) for sets in nodes
        ]
        return self._mode.sharers.sum(np.array(own, np.int64)).tolist()

    def _new_histogram(self) -> np.ndarray:
        return (
            self._spare.pop() if self._spare else aligned_empty(self.features.starts[-1], np.int64)
        )


def _best(lists: list[list[Any]]) -> list[Any]:
    """For each node, of the splits that several found. The order is total, so any may compare."""

    def order(split: Any) -> tuple[float, int]:
        return split[0], -split[1]  # by the score, and then the lower feature

    return [max(filter(None, each), key=order, default=None) for each in zip(*lists, strict=True)]
