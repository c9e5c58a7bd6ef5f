"""Merge rules: what a row becomes at a clock, given the values that the ranks have proposed."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hpcml.parallel.exchange import Arrays, Exchange
from hpcml.parallel.ownership import Shard
from hpcml.parallel.table import Table

OwnRule = Callable[[Any, Any, np.ndarray], Any]


class Proposals(NamedTuple):
    """For some rows. Those for one row follow one another, in the order of the ranks."""

    values: np.ndarray
    weights: np.ndarray
    firsts: np.ndarray  # each row's first

    def reduced(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, self.firsts)

    def weighted_sums(self) -> np.ndarray:
        return self.reduced(np.add, self.values * self.weights[:, None])

    def by_row(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise([*self.firsts, len(self.weights)])]


class Rule(NamedTuple):
    merge: Callable[[np.ndarray, Proposals], Any]  # given the rows as they are
    start: float = 0


class RuleTable(Table):
    """In lockstep, its owners apply a rule. A change is rows, weights, and the values' arrays."""

    def __init__(
        self,
        exchange: Exchange,
        shard: Shard,
        store: Any,
        rule: Rule,
        checked: Callable[[Any, int], Any],
    ) -> None:
        """`checked(rows, how many)` converts what the rule gives to the store's type."""
        super().__init__(exchange, shard, store, lockstep=True)
        self._rule, self._checked, self._stored = rule, checked, store.values

    def _apply(self, changes: list[Arrays]) -> None:
        parts = [
            (places, weights, self.store.rows_type(*rest).values)
            for places, weights, *rest in changes
            if len(places)
        ]
        if parts:
            places, weights, values = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(places, kind="stable")
            rows, firsts = np.unique(places[order], return_index=True)
            proposals = Proposals(values[order], weights[order], firsts)
            merged = self._rule.merge(self._stored[rows], proposals)
            self._stored[rows] = self._checked(merged, len(rows))


def row_by_row(rule: OwnRule) -> Rule:
    """From rule(row, its proposals, their weights)."""

    def merge(rows: np.ndarray, proposals: Proposals) -> list[Any]:
        pairs = zip(rows, proposals.by_row(), strict=True)
        return [rule(row, proposals.values[at], proposals.weights[at]) for row, at in pairs]

    return Rule(merge)


def _average(rows: np.ndarray, proposals: Proposals) -> np.ndarray:
    weights = proposals.reduced(np.add, proposals.weights)[:, None]
    return np.where(weights, proposals.weighted_sums() / np.where(weights, weights, 1), rows)


def _vote(_: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """In each column, the value with the most weight; of equal ones, the least."""
    votes = np.array([weights @ (values == each) for each in values])
    return np.where(votes == votes.max(axis=0), values, values.max(axis=0)).min(axis=0)


def _best_gain(row: np.ndarray, values: np.ndarray, _: np.ndarray) -> np.ndarray:
    """The first column is the gain. Of equal ones, the earliest stays."""
    return max([row, *values], key=lambda each: each[0])


def _histogram(row: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A row is pairs of a centre and a count. The nearest two are joined until they fit.

    This is the merge of Ben-Haim and Tom-Tov (2010). Histograms with fixed bins just sum.
    """
    pairs = np.vstack([row, values]).astype(float).reshape(len(values) + 1, -1, 2)
    pairs[1:, :, 1] *= weights[:, None]
    pairs = pairs[pairs[..., 1] > 0]
    centres, counts = pairs[pairs[:, 0].argsort(kind="stable")].T
    while len(centres) > len(row) // 2:
        i = np.diff(centres).argmin()
        centres[i] = np.average(centres[i : i + 2], weights=counts[i : i + 2])
        counts[i] = counts[i : i + 2].sum()
        centres, counts = np.delete(centres, i + 1), np.delete(counts, i + 1)
    return np.pad(np.column_stack([centres, counts]).reshape(-1), (0, len(row) - 2 * len(centres)))


RULES = {
    "average": Rule(_average),
    "weighted-sum": Rule(lambda rows, proposals: rows + proposals.weighted_sums()),
    "max": Rule(lambda rows, p: np.maximum(rows, p.reduced(np.maximum, p.values)), -np.inf),
    "min": Rule(lambda rows, p: np.minimum(rows, p.reduced(np.minimum, p.values)), np.inf),
    "vote": row_by_row(_vote),
    "histogram": row_by_row(_histogram),
    "best-gain": row_by_row(_best_gain)._replace(start=-np.inf),
}
