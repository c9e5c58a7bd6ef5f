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


def _streaming(folder: Path) -> Iterator[str]:
    (train, test), model = table_data.flights_vw(), folder / "vw.model"
    options = "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l2 1 -b 22 --loss_function logistic --quiet"
    theirs = run_peer("vw", "-d", train, "-f", model, options, cores=2).seconds
    run_peer("vw", "-d", test, "-t", "-i", model, "-p", folder / "margins", "--quiet", cores=2)
    labels = 2 * table_data.flights_frame(1)["label"] - 1
    their_loss = np.logaddexp(0, -labels * np.loadtxt(folder / "margins")).mean()
    yield table_head(
        "FTRL, 2.7M rows of 12 features", "time", "lead", "test log loss", "its excess"
    )
    yield row("Vowpal Wabbit", f"{theirs:.1f} s", "", f"{their_loss:.5f}", "")
    words = _train(folder, train, "--loss", "logistic", "--solver", "ftrl")
    for what, ranks in (("2 threads", 1), ("2 ranks", 2), ("8 ranks on the 2 cores", 8)):
        run_hpcml(*words, "--validation", test, ranks=ranks, cores=2)
        loss = _last(folder, "validation_loss")
        seconds = run_hpcml(*words, ranks=ranks, cores=2).seconds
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
    crosses = ["--crosses", ",".join(table_data.CROSSES), "--loss", "logistic", "--solver", "ftrl"]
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


def _batch(folder: Path) -> Iterator[str]:
    """hpcml is stopped at the first step at which it has the peer's objective."""
    if not shutil.which("liblinear-train"):
        raise SystemExit("Put LIBLINEAR on the PATH: `apt-get install liblinear-tools`.")
    path, output = table_data.flights_libsvm().train, folder / "model"
    features, labels = load_svmlight_file(path)

    def objective(weights: np.ndarray, intercept: Any) -> float:
        losses = np.logaddexp(0, -labels * (features @ weights + intercept))
        return (losses.sum() + weights @ weights / 2) / len(labels)

    peers = {}
    for name, *options in [("LIBLINEAR",), ("LIBLINEAR at -e 0.0001", "-e", 1e-4)]:
        seconds = run(
            ["liblinear-train", "-q", "-s", 0, "-B", 1, *options, path, output], 2
        ).seconds
        sign = 1 if "label 1" in output.read_text() else -1
        weights = sign * np.loadtxt(output, skiprows=6)
        peers[name] = seconds, objective(weights[:-1], weights[-1])
    seconds = run_peer("sklearn", "logistic", path, "-", output, {}, cores=2).seconds
    peers["scikit-learn"] = (
        seconds,
        objective(np.load(output)["weights"][0], np.load(output)["intercept"]),
    )

    words = _train(folder, path, "--loss", "logistic")
    run_hpcml(*words, "--eval-every", 5, cores=2)
    curve = [step for step in metrics(folder / "run") if "objective" in step]
    yield "\n" + table_head(
        "logistic regression, the same rows", "objective", "its time", "hpcml's to that", "lead"
    )
    for name, (theirs, goal) in peers.items():
        steps = int(next((s for s in curve if s["objective"] <= goal), curve[-1])["step"])
        ours = run_hpcml(*words, "--steps", steps, "--eval-every", 0, cores=2).seconds
        yield row(
            name, f"{goal:.8f}", f"{theirs:.1f} s", f"{ours:.1f} s", at_least(theirs / ours, 2)
        )
    yield row(
        "hpcml, to its end",
        f"{curve[-1]['objective']:.8f}",
        f"{curve[-1]['seconds']:.1f} s",
        "",
        "",
    )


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
                    *_train(folder, folder / name, *common, *options.split()),
                    ranks=4,
                    cores=2,
                    MPIR_CVAR_ENABLE_HEAVY_YIELD="1",
                )
                gap, step = _last(folder, "objective") / best - 1, _last(folder, "step")
                gaps.append(f"{gap:.1e} at step {step:.0f}")
            except RuntimeError as error:
                gaps.append(str(error).partition("Error: ")[2].partition(".")[0])
        yield row(f"`{options}`", *gaps)


def _least_squares(folder: Path) -> Iterator[str]:
    pixels, labels = (split.train for split in table_data.fashion())
    yield (
        "\nPCA has 50 components. The error is hpcml's against scikit-learn's; below 0 is better.\n"
    )
    yield table_head("job", "scikit-learn", "hpcml", "lead", "error", "lead of `fit` on arrays")
    for name, path, target in (
        ("sparse tf-idf", table_data.tf_idf(), 2),
        ("dense float32 fashion", pixels, 1),
    ):
        is_dense = path == pixels
        features, y = (
            (np.load(path), np.load(labels) * 1.0) if is_dense else load_svmlight_file(path)
        )
        jobs = {
            "ridge": ({}, linear_model.Ridge(), hpcml.Ridge()),
            "pca": ({"n_components": 50}, decomposition.PCA(50), hpcml.PCA(components=50)),
        }
        for job, (options, peer, own) in jobs.items():
            theirs = run_peer(
                "sklearn", job, path, labels, folder / "model", options, cores=2
            ).seconds
            words = _train(folder, path, "--loss", "squared", *["--label", labels] * is_dense)
            if job == "pca":
                words = [
                    "pca",
                    "train",
                    path,
                    "-o",
                    folder / "run",
                    "--overwrite",
                    "--components",
                    50,
                ]
            ours = warm(*words, cores=2).seconds
            own.fit(features, y)
            lead = timed(peer.fit, features, y)[0] / timed(own.fit, features, y)[0]
            if job == "pca":
                error = abs(own.explained_variance_ / peer.explained_variance_ - 1).max()
            else:
                values = [
                    ((m.predict(features) - y) ** 2).sum() + m.coef_ @ m.coef_ for m in (own, peer)
                ]
                error = values[0] / values[1] - 1
            times = f"{theirs:.1f} s", f"{ours:.1f} s", at_least(theirs / ours, target)
            yield row(f"{job}, {name}", *times, f"{error:.0e}", f"{lead:.2g}x")
