"""Tables in every format, and as people really save them."""

import gzip
import io
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.utils import murmurhash3_32

import hpcml
from hpcml.data.tabular.inputs import find_table
from hpcml.kernels.murmur import murmur_of
from hpcml.kernels.strings import Strings
from hpcml.linear.settings import LinearSettings
from hpcml.parallel.world import World

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": RANDOM.normal(size=61).round(2),
        "colour": RANDOM.choice(["red", "grün", "sky, blue", ""], 61),
        "count": RANDOM.integers(9, size=61).astype(float),
        "label": RANDOM.choice(["no", "yes"], 61),
    }
)
FRAME.loc[::9, "count"] = np.nan
CLEAN = FRAME.to_csv(index=False)
MATRIX = RANDOM.normal(size=(61, 5)) * (RANDOM.random((61, 5)) < 0.6)
TARGETS = RANDOM.normal(size=61)


def chances(source, test=None, **settings):
    model = hpcml.LogisticRegression(**settings).fit(source)
    return model.predict_proba(source if test is None else test)


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_in_pieces(path, size, task="regression", **settings):
    settings = LinearSettings.of(settings)
    given = find_table(path, settings, World())
    layout = replace(given.sources[0].layout(settings, task), hash_bits=18)
    return list(given.read(given.all_pieces(size), layout, lambda records: records, World(), 1))


VARIANTS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "capitals": CLEAN.replace("size,colour,count,label", "Size, COLOUR ,Count,Label"),
    "title": "Paints, 2020\n\nby weight,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("yes\n", "yes\n\n,,,\n") + " \n",
    "an index": FRAME.to_csv(),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "other missing values": FRAME.to_csv(index=False, na_rep="?"),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",", quoting=1),
    "r's row names": FRAME.replace("", None).to_csv(sep="\t", index_label=False, na_rep="NA"),
    "a title of two cells": "Report,Q1,,\n" + CLEAN,
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_result(tmp_path, name):
    path = written(tmp_path / "table.csv", VARIANTS[name])
    np.testing.assert_allclose(chances(path), chances(FRAME, label="label"), atol=1e-9)
    np.testing.assert_allclose(chances(FRAME, path, label="label"), chances(path), atol=1e-9)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,red,2\n", "line 63: the row cannot be read"),
        (CLEAN + "\n1,red,2,\n", "line 64: the label is missing"),
        (CLEAN + "inf,red,2,no\n", "line 63: a value is infinite"),
        (CLEAN + "#DIV/0!,red,2,no\n", "'size' looks like numbers or dates, but '#DIV/0!'"),
        (
            "y,x,note\n" + "0,1,a\n1,2,b\n" * 9 + '0,1,"big\n1,2,b\n',
            "line 20: a quote is not closed",
        ),
        ("y;x\n0;950\n1;1.000\n0;1.050\n1;1.100\n", "may part the thousands"),
        ("y\tx\n" + "".join(f"{n % 2}\t1,0{n}0\n" for n in range(9)), "looks like numbers"),
        ("a,b\nb,a\na,b\n", "--header yes or --header no"),
        (CLEAN + "1,red,2,NA\n", "line 63: the label is missing"),
        (CLEAN + "1,red,2,Yes\n", "differ only in case"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*--encoding"),
        (CLEAN.replace("label", "outcome"), "'outcome'. Name one with --label"),
        (CLEAN.replace("count", "size"), "more than one column 'size'"),
        (CLEAN.partition("\n")[2], "--header yes or --header no"),
        (CLEAN.partition("\n")[0], "no rows"),
        (CLEAN.replace("yes", "no"), "only one class"),
        ("", "is empty"),
    ],
)
def test_a_fault_is_named(tmp_path, content, message):
    with pytest.raises(hpcml.InputError, match=message):
        chances(written(tmp_path / "table.csv", content))


def test_text_far_down_a_numeric_column_is_named(tmp_path):
    path = written(tmp_path / "long.csv", "y,x\n" + "0,1.5\n1,2.5\n" * 150_000 + "0,n.a.\n")
    with pytest.raises(hpcml.InputError, match=r"line 300,002: 'x' was taken for numbers"):
        chances(path)


def test_a_file_and_the_frame_that_pandas_reads_from_it_are_alike(tmp_path):
    frame = FRAME.assign(flag=FRAME["size"] > 0, label=FRAME["label"] == "yes")
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    model = hpcml.LogisticRegression(categorical="flag,count").fit(path, validation=path)
    np.testing.assert_array_equal(model.predict_proba(pd.read_csv(path)), model.predict_proba(path))
    assert model.classes_.tolist() == [False, True]


def test_an_index_is_no_feature_and_odd_types_are_categories(tmp_path):
    frame = pd.DataFrame(
        {"key": [b"\xff", b"\xfe"] * 30, "y": [0, 1] * 30}, pd.Index(TARGETS[:60], name="who")
    )
    frame.to_parquet(path := tmp_path / "table.parquet")
    assert hpcml.Ridge().fit(path).feature_names() == ["key=fe", "key=ff"]


def test_one_column_and_a_row_that_is_all_missing(tmp_path, notes):
    model = hpcml.Ridge(l2=0).fit(written(tmp_path / "a.csv", "x,y\n1,2\n,\n2,4\n"))
    assert "1 rows with nothing" in notes.text
    assert model.predict(written(tmp_path / "b.csv", "x\n3\n4\n")) == pytest.approx([6, 8])


def test_columns_are_matched_by_name(notes):
    model = hpcml.LogisticRegression(label="label").fit(FRAME)
    other = FRAME[["count", "colour", "size"]].assign(more=1)
    np.testing.assert_array_equal(model.predict_proba(other), model.predict_proba(FRAME))
    with pytest.raises(hpcml.InputError, match="no one column 'size', which the model needs"):
        model.predict(FRAME.drop(columns="size"))


def test_the_features_are_scikit_learns_one_hot_and_mean():
    filled = FRAME.fillna({"count": FRAME["count"].mean()}).drop(columns="label")
    model = hpcml.Ridge().fit(FRAME.drop(columns="label"), TARGETS)
    dummies = pd.get_dummies(filled, prefix_sep="=")
    np.testing.assert_allclose(
        model.coef_, hpcml.Ridge().fit(dummies.to_numpy(float), TARGETS).coef_
    )
    assert model.feature_names() == list(dummies)
    unseen = model.predict(filled[:1].assign(colour="mauve"))
    assert unseen == pytest.approx(
        filled[["size", "count"]].iloc[0] @ model.coef_[:2] + model.intercept_
    )


def test_crosses_learn_what_single_columns_cannot():
    frame = pd.DataFrame(RANDOM.integers(2, size=(400, 2)), columns=["a", "b"])
    labels = frame["a"] ^ frame["b"]
    for categories in ("one-hot", "hash"):
        model = hpcml.LogisticRegression(crosses="a*b", categories=categories, hash_bits=12)
        assert model.fit(frame, labels).score(frame, labels) == 1


@given(st.lists(st.text(max_size=19), max_size=9), st.integers(0, 2**32 - 1))
def test_murmur_is_murmur(texts, seed):
    expected = [murmurhash3_32(text, seed, positive=True) for text in texts]
    assert murmur_of(Strings.of(texts), seed).tolist() == expected


def write_formats(folder):
    frame = pd.DataFrame(MATRIX).add_prefix("x").assign(y=TARGETS)
    frame.to_csv(folder / "table.csv.gz", index=False)
    frame.to_csv(folder / "plain.txt", index=False, header=False, sep="\t")
    frame.to_parquet(folder / "table.parquet", row_group_size=17)
    np.save(folder / "x.npy", np.asfortranarray(MATRIX))
    np.save(folder / "y.npy", TARGETS)
    np.save(folder / "records.npy", frame.to_records(index=False))
    with (
        h5py.File(folder / "matrix.h5", "w") as matrix,
        h5py.File(folder / "vectors.h5", "w") as vectors,
    ):
        matrix.update({"X": MATRIX, "y": TARGETS})
        vectors.update(dict(frame.items()))
    dump_svmlight_file(MATRIX, TARGETS, str(folder / "from-1"), zero_based=False, comment="a b")
    dump_svmlight_file(MATRIX, TARGETS, str(folder / "from-0.svm"), query_id=np.arange(61))
    (folder / "parts").mkdir()
    for part in range(3):
        frame[part * 21 :][:21].iloc[:, :: -1 if part else 1].to_csv(
            folder / f"parts/{part}.csv", index=False
        )


@pytest.mark.mpi
def test_every_format_gives_the_arrays_model(world, folder):
    world.on_root(lambda: write_formats(folder))
    expected = hpcml.Ridge().fit(MATRIX, TARGETS).predict(MATRIX)
    settings = {"plain.txt": {"header": "no", "label": "6"}, "x.npy": {"label": folder / "y.npy"}}
    for path in sorted(set(folder.iterdir()) - {folder / "y.npy"}):
        model = hpcml.Ridge(comm=world.comm, **settings.get(path.name, {})).fit(path)
        np.testing.assert_allclose(model.predict(path), expected, atol=1e-9, err_msg=path.name)
        np.testing.assert_allclose(model.predict(MATRIX), expected, atol=1e-9, err_msg=path.name)


@pytest.mark.parametrize("size", [1, 13, 1000])
def test_pieces_of_any_size_give_each_row_once(tmp_path, size):
    write_formats(tmp_path)
    frame = pd.DataFrame({"text": ['two\nlines, "quoted"'] * 61, "y": TARGETS})
    written(tmp_path / "quoted.csv", "A title\n" + frame.to_csv(index=False))
    written(tmp_path / "titled.csv", "A title\n" + frame.assign(text="one").to_csv(index=False))
    for name in ("table.csv.gz", "table.parquet", "from-1", "quoted.csv", "titled.csv"):
        pieces = read_in_pieces(tmp_path / name, size * (20 if "parquet" in name else 3))
        np.testing.assert_allclose(np.concatenate([each.labels for each in pieces]), TARGETS)


@given(
    st.lists(st.floats(-1e30, 1e30).filter(lambda x: abs(x) > 1e-30), min_size=1),
    st.sampled_from("gfEr"),
)
def test_numbers_are_read_as_python_reads_them(tmp_path_factory, values, form):
    texts = [repr(value) if form == "r" else f"{value:+{form}}" for value in values]
    path = written(tmp_path_factory.mktemp("n") / "n.svm", "".join(f"{t} 1:{t}\r\n" for t in texts))
    [records] = read_in_pieces(path, 2**20)
    np.testing.assert_allclose(records.labels, list(map(float, texts)), rtol=1e-15)


def test_vowpal_wabbits_lines(tmp_path):
    text = "1 2.5 'first|user:2 age:0.5 tall |ad x\n\n-1 second| a a b:3e1\n0|n y\n"
    path = written(tmp_path / "lines.gz", gzip.compress(text.encode()))
    [records] = read_in_pieces(path, 2**20)

    def slot(name, space=""):
        return murmurhash3_32(name, murmurhash3_32(space, positive=True), positive=True) % 2**18

    names = [("age", "user"), ("tall", "user"), ("x", "ad"), "a", "a", "b", ("y", "n")]
    assert records.numbers.columns.tolist() == [slot(*name) for name in names]
    assert records.numbers.values.tolist() == [1, 2, 1, 1, 1, 30, 1]
    assert records.labels.tolist() == [1, -1, 0] and records.weights.tolist() == [2.5, 1, 1]
    assert read_in_pieces(path, 2**20, task=None)[0].ids.tolist() == ["first", "second", ""]


def test_a_repeated_feature_counts_twice(tmp_path):
    counts = RANDOM.integers(3, size=(61, 2))
    lines = (
        f"{y} | " + "a " * a + "b " * b + "\n" for y, (a, b) in zip(TARGETS, counts, strict=True)
    )
    path = written(tmp_path / "words.vw", "".join(lines))
    expected = hpcml.Ridge().fit(counts, TARGETS).predict(counts)
    for solver in ("exact", "lbfgs"):
        np.testing.assert_allclose(
            hpcml.Ridge(solver=solver).fit(path).predict(path), expected, atol=1e-6
        )


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.svm", "1 3:x"),
        ("a.svm", "1 3"),
        ("a.svm", "1,2 3:1"),
        ("a.svm", "1 9999999999:1"),
        ("a.vw", "1 a b"),
        ("a.vw", "1 | a:b"),
    ],
)
def test_a_bad_line_is_named(tmp_path, name, line):
    good = "1 1:1\n" if name == "a.svm" else "1 | a\n"
    with pytest.raises(
        hpcml.InputError, match=f"line 3: '{line}' does not have the form".replace("|", r"\|")
    ):
        hpcml.Ridge().fit(written(tmp_path / name, good + "\n" + line + "\n" + good))


def test_a_libsvm_test_file_may_be_narrower_or_wider(tmp_path):
    model = hpcml.Ridge().fit(written(tmp_path / "a.svm", "1 1:1 3:2\n2 2:1\n4 3:1\n"))
    test = written(tmp_path / "b.svm", "0 1:1\n2:1 9:5\n")
    np.testing.assert_allclose(model.predict(test), model.predict(sparse.eye_array(2, 3)))


def test_criteos_logs(tmp_path):
    rows = [[n % 2, *[n, ""] * 6, -1, *[f"{n % 3:08}", ""] * 13] for n in range(30)]
    frame, text = pd.DataFrame(rows), io.StringIO()
    frame.to_csv(text, sep="\t", header=False, index=False)
    frame.iloc[:, 1:].to_csv(tmp_path / "test.txt", sep="\t", header=False, index=False)
    model = hpcml.LogisticRegression().fit(written(tmp_path / "day_0", text.getvalue()))
    assert model.feature_names()[12:14] == ["I13", "C1=00000000"]
    np.testing.assert_array_equal(
        model.predict_proba(tmp_path / "test.txt"), model.predict_proba(tmp_path / "day_0")
    )


def test_other_data_is_refused_but_a_copy_is_not(tmp_path):
    model = hpcml.LogisticRegression(run=tmp_path / "run", steps=2)
    model.fit(written(tmp_path / "a.csv", CLEAN))
    assert model.set_params(steps=3).fit(written(tmp_path / "copy.csv", CLEAN)).n_iter_ == 3
    with pytest.raises(hpcml.InputError, match="other data"):
        model.fit(written(tmp_path / "a.csv", CLEAN.replace("red", "rod", 1)))
