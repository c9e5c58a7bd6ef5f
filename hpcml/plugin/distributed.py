"""Making an existing training loop distributed."""

import signal
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hpcml import signals
from hpcml.errors import InputError
from hpcml.parallel.consensus import average
from hpcml.parallel.guard import Guard, guarded
from hpcml.parallel.world import world_of
from hpcml.plugin import nested
from hpcml.plugin.models import model_of
from hpcml.plugin.modes import MODES, Mode
from hpcml.plugin.settings import PluginSettings
from hpcml.runs.metrics import Metrics
from hpcml.runs.snapshots import Snapshot, Stream
from hpcml.runs.training import Training, train_in

Batch = TypeVar("Batch")
_OPTIONS = (
    "every",
    "rho",
    "largest",
    "staleness",
    "peers",
    "schedule",
    "slow_rank",
    "stall_seconds",
    "overwrite",
)


class Distributed:
    """Keeps the ranks' copies of a model together: a PyTorch module, or a list of numpy arrays.

    Making one is collective over `comm`, by default all ranks, and gives each rank 0's model. Loop
    over `epochs(n)`, and within that over `batches(...)`. With `run`, a folder, every epoch ends in
    a snapshot, from which the same script goes on. docs/own-algorithms.md lists the options.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Any = None,
        *,
        mode: str = "allreduce",
        run: str | PathLike[str] | None = None,
        state: Sequence[Any] = (),
        comm: Any = None,
        **options: Any,
    ) -> None:
        self._world = world = world_of(comm)
        self.rank, self.ranks, self._run = world.rank, world.size, Path(run) if run else None
        with guarded(world):
            local_rank = world.hosts[: world.rank].count(world.hosts[world.rank])
            with world.together():
                self._settings = _checked_settings(mode, options)
                self._model = model_of(model, optimizer, state, local_rank)
            self._shapes = str([tuple(each.shape) for each in self._model.parameters])
            is_same = len(set(world.allgather(self._shapes))) == 1
            with world.together():
                if not is_same:
                    raise InputError("The ranks' models have different shapes.")
            self._model.load(world.on_root(self._model.state))
        self.device, self._optimizer = self._model.device, optimizer
        self._mode: Mode | None = None  # within `epochs`
        self._examples: float | None = None  # of the batch in hand
        self._seen = 0.0  # in this epoch

    def epochs(self, n: int) -> Iterator[int]:
        """Collective. From 0, or from a snapshot, up to n. At the end all ranks agree."""
        unheeded = None
        try:
            with ExitStack() as stack:
                if self._run:
                    stack.enter_context(signals.catching())
                    stack.enter_context(signals.deferred())
                self._guard = guard = Guard(self._world, self._settings.stall_seconds, True)
                with guard.closed_on_failure(), ExitStack() as within:
                    try:
                        is_stopped = yield from self._epochs(n, within)
                    except GeneratorExit:  # the loop is left, so the signal is the program's
                        unheeded = signals.received()
                        raise
                guard.close()
        finally:
            if unheeded:
                signal.raise_signal(signal.Signals[unheeded])
        if guard.failure:
            raise guard.failure
        if is_stopped:
            signals.exit_stopped_early()

    def _epochs(self, n: int, stack: ExitStack) -> Generator[int, None, bool]:
        """Returns whether a signal has stopped them."""
        training = self._open_run(stack) if self._run else None
        resumed = training.resumed if training else None
        own = self._restore(resumed) if resumed else None
        self._start_mode()
        if own:
            self._active().load(own)
        self._hook(stack)
        metrics = Metrics(self._world, resumed.manifest["metrics"] if resumed else {})
        is_stopped = False
        for epoch in range(resumed.step if resumed else 0, n):
            with metrics.charged_to(epoch + 1):
                yield epoch
                self._end_epoch(must_agree=bool(training) or epoch == n - 1)
            if training:
                training.save(epoch + 1, self._state, metrics)
                is_stopped = any(self._world.allgather(signals.received()))
            if is_stopped:
                break
        self._active().close()
        self._mode = None
        return is_stopped

    def batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Collective, though ranks may have unequal numbers. Each counts by its length."""
        with self._sharing_failures():
            if self._have_parameters_changed():  # as when a layer is frozen, or no longer is
                self._end_epoch(must_agree=True)
                self._active().close()
                self._start_mode()
            unmerged = self._model.unmerged_sum()
            for batch in batches:
                self._examples = _length(batch)
                self._seen += self._examples
                with self._world.straggling(self._settings.slow_rank):
                    yield batch
            self._examples = None
            if self._model.unmerged_sum() != unmerged:
                raise InputError(
                    "Something other than the given optimizer has changed the module's parameters."
                )
            self._end_epoch(must_agree=False)

    @contextmanager
    def update(self, gradients: Sequence[np.ndarray]) -> Iterator[None]:
        """For numpy: change the parameters inside it. It may first change `gradients` in place."""
        with self._sharing_failures():
            shapes = [each.shape for each in self._model.parameters]
            if [np.shape(each) for each in gradients] != shapes:
                raise InputError(
                    "Give a list with a gradient for each parameter, of the same shape."
                )
            self._before_update(gradients)
        yield
        with self._sharing_failures():
            self._active().after_update()

    def _sharing_failures(self) -> AbstractContextManager[None]:
        self._active()
        return self._guard.sharing_failures()

    def _active(self) -> Mode:
        if self._mode is None:
            raise InputError("Train within a loop over `epochs`.")
        return self._mode

    def _before_update(self, gradients: Sequence[Any]) -> None:
        self._active().before_update(gradients, 1.0 if self._examples is None else self._examples)

    def _hook(self, stack: ExitStack) -> None:
        """So that `optimizer.step()` stays as it is."""

        def before(*_: Any) -> None:
            with self._sharing_failures():
                if self._have_parameters_changed():
                    raise InputError(
                        "Freeze, unfreeze or add parameters before a loop over `batches`."
                    )
                if not self._model.skips_step():
                    self._before_update(self._model.gradients())

        def after(*_: Any) -> None:
            with self._sharing_failures():
                if not self._model.skips_step():
                    self._active().after_update()

        if self._model.device is not None:
            stack.callback(self._optimizer.register_step_pre_hook(before).remove)
            stack.callback(self._optimizer.register_step_post_hook(after).remove)

    def _start_mode(self) -> None:
        self._model.parameters = self._model.current_parameters()
        self._mode = MODES[self._settings.mode](self._model, self._settings, self._world)

    def _have_parameters_changed(self) -> bool:
        model = self._model
        return list(map(id, model.current_parameters())) != list(map(id, model.parameters))

    def _end_epoch(self, must_agree: bool) -> None:
        """Only `asp` lets a rank run on into the next."""
        must_agree = must_agree or self._settings.mode != "asp"
        self._active().end_epoch(must_agree)
        if must_agree and self._model.buffers:
            self._average_buffers()

    def _average_buffers(self) -> None:
        """As changes from the root's, so that a constant stays exactly what it is."""
        [total], seen, self._seen = self._world.sum(np.array([self._seen])), self._seen, 0.0
        floats = [each for each in self._model.buffers if each.is_floating_point()]
        counters = [each for each in self._model.buffers if not each.is_floating_point()]
        own = self._model.flat(floats)
        common = self._world.agreed(own.copy())
        changes = np.where(own == common, 0, own - np.nan_to_num(common))
        self._model.assign(
            floats, common + average(changes, float(seen / (total or 1)), self._world)
        )
        self._model.assign(counters, self._world.agreed(self._model.flat(counters)))

    def _open_run(self, stack: ExitStack) -> Training:
        assert self._run
        training = stack.enter_context(train_in(self._run, "plugin", self._settings, self._world))
        size = len(self._model.flat(self._model.parameters))
        parts = len(self._model.state())
        summary = f"a model of {size:,} parameters, whose state has {parts} parts"
        training.take_data(f"{self._shapes} {parts}", summary, {})
        with self._world.together():
            nested.as_bytes(self._model.state())  # so that a failure comes before the first epoch
        training.begin()
        return training

    def _state(self) -> dict[str, Stream]:
        outline, arrays = nested.as_bytes(
            [self._model.state(), self._model.random_state(), self._active().state()]
        )
        return {
            "outline": Stream.of(outline),
            "arrays": Stream((sum(map(len, arrays)),), np.uint8, arrays),
        }

    def _restore(self, snapshot: Snapshot) -> Any:
        """Returns the mode's state. That and the random state belong to one of as many ranks."""
        saved = snapshot.mapped(self.rank % snapshot.ranks, ["outline", "arrays"])
        model, random, own = nested.from_bytes(*saved)
        self._model.load(model)
        if self.rank < snapshot.ranks:
            self._model.load_random(random)
        return own if snapshot.ranks == self.ranks else None


def _checked_settings(mode: str, options: dict[str, Any]) -> PluginSettings:
    if unknown := options.keys() - _OPTIONS:
        raise InputError(f"There is no option {min(unknown)}. There are {', '.join(_OPTIONS)}.")
    settings = PluginSettings.of(
        options | {"mode": mode, "sync": "asp" if mode == "asp" else "ssp"}
    )
    if mode == "admm" and settings.largest < 1:
        raise InputError("admm merges whole models, so it cannot send only the largest changes.")
    return settings


def _length(batch: Any) -> float:
    """Of a tuple, a dictionary or a list of arrays, it is that of the first part."""
    if isinstance(batch, dict) and batch:
        return _length(next(iter(batch.values())))
    if isinstance(batch, list | tuple) and batch:
        is_parts = isinstance(batch, tuple) or getattr(batch[0], "ndim", 0) > 0
        return _length(batch[0]) if is_parts else float(len(batch))
    shape: Any = getattr(batch, "shape", ())
    return float(shape[0]) if len(shape) else 1.0
