"""The one training loop."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Protocol

from hpcml import signals
from hpcml.errors import STOPPED_EARLY
from hpcml.parallel.clock import Clock
from hpcml.parallel.exchange import Exchange, open_exchange
from hpcml.parallel.world import World
from hpcml.runs.metrics import Metrics
from hpcml.runs.progress import Progress
from hpcml.runs.settings import RunSettings, SyncSettings
from hpcml.runs.snapshots import Stream
from hpcml.runs.training import Training

_LATE = "--max-seconds"
_IN_STEP = SyncSettings(sync="bsp")  # for a learner whose steps are collective calls


class Learner(Protocol):
    """One rank's part of a model in training. All ranks make the same calls in the same order."""

    step_name: str
    item_name: str
    items_per_step: int  # over all ranks

    def step(self, step: int) -> bool | None:
        """Do the step with this number, from 1. Other ranks may be at other steps.

        True, from all ranks at one step, says that the model is finished.
        """

    def evaluate(self) -> dict[str, float]:
        """Collective, with all ranks at one step and no deltas under way."""

    def state(self) -> Mapping[str, Stream]:
        """What this rank saves, under the same conditions."""


class Outcome(NamedTuple):
    run: Path  # where the run is now, which is elsewhere if its folder was moved meanwhile
    stop: str | None  # the signal or the option that stopped the job early, if any did

    @property
    def status(self) -> int:
        """For the command to exit with."""
        return STOPPED_EARLY if self.stop else 0


def train(
    start: Callable[[Exchange], Learner],
    steps: int,
    training: Training,
    settings: RunSettings,
    world: World,
    sync: SyncSettings = _IN_STEP,
    converges: bool = False,
) -> Outcome:
    """Collective. Train up to `steps`, and write a snapshot."""
    first = training.resumed.step if training.resumed else 0
    if first >= steps or (training.resumed and training.resumed.manifest["finished"]):
        world.note(f"{training.path} is already at step {first}, so there is nothing to do.")
        return Outcome(training.path, None)
    if first:
        world.note(f"Going on with {training.path} from step {first}.")
    if not sync.is_repeatable(world.size):
        world.note(f"Under {sync.sync}, --seed does not repeat a run. Under --sync bsp it does.")
    with open_exchange(world, sync.peers, sync.schedule) as exchange:
        loop = _Loop(training, settings, world)
        clock = Clock(exchange, sync.staleness_bound, first)
        with loop.metrics.charged_to(first):
            learner = start(exchange)
            exchange.settle()
        with signals.deferred():  # from here on there is work to save
            training.begin()
            stop = loop.run(learner, clock, steps)
            signals.finish()
    if converges and not (stop or loop.has_finished):
        world.note(f"It has not converged in {steps:,} steps. Give more --steps to go on.")
    if stop:
        command = "The same command" + (", without --overwrite," if settings.overwrite else "")
        world.note(f"Stopped by {stop} at step {clock.step}. {command} goes on from there.")
    return Outcome(training.path, stop)


class _Loop:
    """Ranks meet only to evaluate, to write a snapshot and to stop."""

    def __init__(self, training: Training, settings: RunSettings, world: World) -> None:
        self._training = training
        self._settings = settings
        self._world = world
        self.has_finished = False
        self._began = self._saved_at = time.monotonic()
        self.metrics = Metrics(
            world, training.resumed.manifest["metrics"] if training.resumed else {}
        )

    def run(self, learner: Learner, clock: Clock, steps: int) -> str | None:
        every, quality = self._settings.eval_every, {}
        bar = Progress(learner.step_name, clock.step, steps, learner.item_name, self._world.is_root)
        with closing(bar):
            for step in range(clock.step + 1, steps + 1):
                began, stop = time.monotonic(), None
                with self.metrics.charged_to(step):
                    with self._world.straggling(self._settings.slow_rank):
                        self.has_finished = bool(learner.step(step))
                    called = clock.tick(call_meeting=any(self._wishes()))
                rate = learner.items_per_step / (time.monotonic() - began)
                last = self.has_finished or step == steps
                evaluating = every and (step % every == 0 or last)
                if called or evaluating or last:
                    with self.metrics.charged_to(step):
                        stops, dues = zip(*self._world.allgather(self._wishes()), strict=True)
                    stop = next(filter(None, stops), None) if not last else None
                    if evaluating or (every and stop == _LATE):
                        self.metrics.collect(quality := learner.evaluate())
                    if stop or any(dues) or last:
                        self._training.save(
                            step, learner.state, self.metrics, finished=self.has_finished
                        )
                        self._saved_at = time.monotonic()
                bar.update(step, rate, quality, last)
                if stop or last:
                    return stop
        return None

    def _wishes(self) -> tuple[str | None, bool]:
        """This rank's reason to stop, if any, and whether it finds a snapshot due."""
        now, limit = time.monotonic(), self._settings.max_seconds
        late = _LATE if limit is not None and now - self._began >= limit else None
        return signals.received() or late, now - self._saved_at >= self._settings.snapshot_every
