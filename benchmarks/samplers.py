"""The samplers, threads, and a million topics."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.datasets import Split, lda_split
from benchmarks.measure import (
    at_least,
    at_most,
    metrics,
    perplexity,
    prepared,
    row,
    run_hpcml,
    sweep_seconds,
    table_head,
    train,
)
from benchmarks.other_tools import Case, train_mallet
from hpcml.data.corpus import Corpus
from hpcml.parallel.stores import CountStore

SWEEPS = 12


def measure(folder: Path) -> Iterator[str]:
    split, case, run = lda_split("mix"), Case("mix", 1000, 0.05, SWEEPS), folder / "run"
    corpus, seconds = prepared(split.train), {}
    yield f"On mix at K = 1,000, on one core, over {SWEEPS} sweeps from random topics.\n"
    yield table_head("sampler", "a sweep", "against MALLET", "perplexity then")
    first = train_mallet(split, case._replace(sweeps=1), folder)[0]
    (last, reached) = train_mallet(split, case, folder)
    mallet = (last - first) / (SWEEPS - 1)
    yield row("MALLET", f"{mallet:.2f} s", "", f"{reached:,.0f}")
    for name, target in {"gibbs": 0, "standard": 0, "sparse": 1, "alias": 0, "light": 2}.items():
        train(
            corpus, run, *case.options(), "--sampler", name, "--init", "random", "--sweeps", SWEEPS
        )
        seconds[name] = sweep_seconds(run)
        lead = mallet / seconds[name]
        cells = f"{seconds[name]:.2f} s", at_least(lead, target) if target else f"{lead:.3g}x"
        yield row(f"`{name}`", *cells, f"{perplexity(run, split.test):,.0f}")

    yield "\n" + table_head("what", "figure")
    train(
        corpus,
        run,
        *case.options(),
        "--init",
        "random",
        "--sweeps",
        SWEEPS,
        "--threads",
        2,
        cores=2,
    )
    yield row(
        "a `gibbs` sweep on 2 threads, against 1",
        at_least(seconds["gibbs"] / sweep_seconds(run), 1.8),
    )
    with closing(Corpus(corpus)) as opened:
        counts = opened.word_counts()
    smaller = 4 * len(counts) * 100_000 / CountStore(counts, 100_000).nbytes
    yield row("a dense table at K = 100,000, against the hybrid store", at_least(smaller, 100))
    yield from _million_topics(split, seconds["light"], folder)
    yield from _books(folder)


def _books(folder: Path) -> Iterator[str]:
    """The case that most favours `light` over `gibbs`."""
    split, text, test = lda_split("sorted"), folder / "books.txt", folder / "test.txt"
    tokens = split.train.read_text().split()
    text.write_text(
        "".join(" ".join(tokens[i : i + 50_000]) + "\n" for i in range(0, len(tokens), 50_000))
    )
    test.write_text("".join(split.test.read_text().splitlines(keepends=True)[::10]))
    yield "\nPerplexity after 10 s on documents of 50,000 tokens.\n\n" + table_head(
        "K", "`gibbs`", "`light`"
    )
    for topics in (10_000, 100_000):
        cells = []
        for name in ("gibbs", "light"):
            options = [
                "--topics",
                topics,
                "--sampler",
                name,
                "--max-seconds",
                10,
                "--eval-every",
                0,
            ]
            train(prepared(text), folder / "run", *options)
            sweeps = len(metrics(folder / "run")) - 1
            cells.append(f"{perplexity(folder / 'run', test):,.0f} ({sweeps} sweeps)")
        yield row(f"{topics:,}", *cells)


def _million_topics(split: Split, at_1000: float, folder: Path) -> Iterator[str]:
    run = folder / "run"
    million = [*Case("mix", 10**6, 5e-5).options(), "--memory", "2G", "--sweeps", 5]
    for name, start in (("light", "random"), ("gibbs", "clusters")):
        peak = train(
            prepared(split.train), run, *million, "--sampler", name, "--init", start
        ).peak_bytes
        what = f"K = 1,000,000 with `{name}`, {sweep_seconds(run):.2f} s a sweep"
        yield row(f"{what}: peak memory", at_most(peak / 2**30, 2, " GiB"))
        if name == "light":
            yield row(
                "that sweep, against one at K = 1,000",
                at_most(sweep_seconds(run) / at_1000, 3, "x"),
            )
    output = ["-o", folder / "output"]
    for what, *words in [
        ("topics",),
        ("infer", split.test, *output),
        ("export", "--format", "mallet-counts", *output),
    ]:
        cost = run_hpcml("lda", what, run, *words)
        yield row(f"then `lda {what}`", f"{cost.seconds:.1f} s, {cost.peak_bytes / 2**30:.2f} GiB")
