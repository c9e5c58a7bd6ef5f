"""The time of a step on more machines than there are.

Its traffic is real, from a run with as many ranks crowded on the cores. Its computing is one rank's
divided by the machines, and a price for each byte sent: what two ranks took beyond half of one.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpcml.figures.kit.lab import History
from hpcml.figures.kit.network import GIGABIT, efficiency_of_exchange
from hpcml.runs.settings import SyncSettings


class Cost(NamedTuple):
    """Of one rank, for some work that all share."""

    compute: float
    wait: float
    sent: float

    @classmethod
    def of_step(cls, history: History, ranks: int) -> "Cost":
        return cls(
            history.later("compute"), history.later("wait"), history.later("bytes_sent") / ranks
        )

    @property
    def seconds(self) -> float:
        return self.compute + self.wait


class Traffic(NamedTuple):
    """How a learner uses the network."""

    is_scheduled: bool  # through the table, and not by Allreduce
    overlaps: bool  # with the computing
    narrowing: float = 1.0  # of the bytes, between hosts

    def seconds(self, sent: float, machines: int, link: float = GIGABIT) -> float:
        is_shared = self.is_scheduled and machines > 1
        efficiency = efficiency_of_exchange(machines, SyncSettings.peers) if is_shared else 1
        return sent * self.narrowing / (link * efficiency)


ALLREDUCE, FTRL, LDA_LINKS = Traffic(False, False), Traffic(True, False, 0.75), Traffic(True, True)


def lda_traffic(topics: int) -> Traffic:
    """Of a cell's 8 bytes, packing leaves 1.45 at 1,000 topics and 2.25 at a million."""
    return LDA_LINKS._replace(
        narrowing=float(np.interp(np.log10(topics), [3, 6], [1.45, 2.25])) / 8
    )


def simulated(
    costs: Mapping[int, Cost], machines: int, traffic: Traffic, link: float = GIGABIT
) -> Cost:
    """With a core on each. `costs` are those of real runs on 1, 2 and `machines` ranks."""
    price = max(costs[2].compute - costs[1].compute / 2, 0) / costs[2].sent
    sent = costs[machines].sent
    compute = costs[1].compute / machines + price * sent
    network = traffic.seconds(sent, machines, link)
    return Cost(compute, max(network - compute, 0) if traffic.overlaps else network, sent)
