"""The two baselines that follow the gradient: in lockstep, and alone between averages."""

import numpy as np

from hpcml.linear.objective import Minibatch
from hpcml.linear.solvers.base import Solver
from hpcml.parallel.consensus import average
from hpcml.runs.snapshots import Snapshot, Stream, replicated

_MINIBATCHES = 16
_STEADY_STEPS = 500  # local steps after which their size has halved


class GradientDescent(Solver):
    """BSP: a step is one pass, and one Allreduce of the ranks' gradients."""

    def prepare(self) -> None:
        self._rates = self.settings.step_size / self.objective.steepest_curvature()

    def step(self, step: int) -> bool:
        losses, gradients = self.objective.losses(self.points, self.models)
        before = self.points
        self.points = self.objective.shrink(before - self._rates * gradients, self._rates)
        return self.is_flat(np.linalg.norm((self.points - before) / self._rates, axis=1), losses)


class ModelAveraging(Solver):
    """A step is --local-steps minibatch steps on every rank, and then one average of the models.

    Ranks with unlike rows drift apart by as much as the steps are long, so the steps must decay.
    """

    def prepare(self) -> None:
        objective = self.objective
        own = [
            objective.steepest_curvature(Minibatch(i, _MINIBATCHES)) for i in range(_MINIBATCHES)
        ]
        self._rates = self.settings.step_size / self.world.max(np.max(own, axis=0))
        self._taken = 0

    def step(self, step: int) -> bool:
        own = self.points
        for _ in range(self.settings.local_steps):
            rows = Minibatch(self._taken % _MINIBATCHES, _MINIBATCHES)
            rates = self._rates / np.sqrt(1 + 3 * self._taken / _STEADY_STEPS)
            _, gradients = self.objective.own_losses(own, self.models, rows)
            own = self.objective.shrink(own - rates * gradients, rates)
            self._taken = self._taken + 1
        self.points = average(own, self.objective.share, self.world)
        return False

    def state(self) -> dict[str, Stream]:
        return super().state() | replicated({"taken": np.array([self._taken])}, self.world)

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._taken = int(snapshot.read("taken")[0])
