"""Users' own networks against DistributedDataParallel, and the table's rates.

It needs PyTorch, and like `network` root and iproute2.
"""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import table_data
from benchmarks.datasets import CACHE
from benchmarks.hosts import FIRST_ADDRESS, OVER_THE_LINK, hosts
from benchmarks.measure import BIN, Race, at_least, at_most, row, run, table_head

_GOAL, _LOCAL = 0.87, [BIN / "mpirun", "-n", 2]


def _train(folder: Path, launcher: list, **options: Any) -> dict:
    table_data.fashion()
    data = next((CACHE / "fashion").rglob("t10k-images*")).parent
    (folder / "options").write_text(json.dumps({"data": str(data)} | options))
    command = [
        *launcher,
        sys.executable,
        Path(__file__).with_name("cnn_job.py"),
        folder / "options",
    ]
    link, device = (OVER_THE_LINK, "eth0") if "netns" in launcher else ({}, "lo")
    return json.loads(run(command, cores=2, GLOO_SOCKET_IFNAME=device, **link).output)


def races(folder: Path) -> Iterator[Race]:
    results = [_train(folder, _LOCAL, epochs=2, mode=mode) for mode in ("ddp", "allreduce")]
    seconds, qualities = ([each[name] for each in results] for name in ("seconds", "accuracy"))
    yield Race("your own CNN, training alone", 2, "PyTorch DDP", *seconds, "accuracy", qualities)


def measure(folder: Path) -> Iterator[str]:
    train = partial(_train, folder)

    def table(launcher: list, kind: str, **environment: str) -> float:
        command = [*launcher, sys.executable, Path(__file__).with_name("table_job.py"), kind]
        return float(run(command, cores=2, **environment).output)

    yield "The CNN of examples/cnn.py on Fashion-MNIST, with a core and batches of 64 a rank.\n"
    yield table_head("3 epochs", "training", "accuracy", "below one rank's")
    alone, seconds = train([], epochs=3), {}
    yield row("one rank", f"{alone['seconds']:.1f} s", f"{alone['accuracy']:.4f}", "")
    for mode, *more in [
        ("ddp",),
        ("allreduce",),
        ("average",),
        ("admm",),
        ("ssp",),
        ("asp",),
        ("average", 0.05),
    ]:
        result = train(_LOCAL, epochs=3, mode=mode, **{"largest": more[0]} if more else {})
        name = (
            "DistributedDataParallel" if mode == "ddp" else f"`{mode}`" + ", largest 5%" * len(more)
        )
        seconds[name] = result["seconds"]
        points = round(100 * (alone["accuracy"] - result["accuracy"]), 2)
        yield row(
            f"2 ranks, {name}",
            f"{seconds[name]:.1f} s",
            f"{result['accuracy']:.4f}",
            at_most(points, 1, " pt"),
        )
    lead = seconds["DistributedDataParallel"] / seconds["`allreduce`"]
    yield f"\n`allreduce` against DistributedDataParallel: {at_least(lead, 1)}.\n"

    def race(what: str, slow: dict, quick: dict, target: float) -> str:
        times = [each["reached"] or float("inf") for each in (slow, quick)]
        return row(
            what, *(f"{each:.1f} s" for each in times), at_least(times[0] / times[1], target)
        )

    yield table_head(f"time to {_GOAL:.0%}", "the first", "the second", "lead")
    with hosts(folder, rate="100mbit") as mpirun:
        results = [
            train(mpirun, epochs=1, goal=_GOAL, mode=mode, master=FIRST_ADDRESS)
            for mode in ("ddp", "average")
        ]
    yield race("DistributedDataParallel and `average`, at 100 Mbit/s", *results, 2)
    results = [
        train(_LOCAL, epochs=2, goal=_GOAL, mode=mode, slow_rank=3) for mode in ("allreduce", "asp")
    ]
    yield race("`allreduce` and `asp`, with a rank at a third of the speed", *results, 1.5)

    yield "\n" + table_head("the table", "rate")
    with hosts(folder) as mpirun:
        rate = table(mpirun, "dense", **OVER_THE_LINK)
    yield row("dense rows, of a link of 1 Gbit/s", at_least(rate / 1e7, 80, "%"))
    yield row(
        "single values at random keys on two local ranks, against `numpy.add.at`",
        at_least(table(_LOCAL, "sparse"), 0.5),
    )
