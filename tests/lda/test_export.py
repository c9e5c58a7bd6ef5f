import csv
import gzip
from collections import Counter

import numpy as np
import pytest

from hpcml.errors import InputError
from hpcml.lda.formats.export import export
from hpcml.lda.saved import SavedTopics
from hpcml.lda.settings import EXPORT_FORMATS
from hpcml.lda.training.learner import LdaLearner
from hpcml.parallel.world import World
from tests.data.test_formats import table
from tests.helpers import fit, read, word_topic_counts, write_documents, zipf_documents

DOCUMENTS = [*zipf_documents(23), []]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit(DOCUMENTS, tmp_path_factory.mktemp("export") / "run", topics=6, sweeps=12)


def file_name(name):
    return name + ".gz" * (name == "mallet-state")


def exported(model, name, folder, top=None):
    export(model, name, path := folder / file_name(name), top, World())
    return path


def pairs(fields):
    return {int(topic): int(count) for topic, count in (field.split(":") for field in fields)}


def nonzero(row):
    return {topic: count for topic, count in enumerate(row) if count}


def state_rows(path):
    return [line.split(" ") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]


@pytest.mark.mpi
def test_every_export_is_the_same_on_any_number_of_ranks(world, folder):
    text = world.on_root(lambda: write_documents(folder / "text.txt", DOCUMENTS))
    model = fit(text, folder / "run", world, topics=6, sweeps=2, holdout=0.2)
    own = folder / str(world.rank)

    def contents(path):
        if path.is_dir():
            return [file.read_bytes() for file in sorted(path.iterdir())]
        return state_rows(path) if "state" in path.name else path.read_bytes()

    for name in (name for name in EXPORT_FORMATS if name != "pyldavis"):  # a .npz holds the time
        export(model, name, folder / file_name(name), None, world)
        assert contents(folder / file_name(name)) == contents(exported(model, name, own))


def test_mallet_counts(model, tmp_path):
    lines = [
        line.split(" ")
        for line in exported(model, "mallet-counts", tmp_path).read_text().splitlines()
    ]
    assert [line[:2] for line in lines] == [
        [str(i), word] for i, word in enumerate(model.vocabulary.tolist())
    ]
    for line, row in zip(lines, word_topic_counts(model), strict=True):
        assert pairs(line[2:]) == nonzero(row)
        assert list(pairs(line[2:]).values()) == sorted(row[row > 0], reverse=True)


def test_shares_and_mallets_files_agree_with_the_state(model, tmp_path):
    _, alpha, beta, *tokens = state_rows(exported(model, "mallet-state", tmp_path))
    assert ([float(a) for a in alpha[2:-1]], float(beta[2])) == (model.alpha.tolist(), model.beta)
    assert [(int(t[0]), int(t[2]), t[4]) for t in tokens] == [
        (d, position, word)
        for d, words in enumerate(DOCUMENTS)
        for position, word in enumerate(words)
    ]
    assert list(dict.fromkeys(int(t[3]) for t in tokens)) == list(range(len(model.word_counts)))
    counts = np.zeros((len(DOCUMENTS), 6))
    np.add.at(counts, tuple(np.array([(int(t[0]), int(t[5])) for t in tokens]).T), 1)
    shares = (counts + model.alpha) / (counts + model.alpha).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        np.loadtxt(exported(model, "mallet-doc-topics", tmp_path))[:, 2:], shares, rtol=1e-6
    )
    written = np.loadtxt(
        exported(model, "shares", tmp_path), delimiter=",", skiprows=1, quotechar='"'
    )
    np.testing.assert_allclose(
        written, np.column_stack([1 + np.arange(len(shares)), shares]), rtol=1e-6
    )
    assert [
        words
        for _, words in read(
            exported(model, "mallet-text", tmp_path), format="mallet", pretokenized=True
        )
    ] == DOCUMENTS
    for topic, line in enumerate(
        exported(model, "mallet-topic-keys", tmp_path).read_text().splitlines()
    ):
        number, prior, words = line.split("\t")
        seen = Counter(t[4] for t in tokens if t[5] == str(topic))
        assert (int(number), float(prior)) == (topic, model.alpha[topic])
        assert [seen[word] for word in words.split()] == [
            count for _, count in seen.most_common(20)
        ]
    documents = (exported(model, "lightlda", tmp_path) / "doc_topic.0").read_text().splitlines()
    assert [pairs(line.split()[1:]) for line in documents] == list(map(nonzero, counts))
    assert documents[0].startswith("0  ")


def test_lightldas_tables(model, tmp_path):
    folder = exported(model, "lightlda", tmp_path)
    rows = [
        pairs(line.split()[1:])
        for line in (folder / "server_0_table_0.model").read_text().splitlines()
    ]
    assert rows == list(map(nonzero, word_topic_counts(model)))
    assert pairs((folder / "server_0_table_1.model").read_text().split()[1:]) == nonzero(
        model.totals
    )


def test_pyldavis_gets_distributions_and_no_pickle(model, tmp_path):
    data = np.load(exported(model, "pyldavis", tmp_path), allow_pickle=False)
    assert data["topic_term_dists"].shape == (6, len(data["vocab"]))
    assert data["doc_lengths"].tolist() == list(map(len, DOCUMENTS))
    for name in ("topic_term_dists", "doc_topic_dists"):
        np.testing.assert_allclose(data[name].sum(axis=1), 1, rtol=1e-5)


def test_a_state_starts_a_run_where_it_left_off(model, tmp_path, monkeypatch):
    monkeypatch.setattr(LdaLearner, "step", lambda *_: None)
    text = gzip.decompress(exported(model, "mallet-state", tmp_path).read_bytes())
    (state := tmp_path / "state.gz").write_bytes(
        gzip.compress(text.replace(b" NA ", b" my file.txt "))
    )
    again = fit(DOCUMENTS, tmp_path / "again", topics=6, sweeps=1, init=state)
    np.testing.assert_array_equal(again.snapshot.read("topics"), model.snapshot.read("topics"))
    assert (again.alpha.tolist(), again.beta) == (model.alpha.tolist(), model.beta)
    fewer = fit(DOCUMENTS[3:], tmp_path / "fewer", topics=6, sweeps=1, init=state)
    assert np.corrcoef(fewer.totals, model.totals)[0, 1] > 0.8
    state.write_bytes(gzip.compress(text + b"0 NA 0 0 w1 6\n"))
    with pytest.raises(InputError, match=r"state\.gz, line .*below 6"):
        fit(DOCUMENTS, tmp_path / "bad", topics=6, init=state)


def test_many_topics_are_listed_by_their_top_and_ids_start_no_formula(tmp_path):
    ids = ["=1+1", "@SUM(A1)", " +x", "-7", 'a,"b"\nc']
    (tmp_path / "t.csv").write_text(table([["id", "text"], *([key, "some words"] for key in ids)]))
    fit(tmp_path / "t.csv", tmp_path / "run", topics=1001, sweeps=1)
    with open(
        exported(SavedTopics(tmp_path / "run", World()), "shares", tmp_path), newline=""
    ) as file:
        header, *rows = csv.reader(file)
    assert header[:3] == ["id", "top_1", "share_1"] and len(header) == 41
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "' +x", "-7", 'a,"b"\nc']
