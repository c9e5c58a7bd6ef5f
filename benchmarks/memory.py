"""A rank's peak memory against --memory, at a tight budget and at the least that is named."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import Cost, at_most, row, run_hpcml, table_head
from benchmarks.memory_inputs import WRITERS, input_file

TIGHT, LIMIT = 400, 1.1  # MiB, and the most that a peak may be of its budget
LINEAR, TREES = "linear train --loss logistic", "trees train --loss logistic --trees 2"
LDA, WORD2VEC = "lda train --sweeps 2", "word2vec train --epochs 1"


class Case(NamedTuple):
    """A word that starts with @ names an output, which a later case may read."""

    command: str
    ranks: int = 1
    is_cold: bool = False  # whether nothing is compiled yet


CASES = [
    Case(f"{LINEAR} long.csv --solver lbfgs --steps 2 -o @linear"),
    Case(f"{LINEAR} long.csv --solver lbfgs --steps 2", is_cold=True),
    Case(f"{LINEAR} long.csv --solver gd --steps 2 --validation long.csv", ranks=2),
    Case(f"{LINEAR} long.csv --steps 2 --l2 1,10,100"),
    Case(f"{LINEAR} sparse.libsvm --solver lbfgs --steps 25 -o @sparse"),
    Case(f"{LINEAR} sparse.libsvm --solver admm --steps 2 --l2 1,10", ranks=2),
    Case(f"{LINEAR} sparse.libsvm --solver average --steps 2 --l1 0,1,2"),
    Case(f"{LINEAR} huge-index.libsvm --steps 2"),
    Case(f"{LINEAR} hashed.vw --solver gd --steps 2 --hash-bits 30"),
    Case(f"{LINEAR} categories.csv --solver gd --steps 2 --categories one-hot -o @categories"),
    Case(f"{LINEAR} classes.csv --solver lbfgs --steps 2 --holdout 0.5 -o @classes"),
    Case(f"{LINEAR} zeros.csv.gz --solver lbfgs --steps 2"),
    Case("linear train --loss squared wide.csv --solver exact --l2 0"),
    Case(f"{LINEAR} long.parquet --solver ftrl"),
    Case(f"{LINEAR} wide.parquet --solver ftrl"),
    Case(f"{LINEAR} x.npy --label @y.npy --solver ftrl -o @npy"),
    Case(f"{LINEAR} parts --solver ftrl"),
    Case(f"{LINEAR} hashed.vw --solver ftrl --l2 1,2,3,4,5,6,7,8 --validation hashed.vw"),
    Case(f"{LINEAR} hashed.vw --solver ftrl --hash-bits 26", ranks=2),
    Case("linear predict @linear long.csv"),
    Case("linear predict @npy x.npy"),
    Case("linear predict @classes classes.csv"),
    Case("linear predict @categories categories.csv"),
    Case("linear weights @categories"),
    Case("pca train long.parquet --components 20 -o @pca"),
    Case("pca train x.npy --components 2"),
    Case("pca train wide.csv --components 2 --method covariance"),
    Case("pca train sparse.libsvm --components 2 --steps 45"),
    Case("pca transform @pca long.parquet"),
    Case(f"{TREES} long.csv -o @trees"),
    Case(f"{TREES} long.csv", is_cold=True),
    Case(f"{TREES} long.csv --validation long.csv --row-share 0.5", ranks=2),
    Case(f"{TREES} bytes.h5 --leaves 2000"),
    Case(f"{TREES} bytes.h5 --partition columns", ranks=2),
    Case(f"{TREES} wide.csv --leaves 100"),
    Case(f"{TREES} wide.parquet"),
    Case(f"{TREES} narrow.libsvm"),
    Case(f"{TREES} categories.csv"),
    Case("trees train --loss softmax --trees 1 classes.csv -o @softmax"),
    Case("trees predict @trees long.csv"),
    Case("trees predict @softmax classes.csv"),
    Case("trees predict @softmax classes.csv", is_cold=True),
    Case("trees export @softmax"),
    *(Case(f"corpus build {name}") for name in ("line.txt", "line.txt.gz", "returns.txt", "book")),
    *(Case(f"corpus build {name}") for name in ("line.jsonl", "books.parquet", "count.dat")),
    Case("corpus build cells.mtx"),
    *(Case(f"corpus build {name}", is_cold=True) for name in ("line.txt", "count.dat")),
    Case("corpus build words.txt --pretokenized"),
    Case("corpus build words.txt --pretokenized", ranks=2),
    Case(f"{LDA} text.txt --topics 1000 --holdout 0.1 -o @lda"),
    Case(f"{LDA} short.txt --topics 100000 --sampler light", ranks=2),
    Case(f"{LDA} words.txt --topics 100 --pretokenized"),
    Case(f"{LDA} line.txt --topics 20 -o @line"),
    Case(f"{LDA} line.txt --topics 20", is_cold=True),
    Case(f"{LDA} line.txt line.txt.gz --topics 20 --holdout 0.5 --eval-every 2"),
    Case("lda topics @lda"),
    Case("lda infer @lda questions.txt"),
    Case("lda infer @line text.txt"),
    Case("lda evaluate @line line.txt"),
    Case("lda report @lda"),
    *(Case(f"lda export @lda --format {name}") for name in ("shares", "mallet-counts")),
    Case("lda export @line --format mallet-text"),
    Case("lda export @lda --format mallet-state -o @state.gz"),
    Case(f"{WORD2VEC} text.txt --dim 300 -o @vectors"),
    Case(f"{WORD2VEC} short.txt --dim 200", ranks=2),
    Case(f"{WORD2VEC} short.txt --dim 400 --partition columns", ranks=2),
    Case(f"{WORD2VEC} short.txt --pairs histogram"),
    Case(f"{WORD2VEC} short.txt --senses 3 --dim 200"),
    Case(f"{WORD2VEC} line.txt --dim 8 --window 1"),
    Case(f"{WORD2VEC} short.txt --dim 300", is_cold=True),
    Case("word2vec similar @vectors w1"),
    Case("word2vec evaluate @vectors questions.txt"),
    Case("word2vec export @vectors --format word2vec-text"),
]
_WITHOUT_OUTPUT = ("topics", "evaluate", "similar")


def measure(folder: Path) -> Iterator[str]:
    yield "Sizes are in MiB, and `benchmarks/memory_inputs.py` writes the inputs. A job that runs"
    yield f"in {TIGHT} is asked for its least with `--memory 1M`. All have two cores.\n"
    yield table_head("command", f"peak in {TIGHT}", "ratio", "least", "peak in that", "ratio")
    for case in CASES:
        yield measured(case, folder)


def measured(case: Case, folder: Path) -> str:
    tight = _run(case, folder, TIGHT)
    least = _least_in(tight) or _least_in(_run(case, folder, 1))
    assert least, f"{case.command} was not refused"
    retry = _run(case, folder, least)
    name = f"`{re.sub(r' -o @.*|@', '', case.command)}`"
    name += f" on {case.ranks} ranks" * (case.ranks > 1) + ", nothing compiled" * case.is_cold
    return row(name, *_cells(tight, TIGHT), least, *_cells(retry, least))


def _cells(cost: Cost, budget: int) -> tuple[str, str]:
    peak = cost.peak_bytes / 2**20
    return f"{peak:.0f}{', refused' * bool(_least_in(cost))}", at_most(peak / budget, LIMIT)


def _least_in(cost: Cost) -> int | None:
    found = re.search(r"Give at least --memory (\d+)M", cost.notes)
    if "Error:" in cost.notes and not found:
        raise RuntimeError(cost.notes)
    return int(found[1]) if found else None


def _run(case: Case, folder: Path, mebibytes: int) -> Cost:
    given = case.command.split()
    if "-o" not in given and given[1] not in _WITHOUT_OUTPUT:
        given += ["-o", "@run" if given[1] == "train" else "@output"]
    words: list[Any] = [
        folder / word[1:]
        if word[0] == "@"
        else input_file(folder, word)
        if word in WRITERS
        else word
        for word in given
    ]
    words += ["--memory", f"{mebibytes}M", *["--overwrite"] * (given[1] == "train")]
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        cache = {"HPCML_CACHE": empty} if case.is_cold else {}
        return run_hpcml(*words, ranks=case.ranks, cores=2, may_refuse=True, **cache)
