"""Boosted trees against LightGBM and XGBoost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import xgboost
from sklearn.metrics import roc_auc_score

import hpcml
from benchmarks import table_data
from benchmarks.measure import Race, at_least, at_most, row, run_hpcml, run_peer, table_head, warm

_PEERS = ("LightGBM", "LightGBM, quantised", "XGBoost")


class Case(NamedTuple):
    name: str
    path: Path
    label: Any
    trees: int
    leaves: int
    options: list[Any]
    lightgbm: dict[str, Any]
    xgboost: dict[str, Any]
    test: Any
    truth: np.ndarray

    def words(self, run: Path) -> list[Any]:
        shape = ["--label", self.label, "--trees", self.trees, "--leaves", self.leaves]
        return ["trees", "train", self.path, "-o", run, "--overwrite", *shape, *self.options]

    def quality(self, outputs: np.ndarray) -> float:
        """Accuracy, or the area under the curve."""
        if outputs.ndim == 2 and outputs.shape[1] > 2:
            return float((outputs.argmax(axis=1) == self.truth).mean())
        return roc_auc_score(self.truth, outputs[:, 1] if outputs.ndim == 2 else outputs)


def _flights() -> tuple[Any, Any]:
    test = table_data.flights_frame(1)
    levels = {
        name: sorted(set(table_data.flights_frame(0)[name])) for name in ("origin", "destination")
    }
    features = test.drop(columns=["label", "delay"]).astype(dict.fromkeys(levels, "category"))
    return features.assign(
        **{n: features[n].cat.set_categories(each) for n, each in levels.items()}
    ), test


def cases() -> list[Case]:
    (features, flights), (pixels, labels) = _flights(), table_data.fashion()
    narrow = Case(
        name="flights, 100 trees of 63 leaves (AUC)",
        path=table_data.flights_parquet().train,
        label="label",
        trees=100,
        leaves=63,
        options=["--loss", "logistic", "--ignore", "delay"],
        lightgbm={"objective": "binary"},
        xgboost={"objective": "binary:logistic"},
        test=features,
        truth=flights["label"],
    )
    wide = Case(
        name="fashion, 200 trees of 31 leaves (accuracy)",
        path=pixels.train,
        label=labels.train,
        trees=20,
        leaves=31,
        options=["--loss", "softmax"],
        lightgbm={"objective": "multiclass", "num_class": 10},
        xgboost={"objective": "multi:softprob", "num_class": 10},
        test=np.load(pixels.test),
        truth=np.load(labels.test),
    )
    return [narrow, wide]


def measure(folder: Path) -> Iterator[str]:
    yield "Whole commands from file to model, binning included. A lead is over the fastest peer.\n"
    for case in cases():
        yield from _compare(case, folder)
    features, flights = _flights()
    yield from _heavy_tails(features, flights["delay"], folder)


def races(folder: Path) -> Iterator[Race]:
    case, run = cases()[0], folder / "run"
    peers = {name: _peer(case, name, 2, folder) for name in _PEERS}
    name, ours = min(peers, key=peers.get), warm(*case.words(run), cores=2).seconds
    qualities = peers[name][1], case.quality(hpcml.load(run).predict_proba(case.test))
    yield Race("boosted trees", 2, name.split(",")[0], peers[name][0], ours, "AUC", qualities)


def _peer(case: Case, name: str, cores: int, folder: Path) -> tuple[float, float]:
    """Its seconds and its quality."""
    model = folder / "model.json"
    if name == "XGBoost":
        options = case.xgboost | {"rounds": case.trees, "max_leaves": case.leaves, "eta": 0.1}
    else:
        options = case.lightgbm | {"num_iterations": case.trees, "num_leaves": case.leaves}
        options["use_quantized_grad"] = "quantised" in name
    job, options["nthread"] = name.split(",")[0].lower(), cores
    seconds = run_peer(job, case.path, case.label, model, options, cores=cores).seconds
    if name == "XGBoost":
        return seconds, case.quality(xgboost.Booster(model_file=model).inplace_predict(case.test))
    return seconds, case.quality(lightgbm.Booster(model_file=model).predict(case.test))


def _compare(case: Case, folder: Path) -> Iterator[str]:
    yield table_head(case.name, "one core", "two cores", "quality")
    fastest, qualities = np.full(2, np.inf), {}
    for name in _PEERS:
        seconds, (_, qualities[name]) = zip(
            *(_peer(case, name, n, folder) for n in (1, 2)), strict=True
        )
        fastest = np.minimum(fastest, seconds)
        yield row(name, *(f"{each:.1f} s" for each in seconds), f"{qualities[name]:.4f}")
    words = case.words(run := folder / "run")
    run_hpcml(*words, "--trees", 2)
    ours = [run_hpcml(*words, cores=cores).seconds for cores in (1, 2)]
    on_ranks, model = run_hpcml(*words, ranks=2).seconds, hpcml.load(run)
    quality = case.quality(model.predict_proba(case.test))

    def lead(seconds: float, theirs: float) -> str:
        return f"{seconds:.1f} s, {at_least(theirs / seconds, 2)}"

    yield row("hpcml", *map(lead, ours, fastest), f"{quality:.4f}")
    yield row("hpcml, 2 ranks", "", lead(on_ranks, fastest[1]), "the same")
    shortfall = round(max(qualities.values()) - quality, 4)
    yield f"\nQuality below the best peer's: {at_most(shortfall, 0.002)}.\n"


def _heavy_tails(features: Any, delays: Any, folder: Path) -> Iterator[str]:
    path, model = table_data.flights_parquet().train, folder / "model.txt"
    run_peer(
        "lightgbm", path, "delay", model, {"objective": "regression", "num_leaves": 63}, cores=2
    )
    words = ["--loss", "squared", "--label", "delay", "--ignore", "label", "--leaves", 63]
    run_hpcml("trees", "train", path, "-o", folder / "run", "--overwrite", *words, cores=2)
    ours, theirs = (
        np.sqrt(np.mean((each.predict(features) - delays) ** 2))
        for each in (hpcml.load(folder / "run"), lightgbm.Booster(model_file=model))
    )
    yield (
        f"On the delay in minutes, which has a heavy tail, the test RMSE is {ours:.3f} against "
        f"LightGBM's {theirs:.3f}: {at_most(100 * (ours / theirs - 1), 1, '%')}."
    )
