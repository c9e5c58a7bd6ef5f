"""From the user's input to a corpus file, in one reading of the input and in bounded memory."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcml.data import corpus
from hpcml.data.build_memory import MeasuredReading
from hpcml.data.corpus import Corpus
from hpcml.data.corpus_writer import Sizes, write_corpus
from hpcml.data.inputs import Input
from hpcml.data.output import check_apart, replacing, shared_folder
from hpcml.data.vocabulary import Combiner, Sieve, Vocabulary, WordCounts, reduce_counts
from hpcml.errors import InputError
from hpcml.kernels import ragged
from hpcml.kernels.compile import kernel
from hpcml.kernels.strings import MISSING, Numbering, Strings
from hpcml.parallel.budget import Budget, release_freed_memory
from hpcml.parallel.world import World

_SPOOL_MEMORY = 2**24


class _Part:
    """One rank's documents, spooled with its own word numbers until the vocabulary is known."""

    def __init__(self, given: Input, spool: IO[bytes]) -> None:
        self._given, self._spool = given, spool
        self._batches: list[tuple[int, bool, bool]] = []  # the source, has ids, and is open
        self.documents: Counter[int] = Counter()  # by source
        self._numbered: Counter[int] = Counter()  # those of them that came without an id
        self._id_bytes = 0  # of the others
        self._combiner = Combiner()

    def read(self, reading: MeasuredReading, world: World) -> None:
        for index, batch in reading.batches(world):
            self._combiner.add(batch, reading.lexicon.words.size)
            ended = len(batch.lengths) - batch.is_open
            self.documents[index] += ended
            self._batches.append((index, batch.ids is not None, batch.is_open))
            ids = Strings.of((batch.ids or ())[:ended])
            self._numbered[index] += ended * (batch.ids is None)
            self._id_bytes += len(ids.data)
            for array in (batch.lengths, batch.tokens, *ids):
                np.save(self._spool, array, allow_pickle=False)

    def counts(self, words: Strings, rank: int) -> WordCounts:
        return self._combiner.counts(words, rank)

    def id_bytes(self, before: Counter[int]) -> int:
        """Of all the ids that `batches` gives."""
        size = self._id_bytes
        for index, count in self._numbered.items():
            last, prefix = before[index] + count, Strings.of([self._prefix(index)])
            # A number has a digit for each power of ten that it reaches.
            digits = sum(min(max(last - 10**power + 1, 0), count) for power in range(19))
            size += count * len(prefix.data) + digits
        return size

    def _prefix(self, source: int) -> str:
        return f"{self._given.sources[source].name}:" if len(self._given.sources) > 1 else ""

    def batches(self, word_ids: np.ndarray, before: Counter[int]) -> Iterator[Any]:
        """For `write_corpus`. Earlier ranks have read `before` documents of each source."""
        self._spool.seek(0)
        for index, has_ids, is_open in self._batches:
            lengths, tokens, *ids = (np.load(self._spool) for _ in range(4))
            ended = len(lengths) - is_open
            if not has_ids:
                prefix = self._prefix(index)
                rows = range(before[index] + 1, before[index] + ended + 1)
                ids = list(Strings.of(f"{prefix}{row}" for row in rows))
            before[index] += ended
            starts = ragged.starts_of(lengths)
            _translate(starts, tokens, word_ids)
            yield Strings(*ids), starts[: ended + 1], tokens[: starts[-1]]


@kernel
def _translate(starts: np.ndarray, tokens: np.ndarray, word_ids: np.ndarray) -> None:
    """Renumber in place, closing the gaps that dropped words leave."""
    start = kept = 0
    for document in range(len(starts) - 1):
        for token in tokens[start : starts[document + 1]]:
            tokens[np.uint64(kept)] = word = word_ids[np.uint32(token)]
            kept += word != MISSING
        start, starts[document + 1] = starts[document + 1], kept


def build_corpus(
    given: Input, path: Path, world: World, memory: Any = None, allow_empty: bool = False
) -> None:
    """Collective. The file is the same for any number of ranks, and appears whole or not at all."""
    _build(given, path, world, memory, allow_empty)
    release_freed_memory()


def _build(given: Input, path: Path, world: World, memory: Any, allow_empty: bool) -> None:
    world.on_root(lambda: check_apart(path, given.paths))
    reading = MeasuredReading(given, Budget(memory, world))
    with (
        replacing(path, world) as draft,
        tempfile.SpooledTemporaryFile(_SPOOL_MEMORY, dir=str(draft.parent)) as spool,
    ):
        part = _Part(given, spool)
        with world.together():
            sieve = Sieve(given.settings, given.words, given.are_counts)
            part.read(reading, world)
        world.on_root(given.check_unchanged)
        reading.require(sieve, world)
        local = part.counts(reading.lexicon.words.strings(), world.rank)
        documents = world.allgather(part.documents)
        n_documents = sum(each.total() for each in documents)
        vocabulary = sieve.choose(reduce_counts(local, world), n_documents, world)
        longest = max(world.allgather(reading.longest))
        with world.together():
            _check_limits(vocabulary, longest)
            if not (allow_empty or vocabulary.counts.any()):
                mend = " Loosen those settings." if vocabulary.dropped else ""
                raise InputError(
                    f"The input has no words to learn from.{_dropped(vocabulary.dropped)}{mend}"
                )
        about: dict[str, Any] = {"settings": given.settings.fixed(), "dropped": vocabulary.dropped}
        about["words_were_given"] = given.words is not None
        word_ids = Numbering(vocabulary.words).find(local.words.spans())
        before = sum(documents[: world.rank], Counter[int]())
        tokens = int(local.tokens[word_ids != MISSING].sum())
        sizes = Sizes(part.documents.total(), tokens, part.id_bytes(before))
        write_corpus(draft, *vocabulary[:2], about, sizes, part.batches(word_ids, before), world)


def _check_limits(vocabulary: Vocabulary, longest: int) -> None:
    if longest > corpus.MAX_DOCUMENT_TOKENS:
        raise InputError(f"A document has {longest:,} tokens, and the limit is 2^30. Divide it.")
    if vocabulary.counts.max(initial=0) > corpus.MAX_WORD_TOKENS:
        [word] = vocabulary.words.take(np.array([vocabulary.counts.argmax()])).tolist()
        raise InputError(f"{word!r} occurs more than 2^31 times. Make it a stop word.")


def summary(built: Corpus) -> str:
    """What a corpus holds, and what its build dropped."""
    text = f"{built.n_documents:,} documents, {built.n_tokens:,} tokens, {built.n_words:,} words."
    return text + _dropped(built.about["dropped"])


def _dropped(tokens_by_reason: dict[str, int]) -> str:
    counts = [f"{tokens:,} {reason}" for reason, tokens in tokens_by_reason.items()]
    return f" Tokens dropped: {'; '.join(counts)}." if counts else ""


@contextmanager
def as_corpus(
    given: Input, world: World, near: Path | None = None, memory: Any = None
) -> Iterator[Corpus]:
    """Collective. The input as an open corpus: its own file, or one that is built for the while."""
    if near:
        world.on_root(lambda: check_apart(near, given.paths))
    with shared_folder(world, near) as folder:
        if given.corpus is None:
            build_corpus(given, folder / "corpus.h5", world, memory, allow_empty=True)
        with world.together():
            opened = Corpus(given.corpus or folder / "corpus.h5")
        with closing(opened):
            yield opened
