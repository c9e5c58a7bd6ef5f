"""The staleness bound, and how ranks that run apart agree on a step at which to meet."""

import heapq
import itertools
import math
from collections import Counter

import numpy as np

from hpcml.parallel.exchange import Arrays, Exchange, Respond

_KEEPER = 0


class Clock:
    """Rank 0 keeps the time: each rank reports its steps there, and gets leave to go on.

    A rank may start step n + 1 once all have finished step n - staleness, and their deltas up to
    then are in the tables. Without a staleness it always may. Making one is collective.
    Ranks that are told to meet must do so, in a collective call, before they go on.
    """

    def __init__(self, exchange: Exchange, staleness: int | None, step: int = 0) -> None:
        self.step, self._exchange = step, exchange
        self._staleness = math.inf if staleness is None else staleness
        # The rest is the keeper's.
        self._slowest = self._furthest = self._meeting = step
        self._finished: Counter[int] = Counter()
        self._retired = Counter[int]()  # ranks, by their last step
        self._gone = 0  # retired ranks whose last step the slowest has passed
        self._held: list[tuple[int, int, Respond]] = []  # a heap, by step and then by arrival
        self._arrivals = itertools.count()
        self._subject = exchange.serve(self._on_report)

    def tick(self, call_meeting: bool = False) -> bool:
        """End a step. If any rank calls a meeting, all get True at this step or a later one."""
        self.step += 1
        self._exchange.flush()
        answer = self._exchange.ask(_KEEPER, self._subject, [np.array([self.step, call_meeting])])
        [[meeting]] = self._exchange.collect([answer])
        return bool(meeting[0] == self.step)

    def retire(self) -> None:
        """Take no more steps, and hold back no rank that does."""
        self._exchange.flush()
        self._exchange.collect(
            [self._exchange.ask(_KEEPER, self._subject, [np.array([self.step])])]
        )

    def _on_report(self, report: Arrays, respond: Respond) -> None:
        if len(report[0]) == 1:
            self._retired[max(int(report[0][0]), self._slowest)] += 1
            respond(())
            self._release()
            return
        step, calls_meeting = report[0].tolist()
        if calls_meeting and self._meeting < step:
            self._meeting = max(self._furthest, step)  # the first that no rank has been let past
        self._finished[step] += 1
        heapq.heappush(self._held, (step, next(self._arrivals), respond))
        self._release()

    def _release(self) -> None:
        while finished := self._finished[self._slowest + 1]:
            self._gone += self._retired.pop(self._slowest, 0)
            if finished + self._gone < self._exchange.world.size:
                break
            self._slowest += 1
            del self._finished[self._slowest]
        while self._held and self._held[0][0] - self._slowest <= self._staleness:
            step, _, respond = heapq.heappop(self._held)
            self._furthest = max(self._furthest, step + 1)
            respond([np.array([self._meeting])])
