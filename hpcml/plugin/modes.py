"""The ways to keep the ranks' copies of a model together."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hpcml.parallel.checkout import Checkout
from hpcml.parallel.consensus import Admm, average
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import DenseStore
from hpcml.parallel.table import Table
from hpcml.parallel.world import World
from hpcml.plugin.models import ArrayModel
from hpcml.plugin.server import Server
from hpcml.plugin.settings import PluginSettings

_ROW = 128  # parameters


class Mode:
    """A rank that has run out of batches goes on merging, with no weight, until all have."""

    def __init__(self, model: ArrayModel, settings: PluginSettings, world: World) -> None:
        self.model, self.settings, self.world = model, settings, world
        self.updates, self.examples = 0, 0.0  # since the last merge
        self.unsent = np.zeros(0)  # what the filter has kept back
        self.prepare()

    def prepare(self) -> None:
        """Collective, with the same model on all ranks."""

    def before_update(self, gradients: Sequence[Any], examples: float) -> None:
        self.examples += examples

    def after_update(self) -> None:
        self.updates += 1
        if self.updates % self.settings.every == 0:
            self.merge_if_any()

    def end_epoch(self, must_agree: bool) -> None:
        """With `must_agree` it is collective, and leaves the same parameters on all ranks."""
        while self.merge_if_any():
            pass
        self.updates = 0

    def merge_if_any(self) -> bool:
        [total], own, self.examples = self.world.sum(np.array([self.examples])), self.examples, 0.0
        if total:
            self.merge(float(own / total))
        return bool(total)

    def merge(self, share: float) -> None:
        """Collective, given this rank's share of the examples since the last one."""
        raise NotImplementedError

    def averaged(self, changes: np.ndarray, share: float) -> np.ndarray:
        """Collective. The filter sends only the largest, and adds the rest to the next changes."""
        if self.settings.largest == 1:
            return average(changes, share, self.world)
        self.unsent = share * changes + (self.unsent if len(self.unsent) else 0)
        places = _largest(abs(self.unsent), self.settings.largest)
        sums = np.zeros_like(changes)
        for where, values in self.world.allgather(
            (places.astype(np.min_scalar_type(len(sums))), self.unsent[places])
        ):
            sums[where] += values
        self.unsent[places] = 0
        return sums

    def state(self) -> dict[str, np.ndarray]:
        """This rank's own."""
        return {"unsent": self.unsent}

    def load(self, state: dict[str, np.ndarray]) -> None:
        self.unsent = (
            state["unsent"] if len(state["unsent"]) == len(self.parameters) else self.unsent
        )

    def close(self) -> None:
        """Collective."""

    @property
    def parameters(self) -> np.ndarray:
        return self.model.flat(self.model.parameters)

    @parameters.setter
    def parameters(self, flat: np.ndarray) -> None:
        self.model.assign(self.model.parameters, flat)


class Allreduce(Mode):
    """Every update uses the gradient of all ranks' batches together."""

    def prepare(self) -> None:
        self._zeros = np.zeros_like(self.parameters)
        self._gradients: Sequence[Any] = ()

    def before_update(self, gradients: Sequence[Any], examples: float) -> None:
        self._gradients, self.examples = gradients, examples or 1e-9
        self.merge_if_any()

    def after_update(self) -> None:
        self._gradients, self.updates = (), self.updates + 1

    def merge(self, share: float) -> None:
        mean = self.averaged(self.model.flat(self._gradients) if share else self._zeros, share)
        if share:
            self.model.assign(self._gradients, mean)

    def end_epoch(self, must_agree: bool) -> None:
        """Ranks that stopped early, or whose learning rates have parted, copy the leader."""
        updates = self.updates
        super().end_epoch(must_agree)
        marks = self.world.allgather((updates, self.model.fingerprint()))
        if len(set(marks)) > 1:
            leader = max(range(len(marks)), key=lambda rank: marks[rank][0])
            state = self.world.broadcast(
                self.model.state() if self.world.rank == leader else None, leader
            )
            if marks[self.world.rank] != marks[leader]:
                self.model.load(state)


class Averaging(Mode):
    """Each rank trains alone for a while, and then all take the mean."""

    def prepare(self) -> None:
        self._common = self.parameters

    def merge(self, share: float) -> None:
        self._common += self.averaged(self.parameters - self._common, share)
        self.parameters = self._common


class Consensus(Mode):
    """ADMM. The user's updates, with a pull added to their gradients, solve the local problem."""

    def prepare(self) -> None:
        self._admm = Admm(self.parameters, self.settings.rho, 0, self.world)
        self._anchor = self._admm.anchor

    def before_update(self, gradients: Sequence[Any], examples: float) -> None:
        super().before_update(gradients, examples)
        pull = self._admm.rho * (self.parameters - self._anchor)
        self.model.assign(gradients, self.model.flat(gradients) + pull)

    def merge(self, share: float) -> None:
        admm, dual = self._admm, self._admm.dual.copy()
        admm.share = share
        admm.merge(self.parameters)
        admm.dual = admm.dual if share else dual
        self._anchor, self.parameters = admm.anchor, admm.consensus

    def state(self) -> dict[str, np.ndarray]:
        return {"dual": self._admm.dual}

    def load(self, state: dict[str, np.ndarray]) -> None:
        if len(state["dual"]) == len(self._admm.dual):  # or else other layers were frozen then
            self._admm.dual = state["dual"]
        self._anchor = self._admm.anchor


class Stale(Mode):
    """SSP and ASP. The model is in the table, and a rank adds its share of its own change."""

    def prepare(self) -> None:
        flat, self._server = self.parameters, Server(self.world, self.settings)
        self._size, self._everything = len(flat), np.arange(math.ceil(len(flat) / _ROW))
        shard = Shard(len(self._everything), self.world.rank, self.world.size)
        store = DenseStore(shard.size, _ROW, flat.dtype)
        store.values[:] = np.pad(flat, (0, -len(flat) % _ROW)).reshape(-1, _ROW)[shard.keys()]
        self._checkout = Checkout(
            self._server.call(lambda: Table(self._server.exchange, shard, store, False))
        )
        self._server.call(partial(self._checkout.take, self._everything))

    def merge_if_any(self) -> bool:
        self._exchange(self._send_and_tick)
        return False

    def end_epoch(self, must_agree: bool) -> None:
        if must_agree:
            self._exchange(self._settle)

    def _exchange(self, action: Any) -> None:
        flat = self._checkout.rows.reshape(-1)[: self._size]
        flat[:] = self.parameters
        self._server.call(action)
        self.parameters = flat

    def _send(self, places: np.ndarray) -> None:
        self._checkout.send(places, lambda deltas, _: np.divide(deltas, self.world.size, deltas))

    def _send_and_tick(self) -> None:
        """The filter picks whole rows. The others keep their changes."""
        places = self._everything
        if self.settings.largest < 1:
            places = _largest(self._checkout.changes(), self.settings.largest)
        self._send(places)
        if self.settings.mode == "ssp":
            self._server.clock.tick()
        self._checkout.refresh(self._everything)

    def _settle(self) -> None:
        self._send(self._everything)
        self._server.meet()
        self._checkout.take(self._everything)
        self._server.world.barrier()

    def close(self) -> None:
        self._server.close()
        self.world.spent["bytes_sent"] += self._server.world.spent["bytes_sent"]


def _largest(sizes: np.ndarray, share: float) -> np.ndarray:
    sent = math.ceil(share * len(sizes))
    return np.argpartition(sizes, -sent)[-sent:]


MODES: dict[str, type[Mode]] = {
    "allreduce": Allreduce,
    "average": Averaging,
    "admm": Consensus,
    "ssp": Stale,
    "asp": Stale,
}
