import numpy as np
import pytest
from scipy import sparse
from sklearn import decomposition

import hpcml
from tests.helpers import awkward_table, own_rows


def assert_agrees(model, features, components):
    dense = (features.toarray() if sparse.issparse(features) else features).astype(float)
    peer = decomposition.PCA(components, svd_solver="full").fit(dense)
    np.testing.assert_allclose(model.explained_variance_, peer.explained_variance_, rtol=1e-6)
    np.testing.assert_allclose(
        model.explained_variance_ratio_, peer.explained_variance_ratio_, rtol=1e-6
    )
    scores = peer.transform(dense)
    assert (abs(model.transform(features) - scores) < 0.05 * scores.std(axis=0)).all()


def word_counts(rows=601, width=503):
    random = np.random.default_rng(0)
    return sparse.csr_array(random.poisson(3 / np.arange(1, width + 1) ** 0.7, (rows, width)))


@pytest.mark.mpi
@pytest.mark.parametrize("method", ["covariance", "krylov"])
@pytest.mark.parametrize(
    ("features", "components"),
    [(awkward_table()[0], 6), (sparse.csr_array(awkward_table()[0]), 6), (word_counts(), 19)],
)
def test_it_agrees_with_scikit_learn(world, method, features, components):
    own = features[own_rows(features.shape[0], world)]
    model = hpcml.PCA(components=components, method=method, comm=world.comm).fit(own)
    assert_agrees(model, features, components)


def test_a_flat_spectrum_needs_restarts():
    features = np.random.default_rng(0).normal(size=(1500, 900))
    model = hpcml.PCA(components=5, method="krylov", tolerance=1e-11).fit(features)
    assert model.n_iter_ > 36
    assert_agrees(model, features, 5)


def test_an_eigenvalue_with_more_copies_than_a_block():
    spectrum = np.concatenate([np.full(25, 9.0), np.linspace(4, 1, 375)])
    features = np.vstack([np.diag(spectrum), -np.diag(spectrum)])
    model = hpcml.PCA(components=30, method="krylov").fit(sparse.csr_array(features))
    np.testing.assert_allclose(model.explained_variance_, 2 * spectrum[:30] ** 2 / 799, rtol=1e-6)


def test_fewer_dimensions_than_components():
    random = np.random.default_rng(0)
    features = random.normal(size=(100, 3)) @ random.normal(size=(3, 200))
    model = hpcml.PCA(components=20, method="krylov").fit(features)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(20), atol=1e-9)
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(features)), features, atol=1e-9
    )


def test_a_resumed_search_goes_on(tmp_path):
    whole = hpcml.PCA(components=9, method="krylov").fit(word_counts())
    for steps in (2, 100):
        resumed = hpcml.PCA(components=9, method="krylov", steps=steps, run=tmp_path).fit(
            word_counts()
        )
    np.testing.assert_array_equal(resumed.components_, whole.components_)


def test_too_many_components_are_refused():
    with pytest.raises(hpcml.InputError, match="Ask for fewer"):
        hpcml.PCA(components=8).fit(awkward_table()[0])
