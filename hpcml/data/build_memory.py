"""What building a corpus takes of a rank's memory: its distinct words, and what a reader holds."""

from collections.abc import Iterator

from hpcml.data.batch import BATCH_SIZE, WORD_COPIES, Batch, Lexicon, Source, TooLargeToRead
from hpcml.data.corpus import CorpusShape
from hpcml.data.distinct import DistinctCounter
from hpcml.data.inputs import Input
from hpcml.data.readers.text import FileSource, Lines
from hpcml.data.vocabulary import Sieve
from hpcml.kernels.strings import Numbering
from hpcml.parallel.budget import Budget
from hpcml.parallel.resources import FIXED_BYTES
from hpcml.parallel.world import World

_FIXED_BYTES = 270 * 2**20  # less than a learner's, since little is compiled
_WORD_BYTES = 180  # for each distinct word, beside its text
_KEPT_WORD_BYTES = 100  # for each word of the vocabulary, which all ranks get
_USUAL_BYTES = 2**24  # that a reader holds, which is among the fixed bytes


class MeasuredReading:
    """Reads a rank's share of the input, and sees whether the memory holds it.

    Once it does not, the words are no longer kept and the rest is only measured, so that `require`
    can name the need of the whole job.
    """

    def __init__(self, given: Input, budget: Budget) -> None:
        self._given, self._budget = given, budget
        # The job that follows refuses less than FIXED_BYTES itself, and with an exact figure.
        self._limit = max(budget.bytes, FIXED_BYTES if given.need_after else 0)
        self.lexicon = Lexicon(
            given.settings.pretokenized, given.settings.separator, self._can_hold
        )
        is_heavy = any(getattr(source, "needs_libraries", False) for source in given.sources)
        self._fixed = FIXED_BYTES if is_heavy else _FIXED_BYTES
        self.documents = self.tokens = self.longest = 0
        self._open_tokens = 0  # of a document that the next batch goes on with
        self._held = 0  # the most that a reader has asked for
        self._distinct = DistinctCounter()
        self._words_seen = self._text_seen = 0  # of those that have only been counted
        self._fits = True

    def batches(self, world: World) -> Iterator[tuple[int, Batch]]:
        """Local. Each with its source's index, as long as all fits."""
        for index, begin, end in self._given.parts(world):
            for batch in self._batches_of(self._given.sources[index], begin, end):
                self._measure(batch)
                if self._fits:
                    yield index, batch
                else:
                    self._count_words()
                    self.lexicon.words = Numbering()  # a reader's old numbers are never looked at

    def require(self, sieve: Sieve, world: World) -> None:
        """Collective. After the last batch."""
        own = self.lexicon.words.size
        everyones = world.allgather((self._fits, own, self.documents, self.tokens, self.longest))
        fit, sizes, documents, tokens, longest = zip(*everyones, strict=True)

        def need(own: int, words: int) -> float:
            kept = sieve.most_kept(words, sum(tokens))
            return self._need(own) + _KEPT_WORD_BYTES * kept * (world.size > 1)

        if all(fit) and max(world.allgather(need(own, sum(sizes)))) <= self._limit:
            return
        self._count_words()
        words = self._distinct.count_on_all(world)
        greatest = max(world.allgather(need(self._distinct.count(), words)))
        if all(fit) and greatest <= self._limit:
            return
        kept = max(sieve.most_kept(words, sum(tokens)), 1)
        shape = CorpusShape(sum(documents), sum(tokens), kept, max(longest))
        after = self._given.need_after(shape) if self._given.need_after else 0
        what = f"{words:,} distinct words, and documents of up to {shape.longest:,} tokens"
        self._budget.require(max(greatest, after, self._limit + 1), what)

    def _need(self, words: int) -> float:
        kept = self.lexicon.words.strings()
        length = (self._text_seen + len(kept.data)) / max(self._words_seen + kept.size(), 1)
        return self._fixed + self._held + words * (_WORD_BYTES + WORD_COPIES * length)

    def _can_hold(self, size: int) -> bool:
        self._held = max(self._held, size - _USUAL_BYTES)
        self._fits = self._fits and self._need(self.lexicon.words.size) <= self._limit
        return self._fits or size <= _USUAL_BYTES

    def _batches_of(self, source: Source, begin: int, end: int) -> Iterator[Batch]:
        """A file that its own reader cannot hold is measured as plain text."""
        if not isinstance(source, FileSource):
            yield from source.batches(begin, end, self.lexicon)
            return

        def check_line(size: int) -> None:
            if not self._can_hold(source.line_copies * size):
                raise TooLargeToRead

        source.file.check_line = check_line
        try:
            yield from source.batches(begin, end, self.lexicon)
        except TooLargeToRead:
            self._can_hold(source.line_copies * source.file.longest_line(0, source.size))
            yield from Lines(source.file, source.settings).batches(0, source.size, self.lexicon)

    def _measure(self, batch: Batch) -> None:
        if len(lengths := batch.lengths.copy()):
            self.documents += len(lengths) - batch.is_open
            self.tokens += int(lengths.sum())
            lengths[0] += self._open_tokens
            self.longest = max(self.longest, int(lengths.max()))
            self._open_tokens = int(lengths[-1]) * batch.is_open
        self._can_hold(0)

    def _count_words(self) -> None:
        words = self.lexicon.words.strings()
        for first in range(0, words.size(), BATCH_SIZE):
            self._distinct.add(words.part(first, first + BATCH_SIZE).spans().hashes())
        self._words_seen += words.size()
        self._text_seen += len(words.data)
