"""One rank's part in training with a solver that holds its rows."""

from collections.abc import Mapping

import numpy as np

from hpcml.data.tabular.inputs import TableInput
from hpcml.data.tabular.projection import Projection
from hpcml.data.tabular.rows import Examples, Rows
from hpcml.errors import InputError
from hpcml.kernels.random import key_of, uniform
from hpcml.linear.grid import Grid
from hpcml.linear.objective import Objective, diverged
from hpcml.linear.settings import LinearSettings
from hpcml.linear.solvers import SOLVERS
from hpcml.runs.on_tables import TableJob
from hpcml.runs.snapshots import Stream, replicated

_EXACT_UP_TO = {True: 5000, False: 2000}  # features, if the rows are dense and if not
_GRID_HOLDOUT = 0.1


class BatchLearner:
    """Making one is collective."""

    step_name = "step"
    item_name = "rows"

    def __init__(self, job: TableJob, settings: LinearSettings, other: TableInput | None) -> None:
        self._world = world = job.world
        batches = job.convert(job.load(), job.examples)
        self._grid = grid = Grid.of(vars(settings), job.encoding.classes)
        self._validation = job.convert(job.validation(other), job.examples) if other else None
        holdout = _GRID_HOLDOUT * settings.is_grid if settings.holdout is None else settings.holdout
        if holdout and not other:
            self._validation = self._hold_out(batches, holdout, settings.seed)
        self._rows = rows = Rows(batches, job.encoding.width, world, job.threads)
        self.items_per_step = rows.count

        name = job.training.chosen.setdefault("solver", _solver_for(settings, rows))
        held = 8 * SOLVERS[name].numbers_held(rows.width, grid.size, job.threads)
        with world.together():
            job.need_memory(held, f"--solver {name} with {rows.width:,} features")
        self._objective = Objective(rows, grid, settings.intercept)
        self._solver = SOLVERS[name](self._objective, settings)
        self._first_values = self._objective.values(self._objective.zeros())
        with world.together():
            if not np.isfinite(self._first_values).all():
                raise InputError("The values are too large to be squared and summed. Scale them.")
        if job.training.resumed:
            self._solver.restore(job.training.resumed)

    def _hold_out(self, batches: list[Examples], share: float, seed: int) -> list[Examples]:
        """Rows are chosen by their numbers in the input, and are then given no weight."""
        own = sum(batch.matrix.rows for batch in batches)
        first, held = sum(self._world.allgather(own)[: self._world.rank]), []
        for index, batch in enumerate(batches):
            is_held = uniform(key_of(seed, first + np.arange(batch.matrix.rows))) < share
            first += batch.matrix.rows
            batches[index] = batch._replace(weights=batch.weights * ~is_held)
            rows = np.flatnonzero(is_held)
            held.append(Examples(batch.matrix.take(rows), batch.targets[rows], batch.weights[rows]))
        return held

    def step(self, step: int) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            has_converged = self._solver.step(step)
        if not np.isfinite(self._solver.points).all():
            self._check_values()
        return has_converged

    def evaluate(self) -> dict[str, float]:
        """Of the pair of penalties that is best so far."""
        values, losses = self._scores()
        if self._validation is None:
            return {"objective": float(values[0])}
        return {"objective": float(values[losses.argmin()]), "validation_loss": float(losses.min())}

    def state(self) -> Mapping[str, Stream]:
        values, losses = self._scores()
        [(features, weights)], intercepts = self._projection()
        model = {"features": features, "weights": weights, "intercepts": intercepts}
        model |= {"objectives": values, "validation_losses": losses}
        return replicated(model, self._world) | self._solver.state()

    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        values = self._grid.by_pair(self._check_values())
        return values, self._grid.mean_losses(
            self._projection(), self._validation or [], self._world
        )

    def _check_values(self) -> np.ndarray:
        """A model far worse than a constant one must never be saved."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._objective.values(self._solver.points)
        with self._world.together():
            if not (values <= 2 * self._first_values + 1e-300).all():
                raise diverged()
        return values

    def _projection(self) -> Projection:
        plain = self._objective.coefficients(self._solver.points)
        return Projection([(self._rows.features, plain[:, :-1].T)], plain[:, -1])


def _solver_for(settings: LinearSettings, rows: Rows) -> str:
    if settings.solver != "auto":
        return settings.solver
    is_ridge = settings.loss == "squared" and not np.any(settings.l1)
    return "exact" if is_ridge and rows.width <= _EXACT_UP_TO[rows.is_dense] else "lbfgs"
