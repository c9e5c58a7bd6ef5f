import io

import lightgbm
import numpy as np
import pandas as pd
import pytest

from hpcml import load
from tests.helpers import hpcml
from tests.trees.test_trees import as_categories, table


@pytest.fixture(scope="module")
def csv(tmp_path_factory):
    frame, quantity = table(503)
    frame["id"] = ["=1+1", *(f"row {n}" for n in range(1, 503))]
    frame["label"] = np.where(quantity > 0, "yes, often", "no")
    frame.to_csv(path := tmp_path_factory.mktemp("table") / "table.csv", index=False)
    return path


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize(("learner", "steps"), [("linear", "--steps"), ("trees", "--trees")])
def test_stop_go_on_and_predict_on_other_ranks(csv, tmp_path, learner, steps):
    words = [learner, "train", csv, "-o", tmp_path, "--loss", "logistic", steps, 40]
    hpcml(*words, "--max-seconds", 0, ranks=2, status=75)
    assert "from step 1" in hpcml(*words).stderr
    predictions = read(hpcml(learner, "predict", tmp_path, csv, ranks=3).stdout)
    assert list(predictions) == ["id", "prediction", "p(no)", "p(yes, often)"]
    assert predictions["id"].tolist() == ["'=1+1", *pd.read_csv(csv)["id"][1:]]
    assert (predictions["prediction"] == pd.read_csv(csv)["label"]).mean() > 0.7
    np.testing.assert_allclose(
        predictions.iloc[:, 2:], load(tmp_path).predict_proba(csv), rtol=1e-6
    )
    assert f"is a run of {learner}" in hpcml("pca", "scree", tmp_path, status=2).stderr


def test_a_grid_is_printed_and_its_weights_are_written(csv, tmp_path):
    output = hpcml(
        "linear", "train", csv, "-o", tmp_path, "--loss", "hinge", "--l2", "1e6,1"
    ).stdout
    assert read(output, sep="\t")["chosen"].tolist() == ["no", "yes"]
    weights = read(hpcml("linear", "weights", tmp_path).stdout, index_col=0)["weight"]
    model = load(tmp_path)
    assert weights["(intercept)"] == pytest.approx(model.intercept_[0])
    assert weights["kind=k1"] == pytest.approx(
        model.coef_[0, model.feature_names().index("kind=k1")]
    )


def test_importances_and_export(csv, tmp_path):
    hpcml(
        "trees",
        "train",
        csv,
        "-o",
        tmp_path,
        "--loss",
        "squared",
        "--label",
        "a",
        "--ignore",
        "label",
        "--trees",
        5,
    )
    assert hpcml("trees", "importances", tmp_path).stdout.endswith("constant\t0.000%\t0\n")
    booster = lightgbm.Booster(model_str=hpcml("trees", "export", tmp_path).stdout)
    features = as_categories(pd.read_csv(csv))[booster.feature_name()]
    np.testing.assert_allclose(booster.predict(features), load(tmp_path).predict(csv))


def test_components_as_csv_as_a_matrix_and_as_a_plot(tmp_path):
    np.save(path := tmp_path / "x.npy", np.random.default_rng(0).normal(size=(101, 5)))
    hpcml("pca", "train", path, "-o", run := tmp_path / "run", "--components", 5)
    hpcml("pca", "transform", run, path, "-o", tmp_path / "out.npy", ranks=2)
    components = read(hpcml("pca", "transform", run, path, ranks=2).stdout, index_col="id")
    assert components.index.tolist() == list(range(1, 102))
    np.testing.assert_allclose(components, np.load(tmp_path / "out.npy"))
    assert hpcml("pca", "scree", run, "-o", tmp_path / "scree.png").stdout.endswith("100.0000%\n")
    assert (tmp_path / "scree.png").read_bytes().startswith(b"\x89PNG")
