"""What all estimators share: scikit-learn's conventions, on top of a run."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hpcml import signals
from hpcml.data.output import shared_folder
from hpcml.errors import InputError
from hpcml.parallel.guard import guarded
from hpcml.parallel.world import World
from hpcml.runs.folder import Run
from hpcml.runs.loop import Outcome
from hpcml.runs.saved import Saved
from hpcml.runs.settings import StallSettings
from hpcml.settings import Settings


class Parts(NamedTuple):
    """Of a learner."""

    settings: type[Settings]
    train: Callable[..., Outcome]  # given its data, a run, the settings and the world
    saved: type[Saved]


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator):
    """`run` is a folder in which to keep the run, and to go on with it.

    With `comm`, an mpi4py communicator, `fit` is collective: paths are divided among the ranks,
    and anything else is this rank's own data. The other methods are local.
    """

    run: str | PathLike[str] | None = None
    comm: Any = None
    _learner: ClassVar[Parts]

    @classmethod
    def load(cls, run: Run) -> Self:
        settings = run.manifest["settings"] | run.manifest["data"]["reading"]
        for name, _, rule in cls.rules():
            if rule.names_class(settings.get(name)):  # a later fit would import it
                del settings[name]
        estimator = cls(**{n: settings[n] for n in cls._get_param_names() if n in settings})
        estimator.set_params(overwrite=False)._open(run.path, World())
        return estimator

    def _open(self, run: Path, world: World) -> None:
        """Collective. Take the fitted attributes from a run, which may then be deleted."""
        self._model: Any = self._learner.saved(run, world)
        snapshot = self._model.snapshot
        self.n_iter_, self.metrics_ = snapshot.step, snapshot.manifest["metrics"]["steps"]
        self._describe(self._model)

    def _describe(self, model: Any) -> None:
        """Set the learner's own fitted attributes."""
        raise NotImplementedError

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self._model

    def _checked_settings(self, world: World) -> Any:
        """Collective. A plain copy of the learner's settings, by this class's own rules."""
        with world.together():
            return self._learner.settings.of(vars(self.of(vars(self))))

    @contextmanager
    def _fitting(self) -> Iterator[World]:
        """Collective. The ranks of one `fit`, which an error or a signal on any of them ends."""
        world = World(self.comm)
        self._stop: str | None = None
        try:
            with signals.catching(), signals.deferred():
                with world.together():
                    limit = StallSettings.of(vars(self)).stall_seconds
                with guarded(world, limit), signals.immediate():
                    signals.check()
                    yield world
                stop = next(filter(None, world.allgather(signals.received())), self._stop)
        except signals.Stopped as stopped:
            [stop] = stopped.args
        finally:
            del self._stop
        if stop == "SIGINT":
            raise KeyboardInterrupt
        if stop in ("SIGTERM", "SIGUSR1"):
            signals.exit_stopped_early()

    def _train(self, world: World, *data: Any) -> None:
        """Collective, within `_fitting`."""
        settings = self._checked_settings(world)
        several_hosts = world.has_several_hosts
        with world.together():
            if self.run is None and several_hosts:
                raise InputError("On several hosts, give run=, a folder that all of them see.")
        with ExitStack() as stack:
            run = Path(self.run or stack.enter_context(shared_folder(world)))
            run, self._stop = self._learner.train(*data, run, settings, world)
            self._open(world.broadcast(run), world)

    def __sklearn_clone__(self) -> Self:
        """A communicator cannot be copied or pickled, so clones share it."""
        return BaseEstimator.__sklearn_clone__(copy.copy(self)).set_params(comm=self.comm)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"comm": None}
