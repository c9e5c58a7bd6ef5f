"""What all trained models share: how they are read from a run."""

from pathlib import Path
from typing import ClassVar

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
        with world.together():
            self.run = Run(path, self.learner)
        self.snapshot = self.run.snapshot(world, () if whole else self._for_training)
        with world.together():
            self._read(self.snapshot)
        if not whole:
            self.snapshot.release()

    def _read(self, snapshot: Snapshot) -> None:
        raise NotImplementedError
