"""Timing whole commands, and reporting figures beside their targets."""

import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import hpcml
from hpcml.errors import STOPPED_EARLY
from hpcml.parallel.launch import CROWDED
from hpcml.parallel.resources import hardware

BIN = Path(sys.executable).parent
RESULTS = Path(__file__).parents[1] / "results"
CORES = sorted(os.sched_getaffinity(0))


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # of the largest process
    output: str
    notes: str


class Race(NamedTuple):
    job: str
    cores: int
    peer: str
    theirs: float  # seconds
    ours: float
    measure: str  # of quality
    qualities: Sequence[float]  # the peer's, and ours

    @property
    def lead(self) -> float:
        return self.theirs / self.ours


def run(
    command: Sequence[Any], cores: int = 1, may_refuse: bool = False, **environment: str
) -> Cost:
    """On the last `cores` cores that this thread has. With `may_refuse`, status 2 is no failure."""
    pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))]
    with tempfile.NamedTemporaryFile("r") as peak:
        # A child of this large process would inherit its peak, so a small one starts the command.
        words = [*pinned, sys.executable, "-S", "-c", _PEAK, peak.name, *map(str, command)]
        result = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
        if result.returncode not in (0, STOPPED_EARLY, *[2] * may_refuse):
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
        seconds, kilobytes = peak.read().split()
        return Cost(float(seconds), 1024 * int(kilobytes), result.stdout, result.stderr)


def on_core(index: int, action: Callable[..., Any], *arguments: Any) -> Any:
    """For a thread that then ends."""
    os.sched_setaffinity(0, [CORES[-1 - index]])
    return action(*arguments)


_PEAK = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss, file=open(sys.argv[1], "w"))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_hpcml(*words: Any, ranks: int = 1, cores: int | None = None, **environment: Any) -> Cost:
    launcher = [BIN / "mpirun", "-n", ranks] if ranks > 1 else []
    crowded = CROWDED if ranks > (cores or ranks) else {}
    return run([*launcher, BIN / "hpcml", *words], cores or ranks, **crowded, **environment)


def run_peer(*words: Any, cores: int) -> Cost:
    """A job of peer_jobs.py. A dictionary is passed as JSON."""
    words = tuple(json.dumps(word) if isinstance(word, dict) else word for word in words)
    return run([sys.executable, Path(__file__).with_name("peer_jobs.py"), *words], cores)


def warm(*words: Any, **how: Any) -> Cost:
    """The second of two runs of a short command."""
    run_hpcml(*words, **how)
    return run_hpcml(*words, **how)


def timed(action: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - began, result


def train(corpus: Path, folder: Path, *options: Any, **how: Any) -> Cost:
    """From the start."""
    return run_hpcml("lda", "train", corpus, "-o", folder, "--overwrite", *options, **how)


def prepared(text: Path) -> Path:
    """The corpus file of a tokenised text."""
    corpus = text.with_suffix(".h5")
    if not corpus.exists():
        run_hpcml("corpus", "build", text, "--pretokenized", "-o", corpus)
    return corpus


def metrics(folder: Path) -> list[dict[str, float]]:
    """By sweep, from 0."""
    rows = csv.DictReader(io.StringIO(run_hpcml("info", folder, "--csv").output))
    return [{name: float(value) for name, value in row.items() if value} for row in rows]


def sweep_seconds(
    folder: Path, after: int = 1, phases: Sequence[str] = ("compute", "wait", "io")
) -> float:
    """The mean over a run's later sweeps, but for the last, which pays for the snapshot."""
    rows = metrics(folder)[after + 1 : -1]
    return sum(row[phase] for row in rows for phase in phases) / len(rows)


def perplexity(folder: Path, test: Path) -> float:
    return float(
        run_hpcml("lda", "evaluate", folder, test, ranks=min(len(CORES), 2)).output.split()[1]
    )


def at_least(value: float, target: float, unit: str = "x") -> str:
    return f"{value:.3g}{unit} ({'meets' if value >= target else 'MISSES'} {target:g}{unit})"


def at_most(value: float, target: float, unit: str = "") -> str:
    return f"{value:.3g}{unit} ({'within' if value <= target else 'OVER'} {target:g}{unit})"


def heading(name: str, description: str) -> str:
    origin = f"{time.strftime('%Y-%m-%d')}, hpcml {hpcml.__version__}, {hardware(len(CORES))}"
    return f"# {description}\n\n`python -m benchmarks {name}`, {origin}.\n"


def table_head(*names: str) -> str:
    return f"{row(*names)}\n{row(*['---'] * len(names))}"


def row(*cells: Any) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"
