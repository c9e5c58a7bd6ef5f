"""What all trained models share: how they are read from a run."""

from pathlib import Path
from typing import ClassVar

from hpcml.errors import InputError
from hpcml.parallel.world import World
from hpcml.runs.folder import Run
from hpcml.runs.snapshots import Snapshot


class Saved:
    """The model of a run's newest whole snapshot. Making one is collective.

    It stays readable when a job that is training moves on. With `whole`, so does its snapshot.
    """

    learner: ClassVar[str]
    _for_training: ClassVar[tuple[str, ...]] = ()  # large arrays that the model does not need

    def __init__(self, path: Path, world: World, whole: bool = False) -> None:
        self.run = world.on_root(lambda: Run(path, self.learner))
        while True:
            try:
                self.snapshot = self.run.snapshot(world, () if whole else self._for_training)
                with world.together():
                    self._read(self.snapshot)
                break
            except InputError:  # perhaps only because a job has replaced the run meanwhile
                tried, self.run = self.run, world.on_root(lambda: Run(path, self.learner))
                if all(
                    self.run.manifest[name] == tried.manifest[name] for name in ("id", "replaces")
                ):
                    raise
        if not whole:
            self.snapshot.close()

    def _read(self, snapshot: Snapshot) -> None:
        raise NotImplementedError
