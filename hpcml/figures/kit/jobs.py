"""Programs that the figures start on ranks, as `python -m hpcml.figures.kit.jobs NAME ARGUMENT...`.

The arguments and the root's output are JSON.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.kernels.rows import DenseRows
from hpcml.parallel import launch, resources
from hpcml.parallel.exchange import open_exchange
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import DenseStore
from hpcml.parallel.table import Table
from hpcml.parallel.world import World
from hpcml.plugin.distributed import Distributed
from hpcml.runs.settings import RunSettings
from hpcml.runs.snapshots import Stream
from hpcml.runs.training import train_in

WIDTH = 64  # floats in a word's row
SYNCED_BYTES = 2 * (4 + 4 * WIDTH)  # of a word between hosts: its key and its row, twice
_ROUNDS = 3
_FEATURES, _BATCHES, _EPOCHS, _RATE = 512, 32, 25, 1.0


def _timed(action: Callable[[], Any], world: World) -> float:
    """The median of a few rounds after the first, until all ranks are done."""
    seconds = []
    for _ in range(1 + _ROUNDS):
        world.barrier()
        began = time.perf_counter()
        action()
        world.barrier()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[1:]))


def synchronise(world: World, words: int, batch: int, peers: int) -> float:
    """The seconds in which every rank sends a delta for each word, and gets its row."""
    shard = Shard(words, world.rank, world.size)
    batches = np.split(np.random.default_rng(world.rank).permutation(words), words // batch)
    deltas = DenseRows(np.ones((batch, WIDTH), np.float32))
    with open_exchange(world, peers) as exchange:
        table = Table(exchange, shard, DenseStore(shard.size, WIDTH, np.float32), lockstep=False)

        def exchange_all() -> None:
            for keys in batches:
                table.add(keys, deltas)
                table.fetch_parts(keys)()

        return _timed(exchange_all, world)


def snapshot(world: World, words: int, folder: str) -> float:
    """The seconds in which the ranks save a table."""
    rows = np.ones((Shard(words, world.rank, world.size).size, WIDTH), np.float32)

    with train_in(Path(folder), "table", RunSettings(overwrite=True), world) as training:
        training.check_data("", "", {})
        return _timed(lambda: training.save(1, lambda: {"rows": Stream.of(rows)}, None), world)


def logistic(world: World, rows: int, mode: str, slowness: float, seed: int) -> list[Any]:
    """The root's seconds after each epoch, and its held-out loss beyond the true model's."""
    spreads = np.geomspace(1, 0.1, _FEATURES, dtype=np.float32)
    truth = 0.3 * np.random.default_rng(seed).standard_normal(_FEATURES, np.float32)

    def chances(margins: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(margins / 2)

    def examples(size: int, *key: int) -> tuple[np.ndarray, np.ndarray]:
        chance = np.random.default_rng([seed, *key])
        x = chance.standard_normal((size, _FEATURES), np.float32) * spreads
        return x, chance.random(size) < chances(x @ truth)

    batches = [examples(rows // world.size // _BATCHES + 1, world.rank, i) for i in range(_BATCHES)]

    def copies(epochs: int) -> Iterator[tuple[float, np.ndarray]]:
        weights = np.zeros(_FEATURES, np.float32)
        job = Distributed([weights], mode=mode, slow_rank=slowness, rho=0.01)
        began = time.perf_counter()
        for _ in job.epochs(epochs):
            for x, y in job.batches(batches):
                gradient = (chances(x @ weights) - y) @ x / len(x)
                with job.update([gradient]):
                    weights -= _RATE * gradient
            yield time.perf_counter() - began, weights.copy()

    def expected_loss(own: np.ndarray) -> float:
        margins = held_out @ own
        return float(np.mean(np.logaddexp(0, margins) - chances(held_out @ truth) * margins))

    _, kept = list(copies(1)), list(copies(_EPOCHS))  # the first loads the kernels
    held_out = examples(10_000, world.size, 0)[0]
    return [(seconds, expected_loss(own) - expected_loss(truth)) for seconds, own in kept]


if __name__ == "__main__":
    resources.divide_cores(whole := World(launch.whole_job()))
    result = globals()[sys.argv[1]](whole, *map(json.loads, sys.argv[2:]))
    if whole.is_root:
        print(json.dumps(result))
