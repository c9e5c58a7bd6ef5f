"""What training takes of a rank's memory, from the shape of its rows."""

import numpy as np

from hpcml.kernels.vector import LANES, round_up
from hpcml.runs.on_tables import TableJob
from hpcml.trees.binning import sampled_share
from hpcml.trees.forest import LEAF, SPLIT
from hpcml.trees.modes import choose_mode
from hpcml.trees.settings import TreeSettings

_FEATURE_BYTES = 14_000  # its cuts, in the forms in which they are found and searched
_SUM_BYTES = 40  # for each row in `exact_sum`
_NODE_BYTES = 2500  # for each leaf of the tree that is growing
_USUAL_ROUNDS = 1000


class Footprint:
    """Making one is collective, and so are its calls."""

    def __init__(self, job: TableJob, settings: TreeSettings, outputs: int) -> None:
        self._job, self._settings, self._outputs = job, settings, outputs
        layout = job.encoding.layout
        self._features = layout.width + len(layout.categorical)
        self._all_rows = sum(job.world.allgather(job.extent.rows))
        self._sparse_cells = sum(job.world.allgather(job.extent.sparse_cells))
        most = self._all_rows // settings.min_leaf_rows + 1
        self._leaves = min(settings.leaves, 2 ** min(settings.depth or 16, 16), most)

    def require_before_binning(self) -> None:
        """The bins are not known yet. Refuse if the fewest would not fit, and name the most."""
        settings, features = self._settings, self._features
        most = features * (min(settings.bins, self._all_rows) + 1)
        if self._sparse_cells:
            most = min(most, 3 * features + LANES * self._sparse_cells)
        modes = {self._mode(bins) for bins in (2 * features, most)}
        if not self._job.fits(min(self._held(2 * features, mode) for mode in modes)):
            self._require(max(self._held(most, mode) for mode in modes))

    def require(self, sizes: np.ndarray, mode: str) -> None:
        """Given each feature's number of bins."""
        groups = np.pad(sizes, (0, -len(sizes) % LANES)).reshape(-1, LANES)
        self._require(self._held(int(groups.max(axis=1).mean() * len(sizes)), mode))

    def _require(self, held: float) -> None:
        self._job.require(held, f"trees on {self._all_rows:,} rows of {self._features:,} features")

    def _mode(self, bins: int) -> str:
        settings, sizes = self._settings, np.broadcast_to(bins / self._features, self._features)
        if settings.partition != "auto":
            return settings.partition
        ranks = self._job.world.size
        return choose_mode(self._all_rows, sizes, settings.leaves, settings.depth, ranks)

    def _held(self, bins: int, mode: str) -> float:
        """At the peak of the three phases, with so many bins in all features."""
        job, features, rows = self._job, self._features, self._job.extent.rows
        width, validation = job.encoding.layout.width, job.validation_extent
        sample = min(sampled_share(width, self._all_rows), 1) * rows * width
        is_narrow = job.extent.value_bytes <= 4 * (job.extent.sparse_cells or rows * width)
        sample *= 4 if is_narrow else 8
        copies = 2 if job.world.size == 1 else 3  # as it is joined, and exchanged
        binning = job.extent.bytes + max(copies * sample, rows * (features + 8))
        summing = rows * (features * (1 if mode == "rows" else 4) + 16 + _SUM_BYTES)
        beside = validation.bytes + validation.rows * (
            features + 24 + _SUM_BYTES + 8 * self._outputs
        )
        return _FEATURE_BYTES * features + beside + max(binning, summing, self._growing(bins, mode))

    def _growing(self, bins: int, mode: str) -> float:
        job, settings, outputs, leaves = self._job, self._settings, self._outputs, self._leaves
        ranks, by_rows = job.world.size, mode == "rows"
        rows = job.extent.rows if by_rows else self._all_rows
        features = self._features if by_rows else -(-self._features // ranks)
        shards = job.threads if by_rows and features < 4 * LANES * job.threads else 1

        labelled = 22 + 4 * outputs + 8 * (outputs > 1)  # with the gradients, and the row's leaf
        lists = 12 * job.threads // shards
        sets = min(leaves / 4, 40)
        passing = max(20 + 8 * outputs, 36 * (settings.row_share < 1))  # a snapshot, or a draw
        row_bytes = features + round_up(features) + labelled + lists + sets + passing

        # A quarter of the leaves may be built at once: on each shard, and copied to be summed.
        at_once = shards - 1 + 2 * (by_rows and ranks > 1)
        histograms = 2 + leaves * (1 + at_once / 4)
        histogram_bytes = 8 * round_up(features) * bins / self._features
        # Without --memory, a huge --trees means "until I stop it", and is no reason to refuse.
        rounds = settings.trees if settings.memory else min(settings.trees, _USUAL_ROUNDS)
        forest = 2 * rounds * outputs * (leaves * (LEAF.itemsize + SPLIT.itemsize) + 200)
        return rows * row_bytes + histograms * histogram_bytes + leaves * _NODE_BYTES + forest
