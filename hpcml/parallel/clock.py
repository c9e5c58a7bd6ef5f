"""The staleness bound, and how ranks that run apart agree on a step at which to meet."""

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
        self._retired: list[int] = []  # each such rank's last step
        self._held: list[tuple[int, Respond]] = []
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
            self._retired.append(int(report[0][0]))
            respond(())
            self._release()
            return
        step, calls_meeting = report[0].tolist()
        if calls_meeting and self._meeting < step:
            self._meeting = max(self._furthest, step)  # the first that no rank has been let past
        self._finished[step] += 1
        self._held.append((step, respond))
        self._release()

    def _release(self) -> None:
        while finished := self._finished[self._slowest + 1]:
            if (
                finished + sum(last <= self._slowest for last in self._retired)
                < self._exchange.world.size
            ):
                break
            self._slowest += 1
            del self._finished[self._slowest]
        held, self._held = self._held, []
        for step, respond in held:
            if step - self._slowest > self._staleness:
                self._held.append((step, respond))
            else:
                self._furthest = max(self._furthest, step + 1)
                respond([np.array([self._meeting])])
