"""Learning alpha and beta while the ranks sample, with no meeting.

This is EM on the Chinese restaurant form of the model. A prior's statistic is the expected number
of draws that came from it. That is a sum over documents, or over words, so each rank keeps its
own part of it up to date in a table, and solves for the priors from the latest sums.
"""

import math
from collections.abc import Callable

import numpy as np

from hpcml.lda import polya
from hpcml.lda.polya import UNIT, Histogram
from hpcml.lda.settings import LdaSettings
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.table import SharedSums

FIRST_ALPHA_SUM, FIRST_BETA = 10.0, 0.01
_EVERY, _BURN_IN = 2, 10  # sweeps
_TOPIC_FLOOR = 0.1  # draws granted to each topic, so that an empty one can come back


class Priors:
    """Making one is collective."""

    def __init__(
        self, settings: LdaSettings, n_words: int, lengths: Histogram, exchange: Exchange
    ) -> None:
        self._settings, self._n_words, self._lengths = settings, n_words, lengths
        self.alpha = np.full(
            settings.topics, settings.alpha or min(FIRST_ALPHA_SUM / settings.topics, 0.5)
        )
        self.beta = settings.beta or FIRST_BETA
        self._draws = SharedSums(exchange, settings.topics + 1, settings.lockstep)
        self._own_draws = np.zeros(settings.topics + 1, np.int64)  # by topic, and then beta's

    def adopt(self, alpha: np.ndarray, beta: float) -> None:
        """Start from another model's priors, where the settings fix none."""
        self.alpha = alpha if self._settings.alpha is None else self.alpha
        self.beta = self._settings.beta or beta

    def are_due(self, sweep: int) -> bool:
        return sweep % _EVERY == 0 and None in (self._settings.alpha, self._settings.beta)

    def draws_in(self, entries: np.ndarray) -> np.ndarray:
        """Alpha's statistic over one block's documents. Any thread may call it."""
        draws = np.zeros_like(self._own_draws)
        if self._settings.alpha is None:
            polya.add_tables_by_topic(entries, self.alpha, draws)
        return draws

    def observe(self, draws: np.ndarray | int) -> None:
        self._own_draws += draws

    def share(self, owned_cells: Callable[[], Histogram]) -> None:
        """Once all of this rank's documents have been observed. Collective under `bsp`."""
        if self._settings.beta is None:
            self._own_draws[-1] = UNIT * polya.tables(self.beta, owned_cells())
        self._draws.contribute(self._own_draws)
        self._own_draws[:] = 0

    def learn(self, sweep: int, totals: SharedSums) -> None:
        if sweep < _BURN_IN:  # the documents have yet to spread over the topics
            return
        pending_totals, draws = totals.fetch(), self._draws.get() / UNIT
        if self._settings.alpha is None:
            shares = draws[:-1] + _TOPIC_FLOOR
            mass = concentration(draws[:-1].sum(), self._lengths, FIRST_ALPHA_SUM)
            self.alpha = mass * shares / shares.sum()
        if self._settings.beta is None:
            sizes, usual = Histogram.of(pending_totals()), FIRST_BETA * self._n_words
            self.beta = concentration(draws[-1], sizes, usual) / self._n_words


def concentration(draws: float, sizes: Histogram, usual: float) -> float:
    """The prior's mass at which groups of these sizes would take `draws` from it.

    An exponential hyperprior with the mean `usual` keeps it finite where the data say nothing.
    """
    low, high = 1e-6 * usual, 1e6 * usual
    while high > 1.0001 * low:
        middle = math.sqrt(low * high)
        if polya.tables(middle, sizes) + middle / usual < draws + 1:
            low = middle
        else:
            high = middle
    return low
