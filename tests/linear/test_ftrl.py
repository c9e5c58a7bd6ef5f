import numpy as np
import pytest
from sklearn.metrics import log_loss

import hpcml
from hpcml.data.tabular.rows import Examples
from hpcml.kernels.matrix import Matrix
from hpcml.linear import ftrl
from hpcml.linear.losses import LOGISTIC
from tests import helpers


def test_the_kernel_is_the_papers_algorithm():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(200, 5)), random.integers(2, size=200)
    (z, n), rate, l1, l2 = np.zeros((2, 5)), 0.1, 0.5, 2.0
    for row, label in zip(rows, labels, strict=True):
        weights = -(abs(z) > l1).astype(float) * (z - np.sign(z) * l1) / ((1 + n**0.5) / rate + l2)
        gradient = (1 / (1 + np.exp(-row @ weights)) - label) * row
        z += gradient - ((n + gradient**2) ** 0.5 - n**0.5) / rate * weights
        n += gradient**2
    batch = Examples(Matrix.dense(rows), labels.astype(float), np.ones(200))
    rule = ftrl.Rule(LOGISTIC, 1.0, 1 / rate, l1, l2)
    deltas, _ = ftrl.learn(batch, np.zeros((6, 2), np.float32), [rule], False, 1)
    np.testing.assert_allclose(deltas[:5], np.column_stack([z, n]), rtol=1e-5)


def write_clicks(path, rows, seed=0):
    """With a number that is far from zero, and has a large spread."""
    effects, random = np.random.default_rng(9).normal(size=(2, 50)), np.random.default_rng(seed)
    (site, ad), price = random.zipf(1.5, (2, rows)) % 50, random.normal(size=rows)
    clicks = random.logistic(size=rows) < effects[0, site] + effects[1, ad] + price - 1
    lines = zip(clicks, site, ad, 1e6 + 1e3 * price, strict=True)
    path.write_text(
        "click,site,ad,price\n" + "".join(f"{c:d},s{s},a{a},{p}\n" for c, s, a, p in lines)
    )
    return clicks


@pytest.fixture
def clicks(world, folder):
    world.on_root(lambda: write_clicks(folder / "train.csv", 30_011))
    labels = world.on_root(lambda: write_clicks(folder / "test.csv", 5003, seed=1))
    return folder / "train.csv", lambda model: log_loss(
        labels, model.predict_proba(folder / "test.csv")
    )


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "asp", "bsp"])
def test_one_pass_comes_near_the_optimum(world, clicks, sync):
    path, loss_of = clicks
    model = hpcml.LogisticRegression(solver="ftrl", sync=sync, comm=world.comm, hash_bits=16)
    model.set_params(validation=path.with_name("test.csv")).fit(path)
    assert loss_of(model) < 1.02 * loss_of(hpcml.LogisticRegression().fit(path))
    assert model.grid_[0]["validation_loss"] == pytest.approx(loss_of(model))


@pytest.mark.mpi
def test_ranks_with_their_own_arrays(world):
    features, quantities = helpers.awkward_table(9001)
    order = np.random.default_rng(0).permutation(9001)
    own = order[helpers.own_rows(9001, world)]
    model = hpcml.Ridge(solver="ftrl", passes=3, comm=world.comm).fit(
        features[own], 1e5 + quantities[own]
    )
    best = hpcml.Ridge().fit(features, quantities).score(features, quantities)
    assert model.score(features, 1e5 + quantities) > best - 0.01


def test_a_resumed_run_keeps_its_state_on_any_ranks(clicks, folder):
    path, loss_of = clicks
    whole = hpcml.LogisticRegression(solver="ftrl", passes=2).fit(path)
    words = ["linear", "train", path, "--loss", "logistic", "--solver", "ftrl", "--passes", 2]
    for run in ("same", "other"):
        stopped = hpcml.LogisticRegression(solver="ftrl", max_seconds=0, run=folder / run).fit(path)
    assert stopped.n_iter_ == 1
    resumed = hpcml.LogisticRegression(solver="ftrl", passes=2, run=folder / "same").fit(path)
    np.testing.assert_array_equal(resumed.coef_, whole.coef_)
    helpers.hpcml(*words, "-o", folder / "other", ranks=3)
    other = hpcml.load(folder / "other")
    assert other.n_iter_ == 1 + -(-(whole.n_iter_ - 1) // 3)
    assert loss_of(other) == pytest.approx(loss_of(whole), rel=0.005)


def test_a_class_that_the_sample_lacks_is_found(tmp_path):
    lines = ["no,a\n"] * 50_000
    lines[20_000:20_200] = ["yes,b\n"] * 200
    (path := tmp_path / "rare.csv").write_text("label,kind\n" + "".join(lines))
    model = hpcml.LogisticRegression(solver="ftrl", passes=3).fit(path)
    assert list(model.classes_) == ["no", "yes"]


def test_rows_sorted_by_class_are_refused():
    features, quantities = helpers.awkward_table(9001)
    with pytest.raises(hpcml.InputError, match="Shuffle them"):
        hpcml.LogisticRegression(solver="ftrl").fit(features, quantities > 0)


def test_auto_streams_a_model_that_is_too_wide(clicks, notes):
    assert hpcml.LogisticRegression(hash_bits=27).fit(clicks[0]).solver_ == "ftrl"
    assert "streamed" in notes.text
