"""Sums of gradients by bin, for features in groups of eight.

A row's eight bins are one load, and a group's histogram is [bin, feature] and fits in the first
cache. A gradient and its hessian are one integer, so each feature costs a single add.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from hpcml.kernels import ragged
from hpcml.kernels.compile import inline, kernel
from hpcml.kernels.vector import LANES, aligned_zeros, prefetch, round_up

_AHEAD = 48


class Features(NamedTuple):
    """The features that a rank holds. Padding has one bin."""

    numbers: np.ndarray  # among all features
    sizes: np.ndarray  # [groups * LANES]: bins
    is_categorical: np.ndarray  # likewise
    starts: np.ndarray  # of each group's cells in a histogram
    by_feature: np.ndarray  # uint8 [features, rows, padded to whole words]
    by_group: np.ndarray  # uint64 [groups, rows]: a byte for each feature

    @classmethod
    def of(
        cls, numbers: np.ndarray, all_sizes: np.ndarray, numeric: int, bins: np.ndarray
    ) -> "Features":
        padding = 0, round_up(len(numbers)) - len(numbers)
        sizes = np.pad(all_sizes[numbers], padding, constant_values=1)
        starts = ragged.starts_of(LANES * sizes.reshape(-1, LANES).max(axis=1))
        by_group = aligned_zeros((len(sizes) // LANES, bins.shape[1], LANES), np.uint8)
        _interleave(bins, by_group)
        return cls(
            numbers,
            sizes,
            np.pad(numbers >= numeric, padding),
            starts,
            bins,
            by_group.view(uint64)[..., 0],
        )

    @property
    def groups(self) -> int:
        return len(self.starts) - 1

    def build(
        self,
        groups: range,
        rows: np.ndarray | range,
        gradients: np.ndarray,
        room: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Fill these groups' part of a histogram. `room` is for the rows' gradients."""
        if isinstance(rows, range):
            _build_all(
                self.by_group,
                self.starts,
                groups.start,
                groups.stop,
                rows.start,
                rows.stop,
                gradients,
                out,
            )
        else:
            _build(
                self.by_group, self.starts, groups.start, groups.stop, rows, gradients, room, out
            )


@kernel
def _interleave(by_feature: np.ndarray, by_group: np.ndarray) -> None:
    for feature in range(len(by_feature)):
        bins, group, lane = by_feature[feature], by_group[feature // LANES], feature % LANES
        for row in range(len(bins)):
            group[row, lane] = bins[row]


@inline
def _add(cells: np.ndarray, bins: uint64, gradient: int) -> None:
    for lane in range(LANES):
        cells[(bins >> uint64(8 * lane) & uint64(255)) * uint64(LANES) + uint64(lane)] += gradient


@inline
def _cleared(histogram: np.ndarray, starts: np.ndarray, group: int) -> np.ndarray:
    cells = histogram[starts[group] : starts[group + 1]]
    for cell in range(len(cells)):
        cells[cell] = 0
    return cells


@kernel
def _build_all(
    by_group: np.ndarray,
    starts: np.ndarray,
    first: int,
    last: int,
    begin: int,
    end: int,
    gradients: np.ndarray,
    out: np.ndarray,
) -> None:
    for group in range(first, last):
        cells, bins = _cleared(out, starts, group), by_group[group]
        for row in range(uint64(begin), uint64(end)):
            _add(cells, bins[row], gradients[row])


@kernel
def _build(
    by_group: np.ndarray,
    starts: np.ndarray,
    first: int,
    last: int,
    rows: np.ndarray,
    gradients: np.ndarray,
    ordered: np.ndarray,
    out: np.ndarray,
) -> None:
    """The first group gathers the gradients, and leaves them in order for the others."""
    final = len(rows) - 1
    for group in range(first, last):
        cells, bins = _cleared(out, starts, group), by_group[group]
        for i in range(len(rows)):
            row, later = uint32(rows[i]), uint64(rows[uint64(min(i + _AHEAD, final))])
            prefetch(bins, later)
            if group == first:
                prefetch(gradients, later)
                gradient = gradients[row]
                if last - first > 1:
                    ordered[i] = gradient
            else:
                gradient = ordered[i]
            _add(cells, bins[row], gradient)
