"""The two ways to divide the work. Each supplies the steps of the growth loop that differ.

In both, the ranks divide the search for a node's split, and exchange the best that each found.
"""

from collections.abc import Callable, Sequence

import numpy as np

from hpcml.kernels.vector import aligned_zeros, round_up
from hpcml.parallel.ownership import shares_of
from hpcml.parallel.world import World
from hpcml.trees.rowsets import WORD, RowSet


class ByRows:
    """A rank holds all features of its own rows, and the ranks sum their histograms."""

    def __init__(self, world: World, n_features: int) -> None:
        self.world = self.sharers = world  # the ranks that divide the rows
        self.features = np.arange(n_features)

    def held_bins(self, bins: np.ndarray, rows: int) -> np.ndarray:
        """Collective. Given those of the rows that this rank has read."""
        return bins

    def held_vector(self, values: np.ndarray) -> np.ndarray:
        return values

    def searched(self, groups: int) -> range:
        return shares_of(range(groups), self.world.size)[self.world.rank]


class ByColumns(ByRows):
    """Yggdrasil: a rank holds its own features of all rows, and sends a bit for each row split."""

    def __init__(self, world: World, n_features: int) -> None:
        self.world, self.sharers = world, World()
        self._shares = shares_of(range(n_features), world.size)
        self.features = np.array(self._shares[world.rank], np.int64)

    def held_bins(self, bins: np.ndarray, rows: int) -> np.ndarray:
        parts = self.world.alltoall(
            [bins[own.start : own.stop, :rows].copy() for own in self._shares]
        )
        total = sum(part.shape[1] for part in parts)
        held = empty_bins(len(self.features), total)
        np.concatenate(parts, axis=1, out=held[:, :total])
        return held

    def held_vector(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate(self.world.alltoall([values] * self.world.size))

    def searched(self, groups: int) -> range:
        return range(groups)

    def left_masks(
        self, sets: Sequence[RowSet], masks: list[np.ndarray | None]
    ) -> list[np.ndarray]:
        """Collective. Fill in the masks of the splits whose features are held elsewhere."""
        own = {
            i: sets[i].packed(left).tobytes() for i, left in enumerate(masks) if left is not None
        }
        bits = {i: each for some in self.world.allgather(own) for i, each in some.items()}
        return [
            sets[i].unpacked(np.frombuffer(bits[i], np.uint64)) if left is None else left
            for i, left in enumerate(masks)
        ]


MODES: dict[str, Callable[[World, int], ByRows]] = {"rows": ByRows, "columns": ByColumns}


def choose_mode(rows: int, sizes: np.ndarray, leaves: int, depth: int | None, ranks: int) -> str:
    """By the traffic. Columns also repeat all the work on rows, so they need enough features."""
    leaves = min(leaves, 2 ** min(depth or 16, 16))
    levels = min(1.3 * np.log2(leaves), depth or np.inf)
    sends_less = rows * levels / 8 < 16 * leaves * sizes.sum()
    return "columns" if ranks > 1 and len(sizes) >= 16 * ranks and sends_less else "rows"


def empty_bins(features: int, rows: int) -> np.ndarray:
    return aligned_zeros((features, round_up(rows, WORD)), np.uint8)
