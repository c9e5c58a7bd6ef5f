"""A trained linear model, read from its run. Its weights are mapped into memory, not gathered."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from hpcml.data.tabular.predictions import Predictor, output_names
from hpcml.data.tabular.projection import Projection
from hpcml.data.tabular.records import Records
from hpcml.kernels.strings import Strings
from hpcml.linear.grid import Grid
from hpcml.linear.losses import SQUARED, probabilities
from hpcml.runs.on_tables import SavedOfTable
from hpcml.runs.snapshots import Snapshot

_BATCH_WEIGHTS = 2**17


class SavedLinear(SavedOfTable):
    """Of a grid, it has the penalties with the least validation loss."""

    learner = "linear"

    def _read(self, snapshot: Snapshot) -> None:
        self._grid = grid = Grid.of(self.run.manifest["fixed"], self.encoding.classes)
        self._scores = snapshot.read("objectives"), snapshot.read("validation_losses")
        self.best = int(np.nan_to_num(self._scores[1]).argmin())
        models = slice(self.best * grid.outputs, (self.best + 1) * grid.outputs)
        files = [snapshot.mapped(rank, ("features", "weights")) for rank in range(snapshot.ranks)]
        parts = [(features, weights[:, models]) for features, weights in files]
        self.projection = Projection(parts, snapshot.read("intercepts")[models])

    def scores(self) -> Iterator[dict[str, Any]]:
        """For each pair of penalties. What was not measured is NaN."""
        for pair, (objective, loss) in enumerate(zip(*self._scores, strict=True)):
            model = pair * self._grid.outputs
            penalties = {"l2": float(self._grid.l2[model]), "l1": float(self._grid.l1[model])}
            yield penalties | {"objective": float(objective), "validation_loss": float(loss)}

    def write_weights(self, file: IO[bytes]) -> None:
        from hpcml.data import results

        classes = self.encoding.classes if self._grid.outputs > 1 else None
        results.write_header(
            file, ["feature", *([f"weight({c})" for c in classes or ()] or ["weight"])]
        )
        results.write_rows(file, [Strings.of(["(intercept)"]), *self.projection.offsets[:, None]])
        for features, weights in self.projection.parts:
            step = max(_BATCH_WEIGHTS // self._grid.outputs, 1024)
            for first in range(0, len(features), step):
                rows = first + np.flatnonzero(weights[first : first + step].any(axis=1))
                names = Strings.of(self.encoding.names(features[rows]))
                results.write_rows(file, [names, *weights[rows].T])

    def margins(self, records: Records) -> np.ndarray:
        return self.projection(self.encoding.matrix(records))

    def scorer(self) -> Predictor:
        return Predictor(
            self.encoding, ["margin"] * self._grid.outputs, self.margins, self.projection.nbytes
        )

    def predictor(self) -> Predictor:
        def outputs(records: Records) -> np.ndarray:
            margins = self.margins(records)
            return (
                margins if self._grid.loss == SQUARED else probabilities(self._grid.loss, margins)
            )

        return Predictor(
            self.encoding, output_names(self.encoding), outputs, self.projection.nbytes
        )
