"""Linear models and PCA against Vowpal Wabbit, LIBLINEAR and scikit-learn."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import decomposition, linear_model
from sklearn.datasets import load_svmlight_file

import hpcml
from benchmarks import table_data
from benchmarks.measure import (
    Race,
    at_least,
    at_most,
    metrics,
    row,
    run,
    run_hpcml,
    run_peer,
    table_head,
    timed,
    warm,
)

_FTRL = "--loss", "logistic", "--solver", "ftrl"
_LIBLINEAR = {"LIBLINEAR": [], "LIBLINEAR at -e 0.0001": ["-e", 1e-4]}


def measure(folder: Path) -> Iterator[str]:
    yield "Whole commands from file to model, on two cores, unless a row says otherwise.\n"
    yield from _streaming(folder)
    yield from _batch(folder)
    yield from _baselines(folder)
    yield from _least_squares(folder)


def _train(folder: Path, path: Path, *options: Any) -> list[Any]:
    return ["linear", "train", path, "-o", folder / "run", "--overwrite", *options]


def _last(folder: Path, name: str) -> float:
    return metrics(folder / "run")[-1][name]


def races(folder: Path) -> Iterator[Race]:
    (theirs, their_loss), (ours, loss) = _vowpal_wabbit(folder), _ftrl(folder, 1)
    yield Race("FTRL", 2, "Vowpal Wabbit", theirs, ours, "log loss", (their_loss, loss))
    yield next(_logistic_races(folder, ["LIBLINEAR"], 100))
    yield from (race for race, _ in _least_squares_races(folder, table_data.tf_idf(), "sparse"))


def _vowpal_wabbit(folder: Path) -> tuple[float, float]:
    """Its seconds, and its test loss."""
    (train, test), model = table_data.flights_vw(), folder / "vw.model"
    options = "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l2 1 -b 22 --loss_function logistic --quiet"
    seconds = run_peer("vw", "-d", train, "-f", model, options, cores=2).seconds
    run_peer("vw", "-d", test, "-t", "-i", model, "-p", folder / "margins", "--quiet", cores=2)
    labels = 2 * table_data.flights_frame(1)["label"] - 1
    return seconds, np.logaddexp(0, -labels * np.loadtxt(folder / "margins")).mean()


def _ftrl(folder: Path, ranks: int) -> tuple[float, float]:
    """Likewise."""
    train, test = table_data.flights_vw()
    words = _train(folder, train, *_FTRL)
    run_hpcml(*words, "--validation", test, ranks=ranks, cores=2)
    loss = _last(folder, "validation_loss")
    return run_hpcml(*words, ranks=ranks, cores=2).seconds, loss


def _streaming(folder: Path) -> Iterator[str]:
    train, (theirs, their_loss) = table_data.flights_vw().train, _vowpal_wabbit(folder)
    yield table_head(
        "FTRL, 2.7M rows of 12 features", "time", "lead", "test log loss", "its excess"
    )
    yield row("Vowpal Wabbit", f"{theirs:.1f} s", "", f"{their_loss:.5f}", "")
    words = _train(folder, train, *_FTRL)
    for what, ranks in (("2 threads", 1), ("2 ranks", 2), ("8 ranks on the 2 cores", 8)):
        seconds, loss = _ftrl(folder, ranks)
        times = [f"{seconds:.1f} s", at_least(theirs / seconds, 2)] if ranks < 8 else ["", ""]
        yield row(
            f"hpcml, {what}",
            *times,
            f"{loss:.5f}",
            at_most(100 * (loss / their_loss - 1), 0.5, "%"),
        )

    yield "\n" + table_head("FTRL on other input", "time", "a rank's peak memory")
    small = run_hpcml(*words, cores=2)
    large = run_hpcml(*words, *[train] * 9, cores=2)
    crosses = ["--crosses", ",".join(table_data.CROSSES), *_FTRL]
    words = _train(folder, table_data.flights_csv().train, *crosses)
    for what, cost in {
        "those rows": small,
        "ten times as many": large,
        "those rows as CSV, with `--crosses`": warm(*words, cores=2),
        "2^29 slots on 4 ranks, where a share is 1 GiB": run_hpcml(
            *words, "--hash-bits", 29, ranks=4, cores=2
        ),
    }.items():
        yield row(what, f"{cost.seconds:.1f} s", f"{cost.peak_bytes / 2**30:.2f} GiB")


def _logistic_races(folder: Path, peers: list[str], most_steps: int) -> Iterator[Race]:
    """hpcml is stopped at the first step at which it has the peer's objective."""
    if not shutil.which("liblinear-train"):
        raise SystemExit("Put LIBLINEAR on the PATH: `apt-get install liblinear-tools`.")
    path, output = table_data.flights_libsvm().train, folder / "model"
    features, labels = load_svmlight_file(path)

    def objective(weights: np.ndarray, intercept: Any) -> float:
        losses = np.logaddexp(0, -labels * (features @ weights + intercept))
        return (losses.sum() + weights @ weights / 2) / len(labels)

    words = _train(folder, path, "--loss", "logistic")
    run_hpcml(*words, "--eval-every", 5, "--steps", most_steps, cores=2)
    curve = [step for step in metrics(folder / "run") if "objective" in step]
    for name in peers:
        if name in _LIBLINEAR:
            command = ["liblinear-train", "-q", "-s", 0, "-B", 1, *_LIBLINEAR[name], path, output]
            theirs = run(command, 2).seconds
            weights = (1 if "label 1" in output.read_text() else -1) * np.loadtxt(
                output, skiprows=6
            )
            goal = objective(weights[:-1], weights[-1])
        else:
            theirs = run_peer("sklearn", "logistic", path, "-", output, {}, cores=2).seconds
            goal = objective(np.load(output)["weights"][0], np.load(output)["intercept"])
        last = next((step for step in curve if step["objective"] <= goal), curve[-1])
        ours = run_hpcml(*words, "--steps", int(last["step"]), "--eval-every", 0, cores=2).seconds
        qualities = goal, last["objective"]
        yield Race("logistic regression", 2, name, theirs, ours, "objective", qualities)


def _batch(folder: Path) -> Iterator[str]:
    names = "logistic regression, the same rows", "objective", "its time", "hpcml's to that", "lead"
    yield "\n" + table_head(*names)
    for race in _logistic_races(folder, [*_LIBLINEAR, "scikit-learn"], 2000):
        times = f"{race.theirs:.1f} s", f"{race.ours:.1f} s", at_least(race.lead, 2)
        yield row(race.peer, f"{race.qualities[0]:.8f}", *times)


def _baselines(folder: Path) -> Iterator[str]:
    flights = table_data.flights_frame(1).drop(columns="delay")[:30_000]
    flights.to_csv(folder / "shuffled.csv", index=False)
    flights.sort_values("label").to_csv(folder / "sorted.csv", index=False)
    yield "\nThe objective's relative gap to the optimum: 30,000 flights, one-hot, on 4 ranks.\n"
    yield table_head("solver", "rows shuffled", "sorted by label")
    common = ["--loss", "logistic", "--categorical", "month,weekday,hour"]
    run_hpcml(*_train(folder, folder / "sorted.csv", *common, "--tolerance", 1e-12))
    best = _last(folder, "objective")
    for options in (
        "--solver lbfgs",
        "--solver admm",
        "--solver gd",
        "--solver average --steps 250",
        "--solver average --steps 1 --local-steps 4000",
    ):
        gaps = []
        for name in ("shuffled.csv", "sorted.csv"):
            try:
                run_hpcml(
                    *_train(folder, folder / name, *common, *options.split()), ranks=4, cores=2
                )
                gap, step = _last(folder, "objective") / best - 1, _last(folder, "step")
                gaps.append(f"{gap:.1e} at step {step:.0f}")
            except RuntimeError as error:
                gaps.append(str(error).partition("Error: ")[2].partition(".")[0])
        yield row(f"`{options}`", *gaps)


def _least_squares_races(folder: Path, path: Path, kind: str) -> Iterator[tuple[Race, float]]:
    """Each with the lead of `fit` on arrays."""
    labels, is_dense = table_data.fashion()[1].train, path.suffix == ".npy"
    x, y = (np.load(path), np.load(labels) * 1.0) if is_dense else load_svmlight_file(path)

    def race(job: str, options: dict, words: list, measure: str, quality: Any, *models: Any) -> Any:
        theirs = run_peer("sklearn", job.lower(), path, labels, folder / "model", options, cores=2)
        times = theirs.seconds, warm(*words, cores=2).seconds
        peer, _, own = (timed(model.fit, x, y)[0] for model in (*models, models[-1]))
        qualities = list(map(quality, models))
        return Race(f"{job}, {kind}", 2, "scikit-learn", *times, measure, qualities), peer / own

    def objective(model: Any) -> float:
        return (((model.predict(x) - y) ** 2).sum() + model.coef_ @ model.coef_) / len(y)

    def explained(model: Any) -> float:
        return model.explained_variance_.sum()

    words = _train(folder, path, "--loss", "squared", *["--label", labels] * is_dense)
    yield race("ridge", {}, words, "objective", objective, linear_model.Ridge(), hpcml.Ridge())
    words = ["pca", *_train(folder, path, "--components", 50)[1:]]
    models = decomposition.PCA(50), hpcml.PCA(components=50)
    yield race("PCA", {"n_components": 50}, words, "explained variance", explained, *models)


def _least_squares(folder: Path) -> Iterator[str]:
    yield "\nPCA has 50 components. The error is of hpcml's objective or explained variance.\n"
    yield table_head("job", "scikit-learn", "hpcml", "lead", "error", "lead of `fit` on arrays")
    for kind, path, target in (
        ("sparse tf-idf", table_data.tf_idf(), 2),
        ("dense float32 fashion", table_data.fashion()[0].train, 1),
    ):
        for race, in_memory in _least_squares_races(folder, path, kind):
            times = f"{race.theirs:.1f} s", f"{race.ours:.1f} s", at_least(race.lead, target)
            error = race.qualities[1] / race.qualities[0] - 1
            yield row(race.job, *times, f"{error:.0e}", f"{in_memory:.2g}x")
