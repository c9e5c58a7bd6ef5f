"""One rank's part in training with a solver that holds its rows."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from hpcml.data.tabular.inputs import TableInput
from hpcml.data.tabular.projection import Projection
from hpcml.data.tabular.records import Records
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
        self._grid, loaded, held_out = load_within_memory(job, settings, other)
        batches, grid = job.convert(loaded, job.examples), self._grid
        self._validation = job.convert(held_out, job.examples) if other else None
        if holdout := _holdout_of(settings, other):
            self._validation = self._hold_out(batches, holdout, settings.seed)
        self._rows = rows = Rows(batches, job.encoding.width, world, job.threads)
        self.items_per_step = rows.count

        name = job.training.chosen.setdefault(
            "solver", _solver_for(settings, rows.width, rows.is_dense)
        )
        job.require_for_examples(partial(_bytes_held, job, settings, holdout), rows.width)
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


def load_within_memory(
    job: TableJob, settings: LinearSettings, other: TableInput | None
) -> tuple[Grid, list[Records], list[Records]]:
    """Collective. The models, and this rank's rows to train and to validate on; or a refusal."""
    loaded = job.load()
    grid = Grid.of(vars(settings), job.encoding.classes)
    validation = job.validation(other)
    job.require_for_examples(partial(_bytes_held, job, settings, _holdout_of(settings, other)))
    return grid, loaded, validation


def _holdout_of(settings: LinearSettings, other: TableInput | None) -> float:
    share = _GRID_HOLDOUT * settings.is_grid if settings.holdout is None else settings.holdout
    return 0 if other else share


def _bytes_held(
    job: TableJob, settings: LinearSettings, holdout: float, features: int, is_dense: bool
) -> float:
    """Beside the rows: the solver's vectors, and a copy of the rows that are held out."""
    solver = SOLVERS[job.training.chosen.get("solver") or _solver_for(settings, features, is_dense)]
    models = Grid.of(vars(settings), job.encoding.classes).size
    numbers = solver.numbers_held(features, models, job.threads, settings)
    return 8 * numbers + holdout * job.extent.encoded_bytes(job.encoding)


def _solver_for(settings: LinearSettings, features: int, is_dense: bool) -> str:
    if settings.solver != "auto":
        return settings.solver
    is_ridge = settings.loss == "squared" and not np.any(settings.l1)
    return "exact" if is_ridge and features <= _EXACT_UP_TO[is_dense] else "lbfgs"
