"""Sizes at which 32 bits run out."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.measure import BIN, row, run, run_hpcml, table_head, train
from hpcml.data.corpus_writer import Sizes, write_corpus
from hpcml.kernels.strings import Strings
from hpcml.lda.saved import SavedTopics
from hpcml.parallel.world import World

LARGE_MESSAGE = """
import numpy as np
from hpcml.parallel import exchange, launch, world
world, size = world.World(launch.whole_job()), 2**28 + 9
with exchange.open_exchange(world, 1) as opened:
    total = opened.serve(lambda arrays, respond: respond([arrays[0].sum(keepdims=True)]))
    if world.is_root:
        [[answer]] = opened.collect([opened.ask(1, total, [np.arange(size)])])
        assert answer[0] == size * (size - 1) // 2
"""


def measure(folder: Path) -> Iterator[str]:
    yield table_head("on 2 ranks", "seconds", "a rank's peak memory")
    message = run([BIN / "mpirun", "-n", 2, sys.executable, "-c", LARGE_MESSAGE], cores=2)
    for what, cost in chain(
        [("a message of over 2 GiB", message)], _many_words(folder), _many_tokens(folder)
    ):
        yield row(what, f"{cost.seconds:.0f}", f"{cost.peak_bytes / 2**30:.2f} GiB")


def _many_words(folder: Path) -> Iterator[tuple]:
    text, corpus, output = folder / "words.txt", folder / "words.h5", folder / "run"
    with open(text, "w") as file:
        for first in range(0, 20_000_000, 100):
            print(
                *map(hex, range(first, first + 100)),
                *range(first % 700, first % 700 + 20),
                file=file,
            )
    build = run_hpcml("corpus", "build", text, "--pretokenized", "-o", corpus, ranks=2)
    yield "`corpus build` with 20,000,000 words", build
    options = ["--topics", 10**6, "--sweeps", 2, "--memory", "3G"]
    yield "then K = 1,000,000, with `--memory 3G`", train(corpus, output, *options, ranks=2)
    _check_counts(output)


def _many_tokens(folder: Path) -> Iterator[tuple]:
    words, batches, corpus = np.arange(10**7, dtype=np.int32) % 1000, 216, folder / "tokens.h5"
    about = {"settings": {"pretokenized": True}, "dropped": {}, "words_were_given": True}
    vocabulary = Strings.of(map(str, range(1000))), batches * np.bincount(words)
    batch = Strings.of([""] * 20_000), np.arange(0, 10**7 + 1, 500), words
    sizes = Sizes(20_000 * batches, len(words) * batches, 0)
    write_corpus(corpus, *vocabulary, about, sizes, [batch] * batches, World())
    options = [
        "--topics",
        1,
        "--sweeps",
        1,
        "--init",
        "random",
        "--eval-every",
        0,
        "--memory",
        "4G",
    ]
    cost = train(corpus, folder / "run", *options, ranks=2)
    yield "2,160,000,000 tokens, all in one topic, with `--memory 4G`", cost
    _check_counts(folder / "run")


def _check_counts(folder: Path) -> None:
    model = SavedTopics(folder, World())
    assert model.totals.sum() == model.word_counts.sum()
    for words, rows in model.batches():
        sums = np.bincount(rows.row_of_cells(), rows.cells[:, 1], len(words))
        assert np.array_equal(sums, model.word_counts[words])
