"""Every solver against scikit-learn's optimum."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import hpcml
from tests.helpers import awkward_table, own_rows

X, QUANTITIES = awkward_table()
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(X))
LABELS = {"squared": QUANTITIES, "logistic": np.sign(QUANTITIES), "hinge": np.sign(QUANTITIES)}


def objective(loss, weights, intercept, l2=1.0, l1=0.0):
    margins, labels = X.astype(float) @ weights.ravel() + intercept, LABELS[loss]
    losses = {
        "squared": (margins - labels) ** 2 / 2,
        "logistic": np.logaddexp(0, -labels * margins),
        "hinge": np.maximum(1 - labels * margins, 0) ** 2,
    }[loss]
    return WEIGHTS @ losses + l2 * (weights**2).sum() / 2 + l1 * abs(weights).sum()


def optimum(loss, l1=0.0):
    """Centring helps the peer, and moves only the intercept."""
    from sklearn.svm import LinearSVC

    centre, total = X.mean(axis=0, dtype=float), WEIGHTS.sum()
    peer = {
        "squared": linear_model.ElasticNet((1 + l1) / total, l1_ratio=l1 / (1 + l1), tol=1e-12)
        if l1
        else linear_model.Ridge(),
        "logistic": linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12),
        "hinge": LinearSVC(dual=False, tol=1e-12, intercept_scaling=100),
    }[loss].fit(X - centre, LABELS[loss], sample_weight=WEIGHTS)
    return objective(loss, peer.coef_, peer.intercept_ - peer.coef_ @ centre, l1=l1)


def fitted(world, loss, features=X, **settings):
    kind = hpcml.Ridge if loss == "squared" else hpcml.LogisticRegression
    own = own_rows(len(X), world)
    model = kind(loss=loss, comm=world.comm, eval_every=0, **settings)
    return model.fit(features[own], LABELS[loss][own], WEIGHTS[own])


def gap(model, loss, l1=0.0):
    return objective(loss, model.coef_, model.intercept_, l1=l1) / optimum(loss, l1) - 1


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("solver", "loss", "l1"),
    [
        ("exact", "squared", 0),
        ("lbfgs", "squared", 0),
        ("lbfgs", "squared", 300),
        ("lbfgs", "logistic", 0),
        ("lbfgs", "hinge", 0),
        ("admm", "squared", 300),
        ("admm", "logistic", 0),
        ("gd", "hinge", 0),
    ],
)
def test_the_optimum_is_reached(world, solver, loss, l1):
    model = fitted(world, loss, solver=solver, l1=l1)
    assert abs(gap(model, loss, l1)) < 1e-6 and model.n_iter_ < 2000
    assert model.coef_.ravel()[3] == 0 and (model.coef_ == 0).sum() == 1 + bool(l1)


@pytest.mark.mpi
@pytest.mark.parametrize("solver", ["exact", "lbfgs"])
def test_sparse_rows_give_the_same(world, solver):
    assert abs(gap(fitted(world, "squared", sparse.csr_array(X), solver=solver), "squared")) < 1e-6


@pytest.mark.mpi
def test_repeated_averages_beat_a_single_one(world):
    repeated = gap(
        fitted(world, "logistic", solver="average", steps=300, local_steps=2), "logistic"
    )
    single = gap(fitted(world, "logistic", solver="average", steps=1, local_steps=600), "logistic")
    assert 0 <= repeated < 0.05
    assert world.size == 1 or single > 3 * repeated


@pytest.mark.mpi
@pytest.mark.parametrize("solver", ["gd", "average", "ftrl"])
def test_divergence_is_an_error_and_saves_no_model(world, folder, solver):
    with pytest.raises(hpcml.InputError, match="diverged"):
        fitted(world, "squared", solver=solver, step_size=1e4, steps=9, run=folder / "run")
    assert not list(folder.glob("run/snapshot*"))


@pytest.mark.mpi
@pytest.mark.parametrize("solver", ["lbfgs", "admm", "average"])
def test_a_resumed_run_keeps_its_optimiser(world, folder, solver):
    whole = fitted(world, "logistic", solver=solver, steps=6)
    fitted(world, "logistic", solver=solver, steps=3, run=folder)
    resumed = fitted(world, "logistic", solver=solver, steps=6, run=folder)
    np.testing.assert_array_equal(resumed.coef_, whole.coef_)


@pytest.mark.mpi
def test_a_grid_chooses_by_held_out_rows_and_equals_its_single_fits(world):
    grid = fitted(world, "logistic", l2=[1e-3, 1e5], l1=[0, 1e3], holdout=0.3)
    assert (grid.l2_, grid.l1_) == (1e-3, 0)
    for score in grid.grid_:
        [alone] = fitted(world, "logistic", l2=score["l2"], l1=score["l1"], holdout=0.3).grid_
        assert score == pytest.approx(alone, rel=1e-5)


def test_without_an_intercept_or_a_penalty():
    for solver in ("exact", "lbfgs"):
        model = hpcml.Ridge(intercept=False, l2=0, solver=solver).fit(X[:, :4], QUANTITIES)
        truth = np.linalg.lstsq(X[:, :4].astype(float), QUANTITIES)[0]
        np.testing.assert_allclose(model.coef_, truth, rtol=1e-4)
        assert model.intercept_ == 0


def test_collinear_columns_without_a_penalty():
    twice = np.column_stack([X, X[:, 0]])
    expected = hpcml.Ridge(l2=0).fit(X, QUANTITIES).predict(X)
    np.testing.assert_allclose(
        hpcml.Ridge(l2=0).fit(twice, QUANTITIES).predict(twice), expected, atol=1e-6
    )


def test_each_class_is_told_from_the_rest():
    labels = np.array(["low", "middle", "high"])[np.digitize(QUANTITIES, [-1, 1])]
    model = hpcml.LogisticRegression().fit(X, labels)
    for scores, label in zip(model.decision_function(X).T, model.classes_, strict=True):
        alone = hpcml.LogisticRegression().fit(X, labels == label)
        np.testing.assert_allclose(scores, alone.decision_function(X), atol=1e-6)


def test_an_unfinished_run_says_so(notes):
    hpcml.LogisticRegression(steps=2).fit(X, LABELS["logistic"])
    assert "not converged in 2 steps" in notes.text
