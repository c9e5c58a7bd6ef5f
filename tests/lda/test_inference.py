from itertools import combinations

import numpy as np
import pytest

from hpcml import LDA
from hpcml.data.corpus import Chunk
from hpcml.kernels.ragged import starts_of
from hpcml.lda.analysis.inference import infer
from tests.helpers import zipf_documents


@pytest.fixture(scope="module", params=[5, 300])
def model(request):
    return LDA(topics=request.param, sweeps=20, alpha=2 / request.param, beta=0.02).fit(
        zipf_documents(200, 900)
    )


def naive_shares(phi, alpha):
    """Dense, in float64, a token at a time. `phi` has a row for each token."""
    shares = phi / phi.sum(axis=1, keepdims=True)
    for _ in range(20):
        shares = phi * (shares.sum(axis=0) - shares + alpha)
        shares /= shares.sum(axis=1, keepdims=True)
    return (shares.sum(axis=0) + alpha) / (len(phi) + alpha.sum())


def phi_of(model, document):
    phi, ids = model.components_ / model.components_.sum(axis=1, keepdims=True), model.vocabulary_
    return phi.T[[ids.index(word) for word in document if word in ids]]


def test_shares_and_perplexity_match_the_dense_computation(model):
    documents = zipf_documents(40, 1000, seed=1)
    phis = [phi_of(model, document) for document in documents]
    naive = np.array([naive_shares(phi, model.alpha_) for phi in phis])
    # A token's own part in the beta term is not left out, which shows where beta is most of phi.
    assert np.abs(model.transform(documents) - naive).sum(axis=1).mean() < 0.03
    scores = np.concatenate(
        [np.log(phi[1::2] @ naive_shares(phi[::2], model.alpha_)) for phi in phis]
    )
    assert model.perplexity(documents) == pytest.approx(np.exp(-scores.mean()), rel=0.002)


def test_a_document_gets_the_same_shares_in_any_company(model):
    documents = zipf_documents(9, seed=2)
    shares = model.transform(documents)
    np.testing.assert_array_equal(model.transform(documents[::-1])[::-1], shares)
    np.testing.assert_array_equal(model.transform([documents[4][::-1]])[0], shares[4])
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)


def test_documents_without_known_words_get_the_prior(model):
    np.testing.assert_allclose(
        model.transform([[], ["unheard"]]), [model.alpha_ / model.alpha_.sum()] * 2
    )


def test_top_topics_and_small_fetches_agree_with_the_dense_shares(model):
    chunk = Chunk(0, 0, starts_of([3, 0, 1, 2]), np.array([200, 1, 200, 150, 7, 9], np.int32))
    whole = model._model.model()
    [shares] = infer(whole, chunk)
    dense = shares.dense(model.alpha_)
    parts = [each.dense(model.alpha_) for each in infer(whole._replace(max_cells=1), chunk)]
    assert len(parts) > 2
    np.testing.assert_array_equal(np.concatenate(parts), dense)
    topics, values = shares.top(model.alpha_, 4)
    np.testing.assert_array_equal(topics, np.argsort(-dense, axis=1, kind="stable")[:, :4])
    np.testing.assert_array_equal(values, np.take_along_axis(dense, topics, axis=1))


def test_coherence_matches_its_definition(model):
    documents = zipf_documents(60, 900, seed=3)
    sets = [known for document in documents if (known := set(document) & set(model.vocabulary_))]

    def npmi(pair):
        both, *each = (
            np.mean([words <= held for held in sets]) for words in (set(pair), {pair[0]}, {pair[1]})
        )
        return -1 if both == 0 else 1 if both == 1 else np.log(both / np.prod(each)) / -np.log(both)

    naive = [
        np.mean(list(map(npmi, combinations(top, 2))) or np.nan) for top in model.top_words()[:20]
    ]
    np.testing.assert_allclose(model.coherence(documents)[:20], naive, atol=1e-12)
