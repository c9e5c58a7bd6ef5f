"""Principal components, read from their run."""

from pathlib import Path

import numpy as np

from hpcml.data.tabular.predictions import Predictor
from hpcml.data.tabular.projection import Projection
from hpcml.parallel.world import World
from hpcml.runs.folder import Run
from hpcml.runs.on_tables import encoding_of


class SavedPca:
    """Making one is collective."""

    def __init__(self, path: Path, world: World) -> None:
        with world.together():
            self.run = Run(path, "pca")
        self.snapshot = snapshot = self.run.snapshot(world)
        self.encoding = encoding_of(self.run)
        with world.together():
            self.features, components = snapshot.mapped(0, ("features", "components"))
            self.means, self.variances = snapshot.read("means"), snapshot.read("variances")
            self.shares = self.variances / snapshot.read("total_variance")
        snapshot.release()
        self.projection = Projection([(self.features, components)], -self.means @ components)
        self.names = [f"pc{n}" for n in range(1, len(self.variances) + 1)]

    def predictor(self) -> Predictor:
        return Predictor(
            self.encoding,
            self.names,
            lambda records: self.projection(self.encoding.matrix(records)),
        )

    def all_means(self) -> np.ndarray:
        means = np.zeros(self.encoding.width)
        means[self.features] = self.means
        return means
