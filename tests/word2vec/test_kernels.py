"""The kernels against their naive twins."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcml.data.build import as_corpus
from hpcml.data.inputs import find_input
from hpcml.data.settings import CorpusSettings
from hpcml.kernels.random import key_of
from hpcml.kernels.vector import round_up
from hpcml.parallel.exchange import open_exchange
from hpcml.parallel.world import World
from hpcml.word2vec import histogram, skipgram
from hpcml.word2vec.copies import ThreadCopies, spare_rows
from hpcml.word2vec.settings import Word2VecSettings
from hpcml.word2vec.windows import Noise, Windows
from tests.helpers import own_rows, zipf_documents

WORDS = 40


@given(st.integers(1, 35), st.integers(1, 14), st.integers(0, 99))
def test_a_window_takes_the_gradient_step(dim, negative, seed):
    random, rate = np.random.default_rng(seed), 1e-3
    rows = np.zeros((2 * WORDS, round_up(dim)), np.float32)
    rows[:, :dim] = random.normal(size=(2 * WORDS, dim)) / dim**0.25
    words = random.integers(WORDS, size=5, dtype=np.int32)
    noise = random.integers(WORDS, size=9, dtype=np.int32)
    steps = np.zeros(rows.shape)
    targets = WORDS + np.append(words[1], np.resize(np.roll(noise, -4), negative))
    for context in np.delete(words, 1):
        errors = (np.arange(1 + negative) == 0) - 1 / (1 + np.exp(-rows[targets] @ rows[context]))
        steps[context] += errors @ rows[targets]
        np.add.at(steps, targets, np.outer(errors, rows[context]))
    before, places = rows.copy(), np.arange(2 * WORDS, dtype=np.int32).reshape(2, -1)
    batch = skipgram.Batch(
        Windows(words, np.array([[1, 0, 5]], np.uint32)), noise, 4, negative, rate, 0.0, key_of(0)
    )
    skipgram.train(skipgram.Block(rows, places, rows.shape[1]), batch, 3)
    np.testing.assert_allclose((rows - before) / rate, steps, atol=0.03 * abs(steps).max())


@pytest.mark.parametrize(("variance", "merged"), [(0, 1 + 2 + 3), (1e9, (1 + 2 + 3) / 3)])
def test_threads_changes_add_up_until_a_row_has_settled_and_are_then_averaged(variance, merged):
    uses, keys = np.float32([[1000, 1] * 10] * 2), np.arange(40)
    rows = np.zeros((40 + spare_rows(8, 40, 3), 8), np.float32)
    rows[:40] = before = np.random.default_rng(0).normal(size=(40, 8))
    copies = ThreadCopies(skipgram.Block.of(rows, keys, keys, uses.shape, 8), uses, 8, 3)
    for thread in range(3):
        rows[copies.renewed(thread).places.reshape(-1)] += thread + 1
    np.testing.assert_array_equal(rows[:40:2], np.float32(before[::2]))
    copies.merge(0.1, variance, World())
    np.testing.assert_allclose(rows[:40] - before, np.tile([[merged], [6]], (20, 8)), atol=0.1)


def test_windows_stay_in_their_documents_and_thin_out_words():
    starts, tokens = np.arange(0, 60_001, 20), np.arange(60_000, dtype=np.int32) % 2
    words, spans = Windows.of_text(starts, tokens, 0, np.ones(2, np.float32), (1, 3), key_of(0))
    centres, firsts, ends = spans.T.astype(int)
    assert (firsts // 20 == centres // 20).all() and ((ends - 1) // 20 == centres // 20).all()
    assert np.bincount((centres - firsts)[centres % 20 > 2]) / 51_000 == pytest.approx(
        [0, 1 / 3, 1 / 3, 1 / 3], abs=0.01
    )
    words, _ = Windows.of_text(starts, tokens, 0, np.float32([0.1, 1]), (1, 3), key_of(0))
    assert np.bincount(words) == pytest.approx([3000, 30_000], abs=200)


def test_noise_follows_the_counts_to_the_power_three_quarters():
    counts = np.array([10_000, 0, 81, 16, 1])
    pool = Noise(counts).pool(103_600, key_of(0))
    assert np.bincount(pool) == pytest.approx(100 * counts**0.75, abs=2)
    assert np.bincount(pool[:10_360]) == pytest.approx(10 * counts**0.75, abs=50)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("most", "smoothing", "memory"), [(99, True, 2**30), (4, False, 2**11), (4, True, 2**30)]
)
def test_pairs_are_drawn_as_often_as_they_were_counted(world, most, smoothing, memory):
    documents = [words for words in zipf_documents(211, words=13, length=6) if words]
    given = find_input(documents[own_rows(len(documents), world)], CorpusSettings(), world)
    settings = Word2VecSettings(window=2, smoothing=smoothing)
    with as_corpus(given, world) as corpus, open_exchange(world, 4) as exchange:
        numbers = {word: number for number, word in enumerate(corpus.vocabulary().tolist())}
        counted = histogram.count_pairs(
            corpus, np.ones(13, np.float32), most, memory, settings, exchange
        )
    pairs = Counter()
    for words in documents:
        for distance in (1, 2):
            for a, b in zip(words, words[distance:], strict=False):
                pairs.update([(numbers[a], numbers[b]), (numbers[b], numbers[a])] * (3 - distance))
    expected = np.array([[pairs[a, b] for b in range(13)] for a in range(13)], float)
    lost = expected * (np.argsort(np.argsort(-expected, kind="stable")) >= most)
    expected += smoothing * np.outer(lost.sum(axis=1), lost.sum(axis=0)) / max(lost.sum(), 1) - lost

    drawn = np.zeros((13, 13))
    words = counted.windows(round(200_000 * counted.share), 2, key_of(world.rank)).words.reshape(
        -1, 4
    )
    np.add.at(drawn, (words[:, :1], words[:, 1:]), 1)
    assert abs(world.sum(drawn) / drawn.sum() - expected / expected.sum()).sum() < 0.02
