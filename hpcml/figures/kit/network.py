"""A simulated network, driven by the real schedule and the real ownership.

Every machine has one link of rate 1 each way, to a switch that is never full. Messages share a link
fairly, as TCP's would. There is no latency, and no packet is lost.
"""

import math
from functools import cache

import numpy as np

from hpcml.parallel.ownership import owners_of
from hpcml.parallel.schedule import RandomWalk

GIGABIT = 1e9 / 8 * 1448 / 1514  # bytes a second, less the packets' headers
_NOBODY = -1
_KEYS = 10**6
_STEPS_A_MESSAGE, _FEWEST_STEPS = 12, 60
_MOMENTS = 20_000  # machines times draws


def fair_rates(senders: np.ndarray, receivers: np.ndarray, machines: int) -> np.ndarray:
    """Max-min fair: no message could go faster without slowing one that is no faster."""
    ends, room = np.stack([senders, machines + receivers]), np.ones(2 * machines)
    rates, rising = np.zeros(len(senders)), np.arange(len(senders))
    while len(rising):
        links = ends[:, rising]
        shares = room / np.maximum(np.bincount(links.ravel(), minlength=len(room)), 1)
        offers, least = shares[links].min(axis=0), shares.copy()
        np.minimum.at(least, links.ravel(), np.tile(offers, 2))
        is_held = (least >= shares - 1e-12)[links].any(axis=0)  # by a link that holds all its own
        rates[rising[is_held]] = offers[is_held]
        room -= np.bincount(links[:, is_held].ravel(), np.tile(offers[is_held], 2), len(room))
        rising = rising[~is_held]
    return rates


def published_bounds(peers: int) -> tuple[float, float]:
    """Yahoo LDA's, for very many machines."""
    unused = sum((1 - i / peers) * peers**i / math.factorial(i) for i in range(peers + 1))
    return 1 - math.exp(-peers) * unused, 1 - math.exp(-peers)


class _Machine:
    def __init__(self, rank: int, machines: int) -> None:
        self._schedule = RandomWalk(rank, machines)
        self.wanted = set(range(machines)) - {rank}

    def next_peer(self) -> int:
        if not self.wanted:
            return _NOBODY
        self.wanted.remove(peer := self._schedule.next_peer(self.wanted))
        return peer


def efficiency_at_a_moment(machines: int, peers: int) -> float:
    """The share of the links in use when all machines have just chosen their peers."""
    everyone, used = [_Machine(rank, machines) for rank in range(machines)], []
    for _ in range(_MOMENTS // machines):
        chosen = [[machine.next_peer() for _ in range(peers)] for machine in everyone]
        senders = np.repeat(np.arange(machines), peers)
        used.append(fair_rates(senders, np.ravel(chosen), machines).sum() / machines)
        for machine, own in zip(everyone, chosen, strict=True):
            machine.wanted.update(own)
    return float(np.mean(used))


def owned_shares(machines: int) -> np.ndarray:
    return np.bincount(owners_of(np.arange(_KEYS), machines), minlength=machines) / _KEYS


@cache
def efficiency_of_exchange(machines: int, peers: int) -> float:
    """Likewise, until every machine has sent every owner its share of the keys."""
    peers, sizes = min(peers, machines - 1), owned_shares(machines)
    everyone = [_Machine(rank, machines) for rank in range(machines)]
    receivers = np.array([[machine.next_peer() for _ in range(peers)] for machine in everyone])
    left, seconds = sizes[receivers], 0.0
    step = min(peers / machines / _STEPS_A_MESSAGE, 1 / _FEWEST_STEPS)
    while (is_busy := receivers != _NOBODY).any():
        rates = fair_rates(np.nonzero(is_busy)[0], receivers[is_busy], machines)
        span = float(np.clip((left[is_busy] / rates).max(), 0, step))
        left[is_busy] -= rates * span
        seconds += span
        for sender, slot in np.argwhere(is_busy & (left < 1e-12)).tolist():
            receivers[sender, slot] = peer = everyone[sender].next_peer()
            left[sender, slot] += sizes[peer]  # less what the rest of the step has sent
    return (1 - 1 / machines) / seconds
