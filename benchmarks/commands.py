"""Every command and estimator method, on an input and on ten times as much.

Nothing was tuned on these. The text is the source code of the installed libraries, cut into
documents of 40 lines. The table is generated, with 16 columns of floats, 4 of whole numbers, 4 of
text, and gaps.
"""

import sysconfig
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from gensim.test.utils import datapath

import hpcml
from benchmarks.measure import at_most, row, run_hpcml, table_head, timed
from hpcml.lda.settings import EXPORT_FORMATS

_DOCUMENTS, _ROWS = 3000, 100_000
_COMMANDS = (
    "corpus build {text} -o {folder}/corpus.h5",
    "lda train {text} -o {folder}/lda --overwrite --topics 200 --sweeps 30",
    "lda topics {folder}/lda",
    "lda infer {folder}/lda {text} -o {out}",
    "lda evaluate {folder}/lda {text}",
    "lda report {folder}/lda -o {out}",
    *(
        f"lda export {{folder}}/lda --format {name} -o {{out}}-{name}" + ".gz" * ("state" in name)
        for name in EXPORT_FORMATS
    ),
    "info {folder}/lda",
    "word2vec train {text} -o {folder}/vectors --overwrite",
    "word2vec similar {folder}/vectors array",
    "word2vec evaluate {folder}/vectors {questions}",
    "word2vec export {folder}/vectors --format word2vec-text -o {out}",
    "word2vec export {folder}/vectors --format word2vec-binary -o {out}",
    "linear train {table} -o {folder}/linear --overwrite --loss logistic --solver ftrl",
    "linear train {table} -o {folder}/linear --overwrite --loss squared",
    "linear train {table} -o {folder}/linear --overwrite --loss logistic",
    "linear predict {folder}/linear {table} -o {out}",
    "linear weights {folder}/linear",
    "pca train {table} -o {folder}/pca --overwrite --components 10",
    "pca transform {folder}/pca {table} -o {out}",
    "pca scree {folder}/pca -o {out}.png",
    "trees train {table} -o {folder}/trees --overwrite --loss logistic",
    "trees predict {folder}/trees {table} -o {out}",
    "trees importances {folder}/trees",
    "trees export {folder}/trees",
)


def measure(folder: Path) -> Iterator[str]:
    documents = list(islice(_documents(), 10 * _DOCUMENTS))
    inputs = [(documents[::10], _table(_ROWS)), (documents, _table(10 * _ROWS))]
    yield f"On two cores. The smaller has {_DOCUMENTS:,} documents, or {_ROWS:,} rows.\n"
    yield from _commands(inputs, folder)
    yield "\n" + table_head("from Python", "smaller", "larger", "growth")
    dict(_methods(*inputs[0]))  # to compile
    for (name, small), (_, large) in zip(*(list(_methods(*each)) for each in inputs), strict=True):
        growth = at_most(large / small, 13, "x") if large > 0.1 else ""
        yield row(f"`{name}`", f"{small:.2f} s", f"{large:.2f} s", growth)


def _commands(inputs: list[tuple[list[str], pd.DataFrame]], folder: Path) -> Iterator[str]:
    names = []
    for size, (texts, table) in enumerate(inputs):
        (own := folder / str(size)).mkdir()
        (own / "text.txt").write_text("\n".join(texts))
        table.to_csv(own / "table.csv", index=False)
        files = {"text": own / "text.txt", "table": own / "table.csv", "out": own / "output"}
        names.append(files | {"folder": own, "questions": datapath("questions-words.txt")})
    yield table_head("command", "smaller", "larger", "growth", "the larger's memory")
    for command in _COMMANDS:
        _, small, large = (
            run_hpcml(*(word.format(**each) for word in command.split()), cores=2)
            for each in (names[0], *names)
        )
        shown = " ".join(
            w for w in command.split() if "{" not in w and w not in ("-o", "--overwrite")
        )
        times = f"{small.seconds:.1f} s", f"{large.seconds:.1f} s"
        growth = at_most(large.seconds / small.seconds, 10, "x")
        yield row(f"`{shown}`", *times, growth, f"{large.peak_bytes / 2**30:.2f} GiB")


def _methods(texts: list[str], table: pd.DataFrame) -> Iterator[tuple[str, float]]:
    features, labels = table.drop(columns="label"), table["label"]
    predicting = dict.fromkeys(("predict", "predict_proba", "decision_function"), features)
    scoring = dict.fromkeys(("transform", "perplexity", "coherence"), texts)
    for model, data, calls in (
        (hpcml.LDA(topics=200, sweeps=30), [texts], scoring | {"top_words": 10}),
        (hpcml.Word2Vec(), [texts], {"transform": texts, "similar": "array"}),
        (hpcml.LogisticRegression(), [features, labels], predicting),
        (hpcml.Ridge(), [features, labels], {"predict": features}),
        (hpcml.PCA(components=10), [features], {"transform": features}),
        (hpcml.GradientBoostingClassifier(), [features, labels], predicting),
        (hpcml.GradientBoostingRegressor(), [features, labels], {"predict": features}),
    ):
        yield f"{type(model).__name__}.fit", timed(model.fit, *data)[0]
        for name, argument in calls.items():
            yield f"{type(model).__name__}.{name}", timed(getattr(model, name), argument)[0]


def _documents() -> Iterator[str]:
    for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
        lines = path.read_text(errors="replace").splitlines()
        for first in range(0, len(lines), 40):
            yield " ".join(" ".join(lines[first : first + 40]).replace("\0", "").split())


def _table(rows: int) -> pd.DataFrame:
    chance = np.random.default_rng(0)
    floats = chance.lognormal(size=(rows, 16)).round(4)
    counts, kinds = chance.poisson(9, (rows, 4)), chance.zipf(1.3, (4, rows))
    margins = np.log(floats[:, :6]).sum(axis=1) + (kinds[0] % 3 - 1) * (counts[:, 0] - 9)
    floats[chance.random(floats.shape) < 0.02] = np.nan
    columns = {f"x{i}": column for i, column in enumerate([*floats.T, *counts.T])}
    for i, values in enumerate(kinds):
        columns[f"kind{i}"] = np.char.add("k", (values % 5 ** (i + 1)).astype(str))
    return pd.DataFrame(columns | {"label": (margins > chance.logistic(size=rows)).astype(int)})
