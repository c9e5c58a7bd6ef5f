"""What each step cost and achieved. It is saved with every snapshot."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hpcml.parallel.world import World

PHASES = ("compute", "wait", "io", "bytes_sent")


class Metrics:
    """Each rank times itself; the root learns of it at meetings.

    `steps` has a row for each step: the slowest rank's training seconds so far, the ranks' mean
    seconds in each phase, the bytes that all sent, and the quality if it was measured.
    `ranks` has each rank's totals in the latest job.
    """

    def __init__(self, world: World, saved: dict[str, Any]) -> None:
        self._world = world
        self.steps: list[dict[str, float]] = saved.get("steps", [])
        self.ranks = np.zeros((world.size, len(PHASES)))
        self._seconds = np.full(world.size, self.steps[-1]["seconds"] if self.steps else 0.0)
        self._unsent: dict[int, np.ndarray] = {}

    @contextmanager
    def charged_to(self, step: int) -> Iterator[None]:
        """Time outside such blocks, as for evaluation, is left out."""
        before, start = self._world.spent.copy(), time.perf_counter()
        yield
        wait, io, sent = (self._world.spent[phase] - before[phase] for phase in PHASES[1:])
        costs = np.array([time.perf_counter() - start - wait - io, wait, io, sent])
        self._unsent[step] = self._unsent.get(step, 0) + costs

    def collect(self, quality: dict[str, float]) -> None:
        """Collective. `quality` belongs to the latest step."""
        unsent, self._unsent = self._unsent, {}
        gathered = self._world.gather(unsent)
        for step in unsent if self._world.is_root else ():
            costs = np.array([each[step] for each in gathered])
            self.ranks += costs
            self._seconds += costs[:, :-1].sum(axis=1)
            if not self.steps or self.steps[-1]["step"] != step:
                self.steps.append({"step": step, "seconds": 0.0} | dict.fromkeys(PHASES, 0))
            row = self.steps[-1]
            row["seconds"] = round(float(self._seconds.max()), 6)
            for phase, seconds in zip(PHASES[:-1], costs.mean(axis=0).tolist(), strict=False):
                row[phase] = round(row[phase] + seconds, 6)
            row["bytes_sent"] += int(costs[:, -1].sum())
        if self.steps:
            self.steps[-1].update(quality)

    def saved(self) -> dict[str, Any]:
        ranks = [dict(zip(PHASES, costs, strict=True)) for costs in self.ranks.round(6).tolist()]
        return {"steps": self.steps, "ranks": ranks}
