import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import hpcml
from hpcml import LDA, InputError
from tests.helpers import THEMES, themed_texts

TEXTS = themed_texts(120)


def themes_of(top_words):
    return sorted(map(sorted, top_words))


def test_paths_texts_and_token_lists_give_one_model(tmp_path):
    (path := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    inputs = [
        path,
        str(path),
        [str(path)],
        TEXTS,
        np.array(TEXTS),
        (text.split() for text in TEXTS),
    ]
    models = [LDA(topics=4, sweeps=30).fit(data) for data in inputs]
    assert themes_of(models[0].top_words(7)) == themes_of(THEMES)
    for model in models:
        np.testing.assert_array_equal(model.components_, models[0].components_)


def test_a_matrix_keeps_its_columns():
    counts = CountVectorizer(vocabulary=["unused", *sum(THEMES, [])]).transform(TEXTS)  # noqa: RUF017
    model = LDA(topics=4, sweeps=30).fit(counts)
    np.testing.assert_array_equal(model.counts_.sum(axis=0), counts.toarray().sum(axis=0))
    np.testing.assert_array_equal(model.transform(counts.toarray()), model.transform(counts))
    with pytest.raises(InputError, match="28 columns"):
        model.transform(counts[:, 1:])


def test_a_matrix_is_refused_where_its_columns_are_in_doubt(tmp_path):
    model, counter = LDA(topics=4, sweeps=12).fit(TEXTS), CountVectorizer().fit(TEXTS)
    with pytest.raises(InputError, match="order of its words"):
        model.transform(counter.transform(TEXTS))
    expected = model.transform(TEXTS)
    (words := tmp_path / "words.txt").write_text("\n".join(counter.get_feature_names_out()))
    shares = model.set_params(vocabulary=words).transform(counter.transform(TEXTS))
    np.testing.assert_array_equal(shares, expected)
    with pytest.raises(InputError, match="--min-count cannot apply"):
        LDA(min_count=9).fit(counter.transform(TEXTS))


def test_short_texts_are_not_taken_for_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "apple").mkdir()
    model = LDA(topics=4, sweeps=12).fit(TEXTS)
    for texts in (["apple"], ["apple.com"], np.array([["Apple pie"]])):
        np.testing.assert_array_equal(model.transform(texts), model.transform([["apple"]]))


def test_it_works_in_pipelines_and_searches():
    labels = np.arange(len(TEXTS)) % 4
    pipeline = make_pipeline(CountVectorizer(), LDA(topics=4, sweeps=30), LogisticRegression())
    assert clone(pipeline).fit(TEXTS, labels).score(themed_texts(120, seed=1), labels) == 1
    search = GridSearchCV(LDA(sweeps=30), {"topics": [1, 4]}, cv=2).fit(TEXTS)
    assert search.best_params_ == {"topics": 4}
    assert search.best_estimator_.get_feature_names_out().tolist() == [
        "lda0",
        "lda1",
        "lda2",
        "lda3",
    ]


def test_loading_and_pickling_keep_the_model(tmp_path):
    model = LDA(topics=4, sweeps=12, min_length=5, run=tmp_path / "run").fit(TEXTS)
    for other in (hpcml.load(tmp_path / "run"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.transform(TEXTS), model.transform(TEXTS))
        assert (other.topics, other.min_length, other.n_iter_) == (4, 5, 12)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([[0.5, 1]]), "no count"),
        (np.array([[-1, 1]]), "no count"),
        (np.array([[np.nan, 1]]), "no count"),
        (["some text", None], r"X\[1\] is None"),
        ([["a"], [3]], r"X\[1\]"),
        ([], "no words"),
        (["the of and"], "3 stop words"),
        (["missing.txt"], "missing.txt: No such file"),
        (7, "X must be"),
    ],
)
def test_bad_input_is_named(data, message):
    with pytest.raises(InputError, match=message):
        LDA().fit(data)


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        LDA().transform(TEXTS)


@pytest.mark.mpi
def test_with_a_communicator_each_rank_brings_its_own_rows(world):
    own = [] if world.rank == 1 else TEXTS[world.rank :: world.size]
    model = clone(LDA(topics=4, sweeps=40, sync="bsp", comm=world.comm)).fit(own)
    assert model.counts_.sum() == sum(world.allgather(sum(len(text.split()) for text in own)))
    assert all(top == model.top_words() for top in world.allgather(model.top_words()))
    if world.size > 1:
        with pytest.raises(InputError, match="same paths"):
            LDA(comm=world.comm).fit(f"part-{world.rank}.txt")
    assert LDA(topics=2, sweeps=1).fit([["alone"]]).counts_.sum() == 1
