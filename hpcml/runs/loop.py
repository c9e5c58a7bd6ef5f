"""The one training loop."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Protocol

from hpcml.parallel.clock import Clock
from hpcml.parallel.exchange import Exchange, open_exchange
from hpcml.parallel.watchdog import watching_for_stalls
from hpcml.parallel.world import World
from hpcml.runs.folder import Training
from hpcml.runs.metrics import Metrics
from hpcml.runs.progress import Progress
from hpcml.runs.settings import RunSettings
from hpcml.runs.signals import noting_signals
from hpcml.runs.snapshots import Stream, finish_snapshot, write_arrays


class Learner(Protocol):
    """One rank's part of a model in training. All ranks make the same calls in the same order."""

    step_name: str
    item_name: str
    items_per_step: int  # over all ranks

    def step(self, step: int) -> None:
        """Do the step with this number, from 1. Other ranks may be at other steps."""

    def evaluate(self) -> dict[str, float]:
        """Collective, with all ranks at one step and no deltas under way."""

    def state(self) -> Mapping[str, Stream]:
        """What this rank saves, under the same conditions."""


def train(
    start: Callable[[Exchange], Learner],
    steps: int,
    training: Training,
    settings: RunSettings,
    world: World,
) -> str | None:
    """Collective. Train up to `steps`, and write a snapshot. Returns why, if it stopped early."""
    first = training.resumed.step if training.resumed else 0
    if first >= steps:
        world.note(f"{training.path} is already at step {first}, so there is nothing to do.")
        return None
    if first:
        world.note(f"Going on with {training.path} from step {first}.")
    if not settings.is_repeatable(world.size):
        world.note(
            f"Under {settings.sync}, --seed does not repeat a run. Under --sync bsp it does."
        )
    with (
        noting_signals() as signals,
        watching_for_stalls(world, settings.stall_seconds),
        open_exchange(world, settings.peers) as exchange,
    ):
        loop = _Loop(training, settings, signals, world)
        clock = Clock(exchange, settings.staleness_bound, first)
        with loop.metrics.charged_to(first):
            learner = start(exchange)
            exchange.settle()
        training.begin()
        stop = loop.run(learner, clock, steps)
    if stop:
        world.note(f"Stopped by {stop} at step {clock.step}. The same command goes on from there.")
    return stop


class _Loop:
    """Ranks meet only to evaluate, to write a snapshot and to stop."""

    def __init__(
        self, training: Training, settings: RunSettings, signals: list[str], world: World
    ) -> None:
        self._run = training.path
        self._settings = settings
        self._signals = signals
        self._world = world
        self._saved = training.resumed.step if training.resumed else None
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
                    learner.step(step)
                    called = clock.tick(call_meeting=any(self._wishes()))
                rate = learner.items_per_step / (time.monotonic() - began)
                evaluating = every and (step % every == 0 or step == steps)
                if called or evaluating or step == steps:
                    with self.metrics.charged_to(step):
                        stops, dues = zip(*self._world.allgather(self._wishes()), strict=True)
                    stop = next(filter(None, stops), None) if step < steps else None
                    if evaluating:
                        self.metrics.collect(quality := learner.evaluate())
                    if stop or any(dues) or step == steps:
                        self._save(learner, step)
                bar.update(step, rate, quality)
                if stop:
                    return stop
        return None

    def _wishes(self) -> tuple[str | None, bool]:
        """This rank's reason to stop, if any, and whether it finds a snapshot due."""
        now, limit = time.monotonic(), self._settings.max_seconds
        late = "--max-seconds" if limit is not None and now - self._began >= limit else None
        return next(
            iter(self._signals), late
        ), now - self._saved_at >= self._settings.snapshot_every

    def _save(self, learner: Learner, step: int) -> None:
        with self.metrics.charged_to(step), self._world.timed("io"):
            draft, files = write_arrays(self._run, learner.state(), self._world)
        self.metrics.collect({})
        manifest = {"step": step, "files": files, "metrics": self.metrics.saved()}
        self._world.on_root(lambda: finish_snapshot(draft, manifest, self._saved))
        self._saved, self._saved_at = step, time.monotonic()
