"""Counting words over all ranks, by map, combine and reduce, and choosing which to keep."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcml.data.batch import Batch
from hpcml.data.files import TextFile
from hpcml.data.settings import CorpusSettings
from hpcml.data.tokenizer import Tokenizer
from hpcml.errors import InputError
from hpcml.kernels.compile import kernel
from hpcml.kernels.strings import MISSING, Numbering, Strings
from hpcml.parallel.map_reduce import Keyed, reduce_by_key
from hpcml.parallel.world import World

_TOKENS, _DOCUMENTS, _LAST_DOCUMENT = range(3)
_TOKENS_PER_MIN_COUNT = 50_000  # the default minimum count rises by one for each, up to 5


class WordCounts(NamedTuple):
    words: Strings
    tokens: np.ndarray
    documents: np.ndarray  # that hold the word
    first_seen: np.ndarray  # ascends in the order of the words' first places in the input

    @classmethod
    def join(cls, parts: Sequence["WordCounts"]) -> "WordCounts":
        words, *columns = zip(*parts, strict=True)
        return cls(Strings.join(words), *map(np.concatenate, columns))

    def take(self, indices: np.ndarray) -> "WordCounts":
        return WordCounts(self.words.take(indices), *(column[indices] for column in self[1:]))


class Combiner:
    """Sums one rank's batches."""

    def __init__(self) -> None:
        self.documents = 0
        self._counts = np.zeros((0, 3), np.int64)

    def add(self, batch: Batch, n_words: int) -> None:
        self._make_room(n_words)
        _count(batch.lengths, batch.tokens, self.documents, self._counts)
        self.documents += len(batch.lengths) - batch.is_open

    def counts(self, words: Strings, rank: int) -> WordCounts:
        self._make_room(words.size())
        counts, first_seen = self._counts[: words.size()], (rank << 32) + np.arange(words.size())
        return WordCounts(words, counts[:, _TOKENS], counts[:, _DOCUMENTS], first_seen)

    def _make_room(self, n_words: int) -> None:
        if n_words > len(self._counts):
            grown = np.zeros((2 * n_words, 3), np.int64)
            grown[: len(self._counts)] = self._counts
            self._counts = grown


@kernel
def _count(lengths: np.ndarray, tokens: np.ndarray, document: int, counts: np.ndarray) -> None:
    start = 0
    for length in lengths:
        document += 1
        for token in tokens[start : start + length]:
            word = np.uint32(token)
            counts[word, _TOKENS] += 1
            counts[word, _DOCUMENTS] += counts[word, _LAST_DOCUMENT] != document
            counts[word, _LAST_DOCUMENT] = document
        start += length


def reduce_counts(local: WordCounts, world: World) -> WordCounts:
    """Collective. The totals of the words whose hash falls to this rank."""
    if world.size == 1:
        return local
    words, columns = reduce_by_key(
        Keyed(local.words, local[1:]), [np.add, np.add, np.minimum], world
    )
    return WordCounts(words, *columns)


class Vocabulary(NamedTuple):
    words: Strings
    counts: np.ndarray
    dropped: dict[str, int]  # tokens, by the reason


class Sieve:
    """Chooses the vocabulary. Making one reads the stop words."""

    def __init__(self, settings: CorpusSettings, given: Strings | None, are_counts: bool) -> None:
        self._settings, self._given = settings, given
        self._as_given = settings.pretokenized or are_counts
        if given is not None and (limits := settings.word_limits()):
            raise InputError(
                f"{limits[0]} cannot apply: --vocabulary or the matrix has settled the words."
            )
        self._tokenizer = Tokenizer(self._as_given)
        self._stop_words = Numbering()
        name = settings.stopwords or ("none" if self._as_given else "english")
        if name != "none":
            path = Path(__file__).with_name("english.txt") if name == "english" else Path(name)
            if not path.is_file():
                raise InputError(f"--stopwords must be english, none or a file, not {name!r}.")
            self._stop_words.add(
                self._tokenizer.split([TextFile(path, settings.encoding).read()])[1]
            )

    def choose(self, owned: WordCounts, documents: int, world: World) -> Vocabulary:
        """Collective. Without a given vocabulary, the most frequent word comes first."""
        tokens = sum(world.allgather(int(owned.tokens.sum())))
        kept, dropped = np.ones(len(owned.tokens), bool), Counter[str]()
        for reason, unwanted in self._reasons(owned, documents, tokens).items():
            dropped[reason] = int(owned.tokens[kept & unwanted].sum())
            kept &= ~unwanted
        found = WordCounts.join(world.allgather(owned.take(np.flatnonzero(kept))))
        dropped = sum(world.allgather(dropped), Counter())
        if self._given is not None:
            counts = np.zeros(self._given.size(), np.int64)
            counts[Numbering(self._given).find(found.words.spans())] = found.tokens
            return Vocabulary(self._given, counts, dict(dropped))
        order = np.lexsort((found.first_seen, -found.tokens))
        if len(order) > (limit := self._settings.max_words or len(order)):
            dropped["beyond --max-words"] = int(found.tokens[order[limit:]].sum())
        return Vocabulary(
            found.words.take(order[:limit]), found.tokens[order[:limit]], dict(dropped)
        )

    def most_kept(self, distinct: int, tokens: int) -> int:
        """A bound on the vocabulary of an input with so many distinct words and tokens."""
        if self._given is not None:
            return self._given.size()
        return min(
            distinct, tokens // self._min_count(tokens), self._settings.max_words or distinct
        )

    def _min_count(self, tokens: int) -> int:
        usual = 1 if self._as_given else min(1 + tokens // _TOKENS_PER_MIN_COUNT, 5)
        return self._settings.min_count or usual

    def _reasons(self, owned: WordCounts, documents: int, tokens: int) -> dict[str, np.ndarray]:
        settings, spans = self._settings, owned.words.spans()
        if self._given is not None:
            return {"outside the vocabulary": Numbering(self._given).find(spans) == MISSING}
        min_count = self._min_count(tokens)
        min_length = settings.min_length or (1 if self._as_given else 2)
        characters, letters = self._tokenizer.measure(owned.words)
        return {
            "stop words": self._stop_words.find(spans) != MISSING,
            "numbers": (letters == 0) & (not self._as_given),
            f"under --min-length {min_length}": characters < min_length,
            f"under --min-count {min_count}": owned.tokens < min_count,
            f"over --max-share {settings.max_share}": owned.documents
            > settings.max_share * documents,
        }


def read_words(settings: CorpusSettings) -> Strings:
    """The file of the vocabulary setting, spelled as the tokenizer spells."""
    path, normalize = Path(settings.vocabulary or ""), Tokenizer(settings.pretokenized).normalize
    lines = TextFile(path, settings.encoding).read().split("\n")
    words = dict.fromkeys(normalize(line.strip()) for line in lines)
    return Strings.of(filter(None, words))
