"""LDA between test hosts on a slow link, against release 0.1.0.

The hosts share this machine's cores. Times are of whole commands, with a random start and one
evaluation. The release is taken from git, so this needs a clone.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.datasets import CACHE, lda_split
from benchmarks.hosts import OVER_THE_LINK, hosts
from benchmarks.measure import (
    CORES,
    Cost,
    at_least,
    metrics,
    perplexity,
    prepared,
    row,
    run,
    table_head,
)
from hpcml.parallel.launch import CROWDED

CHECKOUT, _RELEASE = Path(__file__).parents[1], "7fa13f1"
_SWEEPS, TOPICS = 40, 1000


def release() -> Path:
    if not (folder := CACHE / f"hpcml-{_RELEASE}").exists():
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", CHECKOUT, folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "--quiet", _RELEASE], check=True)
    return folder


def train(code: Path, mpirun: list, output: Path, *options: Any) -> Cost:
    words = ["lda", "train", prepared(lda_split("mix").train), "-o", output, "--overwrite"]
    words += [
        "--init",
        "random",
        "--eval-every",
        1000,
        "--threads",
        1,
        "--topics",
        TOPICS,
        *options,
    ]
    crowded = CROWDED if mpirun[-1] > len(CORES) else {}
    command = [*mpirun, sys.executable, "-P", "-m", "hpcml", *words]
    return run(command, len(CORES), PYTHONPATH=str(code), **OVER_THE_LINK, **crowded)


def time_to_quality(folder: Path, count: int, megabits: int) -> str:
    """The sweeps are raised by 2 at a time, until they give the release's perplexity."""
    output, test = folder / "run", lda_split("mix").test
    with hosts(folder, count, f"{megabits}mbit") as mpirun:
        theirs = train(release(), mpirun, output, "--sweeps", _SWEEPS).seconds
        target = perplexity(output, test)
        for sweeps in range(_SWEEPS // 4, 2 * _SWEEPS, 2):
            ours = train(CHECKOUT, mpirun, output, "--sweeps", sweeps).seconds
            if (reached := perplexity(output, test)) <= target:
                break
    passes = metrics(output)[-1].get("extra_passes", 0)
    old = f"{theirs:.0f} s to {target:,.0f}"
    new = f"{ours:.0f} s to {reached:,.0f}: {sweeps} sweeps and {passes:.0f} extra passes"
    return row(f"{count} at {megabits} Mbit/s", old, new, at_least(theirs / ours, 4))


def measure(folder: Path) -> Iterator[str]:
    yield table_head("hosts, K = 1,000", f"perplexity in 0.1.0's {_SWEEPS} sweeps", "now", "sooner")
    yield time_to_quality(folder, 4, 10)
    yield time_to_quality(folder, 8, 20)
