"""What the two partitions share as learners."""

from collections.abc import Mapping

import numpy as np

from hpcml.errors import InputError
from hpcml.runs.snapshots import Stream
from hpcml.word2vec.job import Job

_SAVED_CELLS = 2**21  # at a time


class VectorLearner:
    step_name = "step"
    item_name = "tokens"

    def __init__(self, job: Job) -> None:
        self.job, self.settings, self.world = job, job.settings, job.world
        self.items_per_step = job.corpus.n_tokens // job.steps_per_epoch
        self.rows_at_once = _SAVED_CELLS // max(job.settings.dim, 128)
        self.progress = np.zeros(2)  # of this rank's last step: pairs, and their squared errors

    def evaluate(self) -> dict[str, float]:
        """A pair's squared error over its targets, before it was learned from."""
        pairs, squares = self.world.sum(self.progress.copy())
        with self.world.together():
            if not (np.isfinite(squares) and self.is_sound()):
                raise InputError("Training diverged. Give a smaller --learning-rate.")
        return {"error": squares / max(pairs, 1)}

    def state(self) -> Mapping[str, Stream]:
        self.evaluate()
        return {"rows": self.saved_rows()}

    def is_sound(self) -> bool:
        return all(abs(rows).max(initial=0) < 1e6 for rows in self.saved_rows().parts)

    def saved_rows(self) -> Stream:
        raise NotImplementedError
