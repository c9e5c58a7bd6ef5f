import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hpcml.kernels.random import key_of
from hpcml.lda.chain import Chain, distance_from_posterior, posterior_distance
from hpcml.lda.samplers import SAMPLERS, light

DOCUMENTS, ALPHA, BETA = [[0, 0, 1], [1, 2]], [0.4, 0.9], 0.3
SWEEPS = 30_000
NOISE = 0.025  # the distance that so many sweeps leave; a stale table may add no more than that


def distance(sampler, alpha=ALPHA, beta=BETA, others=None):
    chain = Chain(sampler, DOCUMENTS, [0] * 5, alpha, beta, others)
    states = [chain.sweep(key) for key in key_of(np.arange(SWEEPS))]
    return distance_from_posterior(states, DOCUMENTS, ALPHA, BETA)


@pytest.mark.parametrize("name", SAMPLERS)
def test_long_run_frequencies_match_the_enumerated_posterior(name):
    assert posterior_distance(SAMPLERS[name]) < NOISE * (2 if name in ("alias", "light") else 1)


@pytest.mark.parametrize(
    "bias", [{"alpha": [0.55, 0.9]}, {"others": np.array([[1, 0], [0, 0], [0, 0]])}]
)
def test_a_planted_bias_fails_that_test(bias):
    assert distance(SAMPLERS["gibbs"], **bias) > 2 * NOISE


def conditional_p_value(name, n_topics, entries, dtype=None, draws=3000):
    """Of redrawing one token, the only one of word 0, in a document with so many topics."""
    random, beta = np.random.default_rng(entries), 0.05
    listed = np.append(random.choice(n_topics - 1, entries - 1, replace=False), n_topics - 1)
    topics = np.repeat(listed, random.integers(1, 4, entries))
    others = np.zeros((2, n_topics), int)
    others[0, random.choice(n_topics, 12)] = others[0, listed[::3]] = 3
    others[1] = random.integers(5, 50, n_topics)
    alpha = random.uniform(0.2, 1, n_topics) * entries / n_topics * 4
    chain = Chain(
        SAMPLERS[name], [[0] + [1] * len(topics)], [topics[0], *topics], alpha, beta, others, dtype
    )
    in_document = np.bincount(topics, minlength=n_topics)
    exact = (
        (in_document + alpha) * (others[0] + beta) / (others.sum(axis=0) + in_document + 2 * beta)
    )
    expected = draws * exact / exact.sum()
    steps = 40 if name in ("alias", "light") else 1
    drawn = [chain.sweep(key, 1, steps)[0] for key in key_of(entries, np.arange(draws))]
    # Likely topics stand alone. The others are pooled: the document's, and 3 ranges of the rest.
    pools = np.where(in_document > 0, 3, np.arange(n_topics) * 3 // n_topics)
    bins = np.unique(np.where(expected >= 8, 4 + np.arange(n_topics), pools), return_inverse=True)[
        1
    ]
    return stats.chisquare(
        np.bincount(bins[drawn], minlength=bins.max() + 1), np.bincount(bins, expected)
    ).pvalue


@pytest.mark.parametrize(
    ("n_topics", "entries"),
    [
        (17, 15),
        (17, 16),
        (17, 17),
        (16, 7),
        (257, 15),
        (257, 16),
        (257, 17),
        (257, 100),
        (70_000, 17),
        (70_000, 100),
    ],
)
def test_single_draws_match_the_float64_conditional(n_topics, entries):
    assert conditional_p_value("gibbs", n_topics, entries) > 1e-4


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_every_sampler_draws_from_the_conditional(name, dtype):
    assert conditional_p_value(name, 257, 33, dtype) > 1e-4


def test_light_draws_the_same_with_its_topics_interleaved(monkeypatch):
    def topics():
        chain = Chain(SAMPLERS["light"], [np.arange(99) % 7] * 3, [0] * 297, [0.3] * 17, 0.1)
        return [chain.sweep(key).tolist() for key in key_of(np.arange(5))]

    plain = topics()
    monkeypatch.setattr(light, "_TOPICS_IN_CACHE", 0)
    assert topics() == plain


def test_lightlda_proposes_from_the_other_tokens():
    """With the token itself in the document proposal, this would settle at 0.031."""
    others = np.array([[99, 499], [898, 501]])  # word factors of 1 and 5
    chain = Chain(SAMPLERS["light"], [[0, 1, 1, 1]], [0] * 4, [0.1, 0.1], 1.0, others)
    odd_keys = key_of(np.arange(SWEEPS)) | np.uint64(1)  # so the one step is the document's
    assert np.mean([chain.sweep(key, 1, mh_steps=1)[0] for key in odd_keys]) == pytest.approx(
        0.139, abs=0.02
    )


@pytest.mark.parametrize("name", SAMPLERS)
@given(st.sampled_from([1, 2, 7, 8, 16, 17, 300]), st.integers(0, 10**6))
def test_counts_follow_the_topics(name, n_topics, seed):
    random = np.random.default_rng(seed)
    documents = [np.arange(30), *(random.zipf(1.3, n) % 30 for n in random.integers(0, 70, 9))]
    words = np.concatenate(documents)
    chain = Chain(
        SAMPLERS[name], documents, random.integers(n_topics, size=len(words)), [0.3] * n_topics, 0.1
    )
    topics = [chain.sweep(key) for key in key_of(seed, np.arange(5))][-1]
    recount = Chain(SAMPLERS[name], documents, topics, [0.3] * n_topics, 0.1)
    np.testing.assert_array_equal(chain.counts, recount.counts)
    chain.documents.tidy(n_topics)
    in_order = np.sort if name == "light" else np.asarray
    np.testing.assert_array_equal(
        in_order(chain.documents.entries), in_order(recount.documents.entries)
    )
