"""The sweep: the model comes to a rank's blocks of documents, a slice of the vocabulary at a time.

It moves rows and deltas, and knows nothing of how a topic is drawn or of the priors. Among several
ranks, rows are fetched in a sweep's first round of blocks and deltas are sent in its last.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hpcml.data.shelf import Shelf
from hpcml.kernels import ragged
from hpcml.kernels.random import key_of
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows
from hpcml.kernels.tally import Tally
from hpcml.lda.tokens import Tokens, count_rows
from hpcml.lda.training.counts import Counts
from hpcml.lda.training.documents import Block
from hpcml.lda.training.job import Job
from hpcml.lda.training.plan import slices_of
from hpcml.lda.training.replica import RowStorage, SliceCopy
from hpcml.lda.training.row_sums import Addends
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.stores import THREADED_CELLS

_MOST_EXTRA_PASSES = 7  # in a sweep. More gain little, since the copy lacks the others' changes
_LONG_WAIT = 0.3  # of the last sweep, from which a rank fills its waits with extra passes
_TOTALS_SHARE = 16  # the totals are exchanged after at least so many tokens for each topic
_MOST_TOTALS = 8  # exchanges of them in a sweep


class Visit(NamedTuple):
    """One block's tokens of one slice, with all that the sweep gives a sampler. See `Task`."""

    tokens: Tokens
    rows: SparseRows
    row_of: np.ndarray
    totals: np.ndarray
    key: np.uint64
    deltas: SparseRows


Sample = Callable[[Visit, Any], None]  # given a visit, and the block's documents


class _Slice(NamedTuple):
    words: range
    size: int  # the words of it that this rank has
    ranges: list[tuple[int, int]]  # of their rows, one for each thread
    copy: SliceCopy
    has_totals: bool  # whether the totals are exchanged with it


class Sweep:
    """Its calls are collective under `bsp`, and otherwise local unless they say so."""

    def __init__(
        self, job: Job, shelf: Shelf[Block], counts: Counts, storage: RowStorage, exchange: Exchange
    ) -> None:
        self._job, self._shelf, self._counts, self._storage = job, shelf, counts, storage
        self._exchange, self._world = exchange, exchange.world
        world, settings = exchange.world, job.settings
        self._rounds = -(-len(job.parts) // job.threads)
        self._runs_apart = not settings.is_repeatable(world.size)
        self._has_replica = self._runs_apart and world.has_several_hosts
        self._row_of = np.zeros(job.corpus.n_words, np.int32)  # of each word, in its slice's rows
        self._slices = self._cut_slices()
        self._totals = np.zeros(settings.topics, np.int64)  # n_k as this rank knows it
        self._unsent_totals = np.zeros_like(self._totals)
        self._coming_totals: dict[int, Callable[[], np.ndarray]] = {}  # by a slice's first word
        self._waiting_share = 0.0
        self._began = time.perf_counter(), world.spent["wait"]
        self._extra_visits = 0

    @property
    def extra_passes(self) -> float:
        """That this rank has made in place of waiting."""
        return self._extra_visits / len(self._slices)

    def run(self, sample: Sample, sweep: int, allow_extra: bool = True) -> Iterator[list[Block]]:
        """Sample the blocks, a round at a time, and yield each round when it is done."""
        self._measure_waiting()
        is_waiting = allow_extra and self._has_replica and self._waiting_share > _LONG_WAIT
        allowed = iter(range(_MOST_EXTRA_PASSES * len(self._slices) * is_waiting))
        key = key_of(self._job.settings.seed, sweep, self._world.rank)
        for index, blocks in enumerate(self._shelf.rounds(self._job.threads, changing=True)):
            round_key = key_of(key, index)
            self._world.spare_work = partial(
                self._pass_again, sample, blocks[:], round_key, allowed
            )
            self._sample_round(sample, blocks, round_key, index)
            if self._rounds > 1 or not is_waiting:  # these blocks may leave the memory
                self._world.spare_work = None
            yield blocks

    def count(self, rounds: Iterable[list[Tokens]]) -> None:
        """Add the tokens of all blocks to the model, given a round at a time."""
        n_topics = self._job.settings.topics

        def fill(_: int, tokens: Tokens, row_of: np.ndarray, deltas: SparseRows) -> np.ndarray:
            count_rows(tokens.starts, tokens.topics, Tally.zeros(n_topics), deltas)
            cells = deltas.cells[deltas.starts[0] : deltas.starts[-1]]
            return np.bincount(cells[:, COLUMN], cells[:, COUNT], n_topics)

        for index, parts in enumerate(rounds):
            for each in self._slices:
                self._pass_on(each, self._deltas(each, parts, fill), index, keep=False)
            parts.clear()

    def settle(self) -> None:
        """Collective. Afterwards the table has all ranks' changes, until the next sweep."""
        self._world.spare_work = None
        if self._has_replica:
            for each in self._slices:
                each.copy.send(None, keep=True)
            self._send_totals()
            self._exchange.settle()

    def _sample_round(self, sample: Sample, blocks: list[Block], key: Any, round_: int) -> None:
        """While one slice is sampled, the next is on its way in and the last one's deltas leave."""
        is_fetching = round_ == 0 or self._world.size == 1
        keep = self._has_replica or not self._is_sending(round_)
        for index, each in enumerate(self._slices):
            if is_fetching:
                for ahead in self._slices[index : index + 1 + self._runs_apart]:
                    self._request(ahead)
            if index == len(self._slices) - 1 and round_ == self._rounds - 1:
                self._request_for_next_sweep()
            rows = self._receive(each, keep) if is_fetching else each.copy.rows()
            deltas = self._sampled(sample, each, blocks, rows, key)
            del rows
            self._pass_on(each, deltas, round_, keep=self._has_replica)
            del deltas

    def _request_for_next_sweep(self) -> None:
        if self._runs_apart and len(self._slices) > 1 and self._job.settings.staleness_bound != 0:
            self._request(self._slices[0])

    def _pass_again(
        self, sample: Sample, blocks: list[Block], key: Any, allowed: Iterator[int]
    ) -> bool:
        """In place of waiting, sample the next slice against its copy. False if that cannot be."""
        each = self._slices[self._extra_visits % len(self._slices)]
        if self._storage.has_spilled or not each.copy.has_rows or next(allowed, None) is None:
            return False
        self._extra_visits += 1
        key = key_of(key, self._extra_visits)
        each.copy.record(self._sampled(sample, each, blocks, each.copy.rows(), key))
        return True

    def _request(self, each: _Slice) -> None:
        each.copy.request()
        if each.has_totals and each.words.start not in self._coming_totals:
            self._coming_totals[each.words.start] = self._counts.totals.fetch()

    def _receive(self, each: _Slice, keep: bool) -> SparseRows:
        """The rows are taken last, since an extra pass during a wait would outdate them."""
        if each.has_totals:
            totals = self._coming_totals.pop(each.words.start)()
            self._totals = totals + self._unsent_totals
        return each.copy.receive(keep)

    def _sampled(
        self, sample: Sample, each: _Slice, blocks: list[Block], rows: SparseRows, key: Any
    ) -> SparseRows:
        """Each thread samples a block's tokens of the slice. Returns the sum of their deltas."""
        totals, keys = self._totals, key_of(key, np.arange(len(blocks)))

        def fill(index: int, tokens: Tokens, row_of: np.ndarray, deltas: SparseRows) -> np.ndarray:
            visit = Visit(tokens, rows, row_of, totals.astype(np.float64), keys[index], deltas)
            sample(visit, blocks[index].documents)
            return visit.totals - totals

        return self._deltas(each, [block.tokens for block in blocks], fill)

    def _deltas(
        self,
        each: _Slice,
        blocks: list[Tokens],
        fill: Callable[[int, Tokens, np.ndarray, SparseRows], np.ndarray],
    ) -> SparseRows:
        """The sum of the deltas that `fill` writes for each block, and also returns by topic."""
        n_topics, parts = len(self._totals), [tokens.within(each.words) for tokens in blocks]
        words = [len(part.words) for part in parts]
        tokens = [int(part.starts[-1] - part.starts[0]) for part in parts]
        cells = [min(2 * n, rows * n_topics) + 1 for n, rows in zip(tokens, words, strict=True)]
        addends = Addends.with_room(each.size, words, cells)

        def task(index: int) -> Any:
            row_of = self._row_of[parts[index].words].astype(np.int64)
            deltas = addends.part(index, row_of)
            return fill(index, parts[index], row_of, deltas).astype(np.int64) if words[index] else 0

        tasks = [partial(task, index) for index in range(len(parts))]
        change = sum(self._world.compute(tasks, self._job.threads))
        self._totals, self._unsent_totals = self._totals + change, self._unsent_totals + change
        return self._summed(each.ranges, addends, sum(tokens))

    def _summed(self, ranges: list[tuple[int, int]], addends: Addends, work: int) -> SparseRows:
        ranges = ranges if work >= THREADED_CELLS else [(0, ranges[-1][1])]
        return addends.summed(len(self._totals), ranges, self._world, self._job.threads)

    def _pass_on(self, each: _Slice, deltas: SparseRows, round_: int, keep: bool) -> None:
        if not self._is_sending(round_):
            each.copy.record(deltas)
            return
        each.copy.send(deltas, keep)
        if each.has_totals or each is self._slices[-1]:
            self._send_totals()

    def _is_sending(self, round_: int) -> bool:
        """A rank alone owns all rows, so it needs no copy."""
        return round_ == self._rounds - 1 or self._world.size == 1

    def _send_totals(self) -> None:
        unsent, self._unsent_totals = self._unsent_totals, np.zeros_like(self._totals)
        self._counts.totals.add(unsent)

    def _measure_waiting(self) -> None:
        (began, waited), self._began = self._began, (time.perf_counter(), self._world.spent["wait"])
        self._waiting_share = (self._began[1] - waited) / (self._began[0] - began)

    def _cut_slices(self) -> list[_Slice]:
        """Ranks start at different slices, so that they seldom hold the same rows at once."""
        job, world, n_topics = self._job, self._world, self._job.settings.topics
        cuts, is_own = slices_of(job.word_counts, n_topics, job.plan.slices), job.own_words(world)
        first = len(cuts) * world.rank // world.size if self._runs_apart else 0
        exchanges = job.corpus.n_tokens // world.size // (_TOTALS_SHARE * n_topics)
        stride = 1 if world.size == 1 else -(-len(cuts) // max(min(exchanges, _MOST_TOTALS), 1))
        slices: list[_Slice] = []
        for words in cuts[first:] + cuts[:first]:
            selection = self._counts.table.select(
                np.flatnonzero(is_own[words.start : words.stop]) + words.start
            )
            self._row_of[selection.keys] = np.arange(len(selection.keys))
            cells = np.minimum(
                job.word_counts[selection.keys] // world.size, job.threads * n_topics // 2
            )
            ranges = ragged.even_ranges(ragged.starts_of(cells + job.threads), job.threads)
            copy = SliceCopy(selection, self._storage, partial(self._sum_of, ranges))
            has_totals = len(slices) % stride == 0
            slices.append(_Slice(words, len(selection.keys), ranges, copy, has_totals))
        return slices

    def _sum_of(self, ranges: list[tuple[int, int]], parts: Sequence[SparseRows]) -> SparseRows:
        return self._summed(ranges, Addends.of(parts), sum(part.size() for part in parts))
