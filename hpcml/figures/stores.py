"""Dense, hashed and hybrid stores.

Each store takes a trained model's counts as deltas, and gives all its rows back. The hybrid one is
hpcml's, whose rare words have sorted cells where LightLDA's have hash tables. The hashed one gives
every word a table of the kind that `light` keeps for documents, and the probes are that table's.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import uint64

from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.topic_runs import lda_words
from hpcml.kernels.compile import kernel
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows, append_cell, cells_of
from hpcml.lda.samplers.entries import count_at, entry_dtype, one_count, topic_at
from hpcml.lda.samplers.hashes import DocumentHashes, hash_of, home_of, increment, probe
from hpcml.lda.saved import SavedTopics
from hpcml.parallel.stores import CountStore
from hpcml.parallel.world import World

MEMORY = Panel("Memory", "topics, K", "MB", "xy")
SPEED = Panel("Adding and reading", "topics, K", "nanoseconds a count", "xy")
PROBES = Panel("Open addressing", "load factor", "probes a look-up", "y")
_LARGEST_DENSE = 3e9  # bytes
_LOADS, _PLACES = np.arange(1, 10) / 10, 1000


class _HashedStore:
    def __init__(self, row_sums: np.ndarray, width: int) -> None:
        self._tables = DocumentHashes.empty(row_sums, width, entry_dtype(width, row_sums.max()))
        self.nbytes = self._tables.entries.nbytes + self._tables.starts.nbytes

    def add(self, rows: np.ndarray, deltas: SparseRows) -> None:
        _add(self._tables, rows, deltas)

    def read(self, rows: np.ndarray) -> SparseRows:
        _read(self._tables, rows, out := SparseRows.with_room(len(rows), len(self._tables.entries)))
        return out.trimmed()


def measure(lab: Lab) -> Iterator[Line]:
    costs = {k: lab.once(_costs, lda_words(lab, k, 1)) for k in lab.scale.topic_grid}
    for name in ("dense", "hashed", "hybrid"):
        sizes = [(topics, each[name][0] / 1e6) for topics, each in costs.items()]
        yield Line(MEMORY, name, sizes, "computed" if name == "dense" else "measured")
        yield Line(SPEED, name, [(k, each[name][1]) for k, each in costs.items() if each[name][1]])
    chance = np.random.default_rng(lab.seed)
    found, missed = np.array([_probes(load, chance) for load in _LOADS]).T
    yield Line(PROBES, "present", list(zip(_LOADS, found, strict=True)))
    yield Line(PROBES, "absent", list(zip(_LOADS, missed, strict=True)))
    yield Line(PROBES, "present", [(a, (1 + 1 / (1 - a)) / 2) for a in _LOADS], "published")
    yield Line(PROBES, "absent", [(a, (1 + 1 / (1 - a) ** 2) / 2) for a in _LOADS], "published")


def _costs(lab: Lab, words: tuple[Any, ...]) -> dict[str, tuple[int, float]]:
    """Each store's bytes, and its nanoseconds a count, which are zero if it is too large to try."""
    with lab.trained("lda", *words) as run:
        model = SavedTopics(run, World())
    sums, topics, keys = model.word_counts, model.n_topics, np.arange(len(model.word_counts))
    stores: dict[str, Any] = {
        "hashed": _HashedStore(sums, topics),
        "hybrid": CountStore(sums, topics),
    }
    costs: dict[str, tuple[int, float]] = {"dense": (4 * topics * len(keys), 0)}
    if costs["dense"][0] <= _LARGEST_DENSE:
        stores["dense"] = CountStore(np.full(len(keys), topics), topics)
    rows = model.rows(keys)
    for name, store in stores.items():
        seconds = []
        for _ in range(4):
            began = time.perf_counter()
            store.add(keys, rows)
            store.read(keys)
            seconds.append(time.perf_counter() - began)
        costs[name] = store.nbytes, 1e9 * min(seconds) / rows.size()
    return costs


def _probes(load: float, chance: np.random.Generator) -> np.ndarray:
    """The mean for topics that are in a table, and for others."""
    held, tables = round(load * _PLACES), 200
    topics = np.array([chance.choice(10**6, 2 * held, replace=False) for _ in range(tables)])
    hashes = DocumentHashes.empty(np.full(tables, _PLACES // 2 - 1), 10**6, uint64)
    _count_probes(hashes, topics.reshape(tables, 2, held), counts := np.zeros(2))
    return counts / (tables * held)


@kernel
def _add(tables: DocumentHashes, rows: np.ndarray, deltas: SparseRows) -> None:
    entries = tables.entries
    for i, row in enumerate(rows):
        table = hash_of(tables, row)
        for cell in cells_of(deltas, i):
            topic = uint64(deltas.cells[cell, COLUMN])
            place = probe(table, topic)
            count = count_at(entries, place) + uint64(deltas.cells[cell, COUNT])
            entries[place] = count * one_count(entries) | topic


@kernel
def _read(tables: DocumentHashes, rows: np.ndarray, out: SparseRows) -> None:
    entries, end = tables.entries, 0
    for i, row in enumerate(rows):
        table = hash_of(tables, row)
        for place in range(table.start, table.end):
            end = append_cell(out.cells, end, topic_at(entries, place), count_at(entries, place))
        out.starts[i + 1] = end


@kernel
def _count_probes(tables: DocumentHashes, topics: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(topics)):
        table = hash_of(tables, row)
        for topic in topics[row, 0]:
            increment(table, uint64(topic))
        for kind in range(2):
            for topic in topics[row, kind]:
                moved = np.int64(probe(table, uint64(topic))) - np.int64(home_of(table, topic))
                counts[kind] += 1 + moved % _PLACES


def judge(curves: Curves) -> Iterator[Finding]:
    [dense], hybrid = curves.within(MEMORY, "computed").values(), curves.within(MEMORY)["hybrid"]
    saving = dense.y[-1] / hybrid.y[-1]
    yield Finding(
        "LightLDA: the hybrid store takes over 100 times less memory than a dense one.",
        f"{saving:,.0f} times less at K = {dense.x[-1]:,.0f}, and {dense.y[0] / hybrid.y[0]:.1f} "
        f"at K = {dense.x[0]:,.0f}.",
        verdict(saving, 100, 10),
    )
    speeds = curves.within(SPEED)
    slowest = (speeds["hybrid"].y[: len(speeds["dense"].y)] / speeds["dense"].y).max()
    yield Finding(
        "LightLDA: it is nearly as fast.",
        f"At worst it takes {slowest:.2f} times as long. Whole rows are read here, for which a "
        "dense one costs K.",
        verdict(slowest, 1.25, 2),
    )
    ours, knuths = (
        curves.within(PROBES, source)["absent"].at(0.5) for source in ("measured", "published")
    )
    yield Finding(
        f"Knuth: a half-full table with linear probing takes {knuths:.1f} probes to miss.",
        f"{ours:.2f}. hpcml's tables are at most half full.",
        verdict(abs(ours / knuths - 1), 0.1, 0.3),
    )
