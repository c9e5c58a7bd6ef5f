import csv
import gzip
import io
import json
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse
from scipy.io import mmwrite

from hpcml.data import files
from hpcml.errors import InputError
from tests.helpers import read

ROWS = [
    ["id", "year", "text"],
    ["a", "1999", 'Café, "society"\nnews'],
    ["007", "2001", ""],
    ["c", "2003", "last; word"],
]
CLEAN = [("a", ["café", "society", "news"]), ("007", []), ("c", ["last", "word"])]
WORDS = ["Ant", "bee", "cat", "dog"]


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def json_lines(rows=ROWS):
    return "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])


def read_file(folder, name, data, **settings):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return read(folder / name, **settings)


TABLES = {
    "plain.csv": table(),
    "crlf.csv": table(lineterminator="\r\n"),
    "semicolons.csv": table(delimiter=";"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "tabs.tsv": table(delimiter="\t"),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.csv": table(delimiter="\t").encode("utf-16"),
    "title.csv": "Exported on Monday\n\n" + table(),
    "gaps.csv": table([*ROWS[:2], [], ["", "", ""], *ROWS[2:], []]),
    "padded-title.csv": "sep=;\nMy export;;\n" + table(delimiter=";"),
    "unended.csv": table().rstrip(),
    "CASE.CSV": table([["ID", "Year", " Text"], *ROWS[1:]]),
    "other-name.csv": table([["id", "review"], *([row[0], row[2]] for row in ROWS[1:])]),
    "odd[1]*.csv.gz": gzip.compress(table().encode()),
    "plain.jsonl": json_lines(),
    "gaps.jsonl": ("\n" + json_lines().replace("\n", "\r\n\r\n").replace('""}', "null}")).encode(
        "utf-8-sig"
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_variants_of_a_table_give_the_clean_result(tmp_path, name):
    assert read_file(tmp_path, name, TABLES[name]) == CLEAN


def test_parquet_and_named_columns(tmp_path):
    parquet.write_table(
        pa.table({"key": [7, 8], "a": ["Some words", None], "b": [["x", "y"], []]}),
        tmp_path / "t.parquet",
    )
    assert read(tmp_path / "t.parquet", text_column="a", id_column="KEY") == [
        ("7", ["words"]),
        ("8", []),
    ]
    assert read(tmp_path / "t.parquet", text_column="b", pretokenized=True) == [
        ("1", ["x", "y"]),
        ("2", []),
    ]


@pytest.mark.parametrize(
    ("name", "data", "last"),
    [
        ("one.csv", "text\nplain\nSubject; body, text\nfinal\n", ("3", ["final"])),
        ("unquoted.tsv", 'id\ttext\n1\t"opens\n2\tplain\n"3"\tcloses"\n', ("3", ["closes"])),
    ],
)
def test_prose_is_not_taken_for_a_header_or_for_quoting(tmp_path, name, data, last):
    assert read_file(tmp_path, name, data)[2:] == [last]


def test_mallet_text(tmp_path):
    assert read_file(
        tmp_path, "m.txt", "a news cats purr\n\nb\tsport\tballs\nd x\n", format="mallet"
    ) == [("a", ["cats", "purr"]), ("b", ["balls"]), ("d", [])]


@given(
    st.lists(st.text("ab ,;\t\"'\n#|", max_size=12), min_size=1, max_size=6), st.sampled_from(",;")
)
def test_any_csv_that_python_writes_is_read(texts, delimiter):
    rows = [["id", "text"], *([f"d{i}", text] for i, text in enumerate(texts))]
    with tempfile.TemporaryDirectory() as folder:
        for name, data in (
            ("t.csv", table(rows, delimiter=delimiter)),
            ("t.jsonl", json_lines(rows)),
        ):
            assert read_file(Path(folder), name, data, pretokenized=True) == [
                (key, text.split()) for key, text in rows[1:]
            ]


def bag_files(matrix):
    cells = [[(word, count) for word, count in enumerate(row) if count] for row in matrix]
    pairs = [" ".join(f"{word}:{count}" for word, count in row) for row in cells]
    triples = [
        f"{d + 1} {word + 1} {count}\n" for d, row in enumerate(cells) for word, count in row
    ]
    mmwrite(market := io.BytesIO(), sparse.csc_array(matrix, dtype=float))
    return {
        "docword.x.txt": f"{len(matrix)}\n4\n{len(triples)}\n{''.join(triples)}",
        "x.dat": "".join(f"{len(row)} {text}\n" for row, text in zip(cells, pairs, strict=True)),
        "x.libsvm": "".join(f"label\t{text}\n" for text in pairs),
        "x.mtx": market.getvalue(),
    }


@given(st.lists(st.lists(st.integers(0, 2), min_size=4, max_size=4), min_size=1, max_size=7))
def test_all_files_of_counts_agree(matrix):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK", 16)  # so that documents straddle batches
        folder = Path(name)
        (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
        for file, data in bag_files(matrix).items():
            counts = [Counter(words) for _, words in read_file(folder, file, data)]
            assert [[document[word] for word in WORDS] for document in counts] == matrix, file


def test_lightlda_dictionaries_have_gaps_and_any_order(tmp_path):
    (tmp_path / "x.word_id.dict").write_text("5\tfive\t99\n0\tzero\t1\n")
    assert read_file(tmp_path, "x.libsvm", "0\t5:2\n1\t\n2\t0:1\n") == [
        ("1", ["five"] * 2),
        ("2", []),
        ("3", ["zero"]),
    ]


BROKEN = {
    "two.csv": ("a,b\nsome,words\n", "no clear column of text.*'a', 'b'.*--text-column"),
    "headless.csv": ("some words\nmore words\n", "no clear column"),
    "ragged.csv": (table() + "d,2005,one,two\ne,2007,three\n", "line 6: .*4 fields"),
    "late.csv": (table([*ROWS, *ROWS[1:] * 9000]) + "d,2005,one,two\n", "line 36,006: .*4 fields"),
    "open.csv": (table() + 'd,2005,"unclosed\ne,2007,three\n', "line 6: .*end of data"),
    "joined.csv": ("id,text\n1,one\nid,text,label\n2,two,x\n", "line 3: .*3 fields"),
    "docword.words.txt": ("1\n3\n1\n1 1 1\n", "states 3 words, but .* it has 4"),
    "bad.jsonl": (json_lines() + "{oops\n", "line 4: this is not JSON"),
    "array.json": ('[{"text": "a"}]', "line 1: this is no JSON object"),
    "missing.jsonl": (json_lines() + '{"id": 1}\n', "line 4: 'text' is missing"),
    "x.parquet": ("PAR1 not really", "cannot be read as Parquet"),
    "docword.short.txt": ("2\n4\n3\n1 1 1\n2 2 1\n", "2 counts, but its header states 3"),
    "docword.beyond.txt": ("2\n4\n2\n1 1 1\n2 5 1\n", "line 5: .*word ids 1 to 4"),
    "docword.more.txt": ("1\n4\n2\n1 1 1\n2 2 1\n", "line 5: .*documents 1 to 1"),
    "docword.order.txt": ("2\n4\n2\n2 1 1\n1 2 1\n", "line 5: .*out of order"),
    "docword.huge.txt": ("999999999999\n4\n0\n", "limits"),
    "docword.headless.txt": ("1 1 1\n", "must start with three lines"),
    "docword.cut.txt.gz": (gzip.compress(b"1\n4\n1\n1 1 1\n")[:-9], "cut short"),
    "beyond.dat": ("1 0:1\n1 4:1\n", "line 2: the word id 4 is not in"),
    "count.dat": ("2 0:1\n", "line 1: it states 2 pairs but has 1"),
    "prose.dat": ("some words\n", "line 1: .*--format"),
    "long.dat": ("1 0:99999999999\n", r"2\^30"),
    "tfidf.mtx": ("%%MatrixMarket matrix coordinate real general\n1 4 1\n1 1 0.5\n", "no count"),
    "short.mtx": ("%%MatrixMarket matrix coordinate real general\n1 4 2\n1 1 1\n", "no whole"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_gets_a_message_with_the_cause(tmp_path, name):
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    with pytest.raises(InputError, match=BROKEN[name][1]):
        read_file(tmp_path, name, BROKEN[name][0])
