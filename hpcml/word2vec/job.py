"""What a training job settles before it starts, and the windows and rates of each step."""

import math
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.corpus import Corpus, CorpusShape
from hpcml.kernels.random import key_of
from hpcml.parallel import resources
from hpcml.parallel.world import World
from hpcml.runs.training import Training
from hpcml.word2vec.copies import BYTES_A_THREAD
from hpcml.word2vec.model import stride_of
from hpcml.word2vec.settings import Word2VecSettings
from hpcml.word2vec.windows import Noise, Windows, chances_to_keep

_WORD_BYTES, _TOKEN_BYTES = 80, 48
_ROUND_TOKENS = range(2**12, 2**22)  # of a rank
_COPIES = 5  # of a row that is checked out: two of its own, and three on their way
_BIN_BYTES, _COUNTING_BYTES = 24, 2**24  # of a histogram, with as much again to count it
_LAST_RATE = 0.004  # of the first


class _Footprint(NamedTuple):
    """What training takes of a rank's memory."""

    settings: Word2VecSettings
    n_words: int
    n_tokens: int
    ranks: int
    threads: int

    def need(self, tokens: int) -> int:
        """With rounds of so many tokens. A histogram gets at least as much as a round."""
        if self.settings.pairs != "histogram":
            return self.fixed() + self.of_round(tokens)
        cells = self.n_words * min(self.settings.contexts or 1, self.n_words)
        bins = _BIN_BYTES * min(cells, 2 * self.settings.window * self.n_tokens) // self.ranks
        return (
            self.fixed() + self.of_round(tokens) + max(self.of_round(tokens), bins, _COUNTING_BYTES)
        )

    def fixed(self) -> int:
        settings, n_rows = self.settings, (1 + self.settings.senses) * self.n_words
        share = 4 * stride_of(settings.dim, settings.senses) / self.ranks
        if settings.partition == "columns":
            columns = math.ceil(settings.dim / self.ranks / self.threads)
            share = 4 * self.threads * stride_of(columns, 1)
        copies = BYTES_A_THREAD * self.threads * (self.threads > 1)
        return int(resources.FIXED_BYTES + _WORD_BYTES * self.n_words + share * n_rows + copies)

    def of_round(self, tokens: int) -> int:
        settings, rows_a_word = self.settings, 1 + self.settings.senses
        pairs = tokens * (settings.window + 2 if settings.pairs == "histogram" else 1)
        noise = settings.senses * min(settings.negative * tokens, 2**20)
        touched = min(rows_a_word * self.n_words, rows_a_word * pairs + noise)
        is_shared = settings.partition == "rows" and self.ranks > 1
        checked_out = _COPIES * 4 * stride_of(settings.dim, settings.senses) * touched * is_shared
        return _TOKEN_BYTES * tokens + 4 * pairs + checked_out


def least_budget(settings: Word2VecSettings, world: World, shape: CorpusShape) -> int:
    """Collective. For a corpus that is not built yet."""
    threads = min(settings.threads or 1024, resources.cores_per_rank(world))
    return _Footprint(settings, shape.words, shape.tokens, world.size, threads).need(
        _ROUND_TOKENS.start
    )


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
        memory = _Footprint(
            self.settings, self.corpus.n_words, self.corpus.n_tokens, self.world.size, self.threads
        )
        for tokens in (_ROUND_TOKENS.stop >> halvings for halvings in range(11)):
            if memory.need(tokens) <= budget:
                return budget - memory.fixed() - memory.of_round(tokens), tokens
        fix = "use more hosts or a smaller --dim"
        raise resources.TooLittleMemory(budget, "this model", memory.need(tokens), fix)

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
