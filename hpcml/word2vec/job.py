"""What a training job settles before it starts, and the windows and rates of each step."""

import math
from typing import Any

import numpy as np

from hpcml.data.corpus import Corpus
from hpcml.kernels.random import key_of
from hpcml.parallel import resources
from hpcml.parallel.world import World
from hpcml.runs.folder import Training
from hpcml.word2vec.copies import BYTES_A_THREAD
from hpcml.word2vec.model import stride_of
from hpcml.word2vec.settings import Word2VecSettings
from hpcml.word2vec.windows import Noise, Windows, chances_to_keep

_WORD_BYTES, _TOKEN_BYTES = 80, 48
_ROUND_TOKENS = range(2**12, 2**22)  # of a rank
_COPIES = 5  # of a row that is checked out: two of its own, and three on their way
_LAST_RATE = 0.004  # of the first


class Job:
    """A step is a stretch of the text, which is the same on any ranks. Making one is collective."""

    def __init__(
        self, corpus: Corpus, training: Training, settings: Word2VecSettings, world: World
    ) -> None:
        self.corpus, self.training, self.settings, self.world = corpus, training, settings, world
        self.threads = resources.usable_threads(settings.threads, world)
        self.word_counts = counts = corpus.word_counts()
        self.kept, self.noise = chances_to_keep(counts, settings.subsample), Noise(counts)
        self.kept_share = float(counts @ self.kept) / corpus.n_tokens
        self.n_rows = (1 + settings.senses) * corpus.n_words
        budget = resources.memory_budget(settings.memory, world)
        with world.together():
            self.free_memory, self.round_tokens = self._fit(budget)
        readers = world.size if settings.partition == "rows" else 1
        fewest = math.ceil(corpus.n_tokens / (readers * _ROUND_TOKENS.stop))
        self.steps_per_epoch = training.chosen.setdefault("steps_per_epoch", fewest)
        self.steps = self.steps_per_epoch * settings.epochs

    def _fit(self, budget: int) -> tuple[int, int]:
        """The memory that is left for a histogram, and the tokens that a rank takes at a time."""
        settings, ranks = self.settings, self.world.size
        row_bytes = 4 * stride_of(settings.dim, settings.senses)
        by_rows = settings.partition == "rows"
        share = (
            row_bytes / ranks
            if by_rows
            else 4 * self.threads * stride_of(math.ceil(settings.dim / ranks / self.threads), 1)
        )
        fixed = int(resources.FIXED_BYTES + _WORD_BYTES * self.corpus.n_words + share * self.n_rows)
        fixed += BYTES_A_THREAD * self.threads * (self.threads > 1)
        parts = 2 if settings.pairs == "histogram" else 1  # it gets half
        for tokens in (_ROUND_TOKENS.stop >> halvings for halvings in range(11)):
            pairs = tokens * (settings.window + 2 if settings.pairs == "histogram" else 1)
            touched = min(
                self.n_rows,
                (1 + settings.senses) * pairs
                + settings.senses * min(settings.negative * tokens, 2**20),
            )
            needed = (
                _TOKEN_BYTES * tokens
                + 4 * pairs
                + _COPIES * row_bytes * touched * (by_rows and ranks > 1)
            )
            if fixed + parts * needed <= budget:
                return budget - fixed - needed, tokens
        mend = "use more hosts or a smaller --dim"
        raise resources.too_little(budget, "this model", fixed + parts * needed, mend)

    def tokens_of(self, step: int) -> range:
        tokens, part = self.corpus.n_tokens, (step - 1) % self.steps_per_epoch
        return range(
            tokens * part // self.steps_per_epoch, tokens * (part + 1) // self.steps_per_epoch
        )

    def rate_at(self, steps_done: float) -> float:
        return self.settings.learning_rate * (1 - (1 - _LAST_RATE) * steps_done / self.steps)

    def key(self, step: int, *more: int) -> Any:
        return key_of(self.settings.seed, 2, step, *more)

    def windows_of(
        self, text: tuple[np.ndarray, np.ndarray], first_token: int, step: int
    ) -> Windows:
        return Windows.of_text(
            *text, first_token, self.kept, (1, self.settings.window), self.key(step)
        )
