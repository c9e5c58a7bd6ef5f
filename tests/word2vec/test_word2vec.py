import numpy as np
import pytest
from gensim.models import KeyedVectors
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import hpcml
from tests import helpers
from tests.helpers import THEMES, own_rows, themed_texts

TEXTS = themed_texts(2003)
SMALL = {"dim": 21, "subsample": 0, "threads": 1, "epochs": 3}


def separation(model):
    """The least cosine within a theme, less the greatest between two."""
    vectors = np.array([model.vector(word) for theme in THEMES for word in theme])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    is_within = np.kron(np.eye(4), np.ones((7, 7))) == 1
    return (vectors @ vectors.T)[is_within].min() - (vectors @ vectors.T)[~is_within].max()


def fitted(world, texts=TEXTS, **settings):
    return hpcml.Word2Vec(comm=world.comm, **SMALL | settings).fit(
        texts[own_rows(len(texts), world)]
    )


@pytest.mark.mpi
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sync": "asp", "negative": 8},
        {"pairs": "histogram"},
        {"partition": "columns"},
        {"threads": 2},
    ],
    ids=str,
)
def test_themes_are_found(world, settings):
    least = 0.2 if "partition" in settings else 0.4  # by columns, seeds give 0.27 to 0.57
    assert separation(fitted(world, **settings)) > least


@pytest.mark.mpi
@pytest.mark.parametrize("dim", [2, 70])
def test_by_columns_any_ranks_give_the_same_vectors(world, dim):
    texts, settings = TEXTS[:211], {"partition": "columns", "dim": dim, "epochs": 1}
    alone = hpcml.Word2Vec(**SMALL | settings).fit(texts)
    np.testing.assert_allclose(
        fitted(world, texts, threads=2, **settings).vectors_, alone.vectors_, atol=1e-4
    )


@pytest.mark.mpi
def test_by_columns_the_traffic_does_not_grow_with_the_dimension(world):
    models = [
        fitted(world, TEXTS[:211], partition="columns", dim=dim, epochs=2) for dim in (8, 200)
    ]
    small, large = (model.metrics_[1]["bytes_sent"] for model in models)
    assert small == large and bool(small) == (world.size > 1)


@pytest.mark.parametrize("partition", ["rows", "columns"])
def test_a_text_that_is_30_percent_one_word_does_not_diverge(partition):
    random = np.random.default_rng(0)
    texts = [
        " ".join(w if random.random() < 0.7 else "the" for w in text.split())
        for text in themed_texts(20_000)
    ]
    model = hpcml.Word2Vec(partition=partition, **SMALL | {"epochs": 1}).fit(texts)
    assert separation(model) > 0.3 and abs(model.vectors_).max() < 5


@pytest.mark.mpi
def test_one_long_line_divides_among_the_ranks(world, folder):
    world.on_root(lambda: (folder / "line.txt").write_text(" ".join(TEXTS)))
    model = hpcml.Word2Vec(comm=world.comm, **SMALL).fit(folder / "line.txt")
    sent = [rank["bytes_sent"] for rank in model._model.snapshot.manifest["metrics"]["ranks"]]
    assert separation(model) > 0.3 and min(sent) >= max(sent) / 3


@pytest.mark.mpi
@pytest.mark.parametrize(
    "settings", [{"sync": "bsp", "senses": 2}, {"partition": "columns"}], ids=str
)
def test_a_resumed_run_has_the_same_bits(world, folder, settings):
    whole = fitted(world, TEXTS[:211], **settings)
    assert fitted(world, TEXTS[:211], run=folder, max_seconds=0, **settings).n_iter_ == 1
    np.testing.assert_array_equal(
        fitted(world, TEXTS[:211], run=folder, **settings).vectors_, whole.vectors_
    )


def test_the_senses_of_two_merged_words_part():
    texts = [text.replace("apple", "merged").replace("tuba", "merged") for text in TEXTS]
    senses = hpcml.Word2Vec(senses=2, **SMALL).fit(texts).similar_by_sense("merged", top=5)
    themes = [
        {n for word, _ in found for n, theme in enumerate(THEMES) if word in theme}
        for _, found in senses
    ]
    assert sorted(map(tuple, themes)) == [(0,), (1,)]
    assert [prior for prior, _ in senses] == pytest.approx([0.5, 0.5], abs=0.1)


def test_divergence_is_an_error():
    with pytest.raises(hpcml.InputError, match="diverged"):
        hpcml.Word2Vec(learning_rate=10, **SMALL).fit(TEXTS)


def test_it_works_in_a_pipeline():
    pipeline = make_pipeline(hpcml.Word2Vec(**SMALL), LogisticRegression()).fit(
        TEXTS, np.arange(2003) % 4
    )
    assert pipeline.predict(["Cello and harp!", "a moose"]).tolist() == [1, 2]
    assert not pipeline[0].transform(["nothing known"]).any()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Search sessions: queries with spaces, and ads."""
    folder, random = tmp_path_factory.mktemp("sessions"), np.random.default_rng(0)
    lines = [
        "\t".join(f"ad:{w}" if random.random() < 0.3 else f"buy {w}" for w in text.split())
        for text in TEXTS
    ]
    (folder / "log.txt").write_text("\n".join(lines))
    words = [
        "word2vec",
        "train",
        folder / "log.txt",
        "--separator",
        "tab",
        "--dim",
        10,
        "--subsample",
        0,
    ]
    helpers.hpcml(*words, "-o", folder / "run", "--max-seconds", 0, ranks=3, status=75)
    helpers.hpcml(*words, "-o", folder / "run", ranks=2)
    return folder / "run"


def test_a_querys_related_ads(run):
    found = helpers.hpcml(
        "word2vec", "similar", run, "buy oboe", "--prefix", "ad:", "--top", 7
    ).stdout
    assert {line.split("\t")[0] for line in found.splitlines()} == {
        f"ad:{word}" for word in THEMES[1]
    }
    assert "no word 'oboe'" in helpers.hpcml("word2vec", "similar", run, "oboe", status=2).stderr


@pytest.mark.parametrize("binary", [False, True])
def test_gensim_loads_the_export_and_agrees(run, tmp_path, binary):
    helpers.hpcml(
        "word2vec",
        "export",
        run,
        "--format",
        f"word2vec-{'binary' if binary else 'text'}",
        "-o",
        tmp_path / "out",
    )
    peer = KeyedVectors.load_word2vec_format(tmp_path / "out", binary=binary)
    model = hpcml.load(run)
    np.testing.assert_array_equal(peer.vectors, model.vectors_)
    ours = model.similar(["buy pear", "ad:cello"], minus="buy harp")
    theirs = peer.most_similar(["buy_pear", "ad:cello"], ["buy_harp"])
    assert [
        (word.replace(" ", "_"), pytest.approx(cosine, abs=1e-5)) for word, cosine in ours
    ] == theirs


def test_the_scores_are_gensims(tmp_path):
    model, random = hpcml.Word2Vec(**SMALL).fit(TEXTS), np.random.default_rng(0)
    peer = KeyedVectors(model.dim)
    peer.add_vectors(model.vocabulary_, model.vectors_)
    questions = [
        [*random.choice(THEMES[0], 2, False), *random.choice(THEMES[1], 2, False)]
        for _ in range(300)
    ]
    lines = [": fruit", *(" ".join(words).title() for words in questions), "a b c unknown"]
    (tmp_path / "questions.txt").write_text("\n".join(lines))
    assert (
        model.evaluate(tmp_path / "questions.txt")
        == peer.evaluate_word_analogies(tmp_path / "questions.txt")[0]
        > 0
    )
    ratings = "".join(f"{a}\t{b}\t{random.random():.2f}\n" for _, a, b, _ in questions)
    (tmp_path / "ratings.tsv").write_text(ratings)
    (tmp_path / "ratings.csv").write_text(
        "Word 1;Word 2;Mean\r\n" + ratings.replace("\t", ";").replace(".", ",")
    )
    expected = peer.evaluate_word_pairs(tmp_path / "ratings.tsv")[1][0]
    for name in ("ratings.tsv", "ratings.csv"):
        assert model.evaluate(tmp_path / name) == pytest.approx(expected, abs=1e-3)
