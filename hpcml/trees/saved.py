"""Trained trees, read from their run."""

from collections.abc import Callable

import numpy as np

from hpcml.data.tabular.predictions import Predictor, output_names
from hpcml.data.tabular.records import Records
from hpcml.runs.on_tables import SavedOfTable
from hpcml.runs.snapshots import Snapshot
from hpcml.trees.binning import Bins
from hpcml.trees.forest import Forest
from hpcml.trees.gradients import probabilities
from hpcml.trees.modes import empty_bins


class SavedTrees(SavedOfTable):
    """After early stopping, it has the rounds up to the best."""

    learner, _for_training = "trees", ("scores",)

    def _read(self, snapshot: Snapshot) -> None:
        self.bins = Bins(*map(snapshot.read, Bins.__dataclass_fields__))
        self.base, self.rounds = snapshot.read("base"), int(snapshot.read("rounds")[0])
        trees = Forest(*map(snapshot.read, Forest._fields)).trees()
        self.forest = Forest.of(trees[: self.rounds * len(self.base)])
        self._used, self._places = np.unique(self.forest.splits["feature"], return_inverse=True)

    def names(self) -> list[str]:
        """Of the features, by their numbers."""
        layout = self.encoding.layout
        return [*self.encoding.names(np.arange(layout.width)), *layout.categorical]

    def input_order(self) -> np.ndarray:
        """The features' numbers in the order of the input's columns."""
        numbers = {name: number for number, name in enumerate(self.names())}
        return np.array([numbers[name] for name in self.encoding.layout.order or numbers])

    def importances(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's share of the gain, and its splits, in the input's order."""
        splits, order = self.forest.splits, self.input_order()
        gains = np.bincount(splits["feature"], splits["gain"], len(order))[order]
        counts = np.bincount(splits["feature"], minlength=len(order))[order]
        return gains / (gains.sum() or 1), counts

    def scores(self, records: Records) -> np.ndarray:
        """[outputs, rows]"""
        bins = empty_bins(len(self._used), records.numbers.rows)
        self.bins.fill(records, self.encoding, self._used, bins, 0)
        scores = np.repeat(self.base[:, None], records.numbers.rows, axis=1)
        self.forest.add_scores(bins, self._places, scores)
        return scores

    def scorer(self) -> Predictor:
        return self._predictor(["score"] * len(self.base), lambda records: self.scores(records).T)

    def predictor(self) -> Predictor:
        def outputs(records: Records) -> np.ndarray:
            return (
                probabilities(self.scores(records))
                if self.encoding.classes
                else self.scores(records).T
            )

        return self._predictor(output_names(self.encoding), outputs)

    @property
    def nbytes(self) -> int:
        """With the copies that reading it makes."""
        return (
            3 * (self.forest.splits.nbytes + self.forest.leaves.nbytes) + 6 * self.bins.cuts.nbytes
        )

    def _predictor(self, names: list[str], outputs: Callable[[Records], np.ndarray]) -> Predictor:
        return Predictor(self.encoding, names, outputs, self.nbytes, len(self._used))
