"""Starting from an earlier model's topics."""

from pathlib import Path

import numpy as np

from hpcml.data.corpus import Chunk
from hpcml.errors import InputError
from hpcml.lda.job import Job
from hpcml.lda.saved import SavedModel
from hpcml.parallel.world import World
from hpcml.runs.snapshots import Snapshot


def saved_topics(snapshot: Snapshot, chunk: Chunk) -> np.ndarray:
    return snapshot.read("topics", chunk.first_token, chunk.first_token + len(chunk.words))


class WarmStart:
    def __init__(self, job: Job, world: World) -> None:
        self._model = SavedModel(Path(job.settings.init), world, with_topics=True)
        self.alpha, self.beta = self._model.alpha, self._model.beta
        with world.together():
            if self._model.n_topics != job.settings.topics:
                raise InputError("topics differ")

    def topics(self, chunk: Chunk) -> np.ndarray:
        return saved_topics(self._model.snapshot, chunk)
