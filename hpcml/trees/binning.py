"""From values to bins of one byte. Bin 0 is for missing values, and rare or new categories."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy import uint64

from hpcml.data.tabular.encoding import Encoding
from hpcml.data.tabular.records import Records
from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.matrix import Matrix
from hpcml.kernels.random import key_of, uniform
from hpcml.kernels.vector import count_below, load
from hpcml.parallel.budget import release_freed_memory
from hpcml.runs.on_tables import TableJob
from hpcml.trees.modes import empty_bins

_SAMPLE_ROWS, _SAMPLE_CELLS = range(20_000, 200_000), 2**24
_BLOCK_CELLS, _BLOCK_ROWS = 2**20, 128
_FAN_OUT = 16
_LARGEST = 1e300


@dataclass
class Bins:
    """The numeric features come first, and then the categorical ones."""

    cuts: np.ndarray  # [numeric, 256], padded with infinity. Bin b + 1 ends at cuts[b], inclusive
    level_bins: np.ndarray  # of each category, one column after another
    level_starts: np.ndarray

    @cached_property
    def _search_trees(self) -> dict[np.dtype, np.ndarray]:
        """By the values' type: every 16th cut, and then all. In float32 they are rounded down."""
        exact = np.hstack([self.cuts[:, _FAN_OUT - 1 :: _FAN_OUT], self.cuts])
        with np.errstate(over="ignore"):
            near = exact.astype(np.float32)
        narrow = np.where(near > exact, np.nextafter(near, -np.inf), near)
        return {exact.dtype: exact, narrow.dtype: narrow}

    def sizes(self) -> np.ndarray:
        """Each feature's number of bins, with bin 0."""
        columns = np.split(self.level_bins, self.level_starts[1:])[:-1]
        categorical = [int(bins.max(initial=0)) + 1 for bins in columns]
        return np.array([*np.isfinite(self.cuts).sum(axis=1) + 2, *categorical], np.int64)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def of_levels(self, column: int) -> np.ndarray:
        return self.level_bins[self.level_starts[column] : self.level_starts[column + 1]]

    def fill(
        self,
        records: Records,
        encoding: Encoding,
        features: np.ndarray,
        out: np.ndarray,
        first: int,
    ) -> None:
        """Write the bins of these ascending features into out[:, first:]."""
        numeric = features[features < len(self.cuts)]
        for start, block in _dense_blocks(encoding.numbers(records)) if len(numeric) else ():
            _bin(block, numeric, self._search_trees[block.values.dtype], out, first + start)
        for place, feature in enumerate(features[len(numeric) :].tolist(), len(numeric)):
            column = feature - len(self.cuts)
            bins = np.append(self.of_levels(column), np.uint8(0))  # the last is for MISSING
            out[place, first : first + records.numbers.rows] = bins[encoding.codes(records, column)]


def sampled_share(width: int, rows: int) -> float:
    """Of the rows, from which the cuts are found."""
    return np.clip(_SAMPLE_CELLS // max(width, 1), _SAMPLE_ROWS.start, _SAMPLE_ROWS.stop) / rows


def find_bins(
    job: TableJob, loaded: list[Records], first_row: int, rows: int, most: int, seed: int
) -> Bins:
    """Collective. The sample is drawn by the rows' numbers, and the ranks divide its features."""
    world, encoding, width = job.world, job.encoding, job.encoding.layout.width
    share = sampled_share(width, rows)
    starts = first_row + ragged.starts_of([records.numbers.rows for records in loaded])

    def sample_of(records: Records, first: int) -> np.ndarray:
        is_drawn = uniform(key_of(seed, first + np.arange(records.numbers.rows))) < share
        return encoding.numbers(records).take(np.flatnonzero(is_drawn)).array().T.copy()

    tasks = [partial(sample_of, *each) for each in zip(loaded, starts, strict=False)]
    sample = np.hstack([np.zeros((width, 0), np.float32), *world.compute(tasks, job.threads)])
    release_freed_memory()
    own = np.hstack(world.alltoall(np.array_split(sample, world.size)))
    tasks = [partial(_cuts_of, some, most) for some in np.array_split(own, job.threads)]
    cuts = np.vstack(world.allgather(np.vstack(world.compute(tasks, job.threads))))

    level_bins = [np.zeros(0, np.uint8)]
    for column, levels in enumerate(encoding.levels or ()):
        counts = np.zeros(len(levels), np.int64)
        for records in loaded:
            counts += np.bincount(encoding.codes(records, column), minlength=len(levels))
        level_bins.append(np.zeros(len(levels), np.uint8))
        order = np.argsort(-world.sum(counts), kind="stable")
        kept = order[order >= (levels[0] == "")][:most]  # missing ones stay in bin 0
        level_bins[-1][kept] = np.arange(len(kept)) + 1
        if len(levels) - (levels[0] == "") > most:
            name = encoding.layout.categorical[column]
            world.note(
                f"{name!r} has {len(levels):,} categories. "
                f"All but the {most} commonest count as one."
            )
    return Bins(cuts, np.concatenate(level_bins), ragged.starts_of(list(map(len, level_bins[1:]))))


def _cuts_of(samples: np.ndarray, most: int) -> np.ndarray:
    cuts = np.full((len(samples), 256), np.inf)
    samples.sort()
    counts = np.empty(samples.shape[1])
    for sample, own in zip(samples, cuts, strict=True):
        _cut(sample, most, counts, own)
    return cuts


@kernel
def _cut(sample: np.ndarray, most: int, counts: np.ndarray, cuts: np.ndarray) -> None:
    """Bins of equal counts, in which a very common value takes up no more than its own bin."""
    distinct = 0
    for value in sample:  # NaN comes last. The distinct values close up in place
        if value == value:
            is_new = distinct == 0 or value != sample[distinct - 1]
            distinct += is_new
            counts[distinct - 1] = 1 if is_new else counts[distinct - 1] + 1
            sample[distinct - 1] = value
    fair = np.inf if distinct > most else 1.0
    for _ in range(8 if distinct > most else 0):
        total = 0.0
        for count in counts[:distinct]:
            total += min(count, fair)
        fair = total / most
    made, filled = 0, 0.0
    for i in range(distinct - 1):
        filled += min(counts[i], fair)
        low, high = max(np.float64(sample[i]), -_LARGEST), min(np.float64(sample[i + 1]), _LARGEST)
        if (
            made < most - 1
            and low < high
            and (filled >= fair * (made + 1) or counts[i + 1] >= 4 * fair)
        ):
            middle = low / 2 + high / 2
            cuts[made], made = (middle if middle < high else low) + 0.0, made + 1


def _dense_blocks(matrix: Matrix) -> Iterator[tuple[int, Matrix]]:
    step = max(matrix.rows if matrix.is_dense else _BLOCK_CELLS // matrix.width, 1)
    for first in range(0, matrix.rows, step):
        yield first, Matrix.dense(matrix.part(first, first + step).array())


@kernel
def _bin(
    block: Matrix, features: np.ndarray, trees: np.ndarray, out: np.ndarray, first: int
) -> None:
    """A few rows at a time, which stay in the cache while each feature's cuts are searched."""
    rows = len(block.starts) - 1
    for start in range(0, rows, _BLOCK_ROWS):
        for place, feature in enumerate(features):
            own, bins = trees[feature], out[place]
            top = load(own, 0, _FAN_OUT)
            for row in range(start, min(start + _BLOCK_ROWS, rows)):
                value = block.values[uint64(row * block.width + feature)]
                below = count_below(top, value) * uint64(_FAN_OUT)
                below += count_below(load(own, uint64(_FAN_OUT) + below, _FAN_OUT), value)
                bins[uint64(first + row)] = (below + uint64(1)) * uint64(value == value)


def binned(
    job: TableJob, loaded: list[Records], bins: Bins
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Collective. Bins as [features, rows], targets and weights. Empties `loaded`."""
    starts = ragged.starts_of([records.numbers.rows for records in loaded])
    firsts = {id(records): int(start) for records, start in zip(loaded, starts, strict=False)}
    features = np.arange(len(bins.sizes()))
    out = empty_bins(len(features), starts[-1])
    targets = np.empty(starts[-1])
    weights = np.ones(starts[-1])

    def fill(records: Records) -> None:
        first = firsts[id(records)]
        bins.fill(records, job.encoding, features, out, first)
        targets[first : first + records.numbers.rows] = job.encoding.targets(records)
        if records.weights is not None:
            weights[first : first + records.numbers.rows] = records.weights

    job.convert(loaded, fill)
    return out, targets, weights
