"""Principal components, read from their run."""

import numpy as np

from hpcml.data.tabular.predictions import Predictor
from hpcml.data.tabular.projection import Projection
from hpcml.runs.on_tables import SavedOfTable
from hpcml.runs.snapshots import Snapshot


class SavedPca(SavedOfTable):
    learner = "pca"

    def _read(self, snapshot: Snapshot) -> None:
        self.features, components = snapshot.mapped(0, ("features", "components"))
        self.means, self.variances = snapshot.read("means"), snapshot.read("variances")
        self.shares = self.variances / snapshot.read("total_variance")
        self.projection = Projection([(self.features, components)], -self.means @ components)
        self.names = [f"pc{n}" for n in range(1, len(self.variances) + 1)]

    def predictor(self) -> Predictor:
        return Predictor(
            self.encoding,
            self.names,
            lambda records: self.projection(self.encoding.matrix(records)),
            self.projection.nbytes + self.means.nbytes,
        )

    def all_means(self) -> np.ndarray:
        means = np.zeros(self.encoding.width)
        means[self.features] = self.means
        return means
