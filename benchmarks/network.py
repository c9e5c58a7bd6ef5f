"""Waiting between two test hosts with a link of 1 Gbit/s."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import lda_split
from benchmarks.hosts import OVER_THE_LINK, bytes_sent, hosts
from benchmarks.measure import BIN, at_most, metrics, prepared, row, run, sweep_seconds, table_head


def measure(folder: Path) -> Iterator[str]:
    corpus, output = prepared(lda_split("mix").train), folder / "run"
    yield table_head(
        "K, on mix", "a sweep after the first ten", "waiting", "sent, by the run", "by the link"
    )
    with hosts(folder) as mpirun:
        for topics in (1000, 10_000):
            before = bytes_sent()
            words = [
                "lda",
                "train",
                corpus,
                "-o",
                output,
                "--overwrite",
                "--topics",
                topics,
                "--sweeps",
                30,
            ]
            run([*mpirun, BIN / "hpcml", *words], cores=2, **OVER_THE_LINK)
            whole, waiting = sweep_seconds(output, 10), sweep_seconds(output, 10, ["wait"])
            sent = (sum(step["bytes_sent"] for step in metrics(output)), bytes_sent() - before)
            cells = f"{whole:.2f} s", at_most(100 * waiting / whole, 10, "%")
            yield row(f"{topics:,}", *cells, *(f"{count / 1e6:.0f} MB" for count in sent))
