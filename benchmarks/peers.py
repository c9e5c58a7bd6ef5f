"""Time to quality against MALLET and tomotopy."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import Split, lda_split
from benchmarks.measure import (
    Race,
    at_least,
    perplexity,
    prepared,
    row,
    run_hpcml,
    table_head,
    train,
)
from benchmarks.other_tools import Case, train_mallet, train_tomotopy

TARGETS = {
    Case("mix", 100, 0.1): 4,
    Case("mix", 1000, 0.05): 5,
    Case("mix", 10_000, 0.005, sweeps=50): 10,
    Case("short", 100, 0.1): 2,
    Case("long", 100, 0.1): 2,
}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}


def sweeps_to(goal: float, split: Split, case: Case, run: Path) -> int:
    """The fewest that reach the goal on one rank, to within a few, by going on with one run."""
    shutil.rmtree(run, ignore_errors=True)
    sweeps = 2
    while True:
        run_hpcml(
            "lda", "train", prepared(split.train), "-o", run, *case.options(), "--sweeps", sweeps
        )
        reached = perplexity(run, split.test)
        if reached <= goal:
            return sweeps
        # On these corpora, 1% more sweeps never gains over 0.15% of the perplexity.
        sweeps = max(sweeps + 1 + sweeps // 20, int(sweeps * (reached / goal) ** 7))


def time_to(
    goal: float, sweeps: int, split: Split, case: Case, run: Path, **how: object
) -> tuple[float, str]:
    """Of the whole command, with the least sweeps from `sweeps` up that reach the goal."""
    while True:
        cost = train(prepared(split.train), run, *case.options(), "--sweeps", sweeps, **how)
        if (reached := perplexity(run, split.test)) <= goal:
            return cost.seconds, f"{cost.seconds:.1f} s ({sweeps} sweeps, {reached:,.0f})"
        sweeps += 1 + sweeps // 16


def races(folder: Path) -> Iterator[Race]:
    case, split, run = next(iter(TARGETS)), lda_split("mix"), folder / "run"
    theirs, goal = train_mallet(split, case, folder)
    ours, _ = time_to(goal, sweeps_to(goal, split, case, run), split, case, run)
    qualities = goal, perplexity(run, split.test)
    yield Race(f"LDA, {case.topics} topics", 1, "MALLET", theirs, ours, "perplexity", qualities)


def measure(folder: Path) -> Iterator[str]:
    run, notes = folder / "run", []
    yield table_head(
        "corpus", "K, alpha", "perplexity", "MALLET", "tomotopy", "hpcml", "lead", "2 ranks", "gain"
    )
    for case, target in TARGETS.items():
        split = lda_split(case.shape)
        mallet, goal = train_mallet(split, case, folder)
        tomotopy, tomotopy_text = train_tomotopy(split, case, goal, mallet)
        sweeps, peer = sweeps_to(goal, split, case, run), min(mallet, tomotopy)
        one, one_text = time_to(goal, sweeps, split, case, run)
        cells = [
            f"{goal:,.0f}",
            f"{mallet:.1f} s",
            tomotopy_text,
            one_text,
            at_least(peer / one, target),
        ]
        two, two_text = time_to(goal, sweeps, split, case, run, ranks=2)
        yield row(
            case.shape, f"{case.topics:,}, {case.alpha}", *cells, two_text, at_least(one / two, 1.8)
        )
        if case.topics == 1000:
            train(prepared(split.train), run, *case.options(), "--sweeps", 1, **AVX2)  # compiles
            limited, text = time_to(goal, sweeps, split, case, run, **AVX2)
            notes.append(
                f"Compiled for AVX2 alone, K = 1,000: {text}, {at_least(peer / limited, 2)}."
            )
            cost = train(
                prepared(split.train), run, *case.options(), "--sweeps", 100, "--init", "random"
            )
            notes.append(
                f"From random topics, as the peers start, 100 sweeps at K = 1,000 take "
                f"{cost.seconds:.1f} s and reach {perplexity(run, split.test):,.0f}."
            )
    yield from ["", *notes]
