import bz2
import gzip
import lzma
import tempfile
import unicodedata
from itertools import groupby, pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from hpcml.data.files import TextFile
from hpcml.data.tokenizer import Tokenizer
from hpcml.errors import InputError
from tests.helpers import read, rows_of, zipf_documents

TEXT = "Café society\n\nnaïve Straße, déjà-vu\nlast line\n"
CLEAN = [
    ("1", ["café", "society"]),
    ("2", []),
    ("3", ["naïve", "straße", "déjà", "vu"]),
    ("4", ["last", "line"]),
]


def tokens_of(texts, pretokenized=False):
    lengths, spans = Tokenizer(pretokenized).split(texts)
    words = [
        spans.data[a:b].tobytes().decode() for a, b in zip(spans.starts, spans.ends, strict=True)
    ]
    return rows_of([0, *lengths.cumsum()], words)


@given(st.lists(st.text(st.characters(codec="utf-8"))))
def test_pretokenized_text_is_split_as_python_splits(texts):
    assert tokens_of(texts, pretokenized=True) == [text.split() for text in texts]


@given(st.lists(st.text(st.characters(max_codepoint=0x1FFF, exclude_characters="\xad"))))
def test_tokens_are_runs_of_letters_marks_and_digits(texts):
    def naive(text):
        runs = groupby(
            unicodedata.normalize("NFKC", text).lower(),
            lambda c: unicodedata.category(c)[0] in "LMN",
        )
        return ["".join(run) for is_token, run in runs if is_token]

    assert tokens_of(texts) == list(map(naive, texts))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Cafe\u0301 CAFÉ", ["café", "café"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("Привет, МИР!", ["привет", "мир"]),
        ("北京大学abc", ["北", "京", "大", "学", "abc"]),
        ("ﬁnd co\xadoperate Acme™ x86_64", ["find", "cooperate", "acme", "x86", "64"]),
        ("half\ud83demoji", ["half", "emoji"]),
    ],
)
def test_tokens_of_real_scripts(text, tokens):
    assert tokens_of([text]) == [tokens]


@given(st.text("ab é\n\r"), st.lists(st.integers(1, 60), unique=True))
def test_byte_ranges_give_each_line_once(text, cuts):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lines.txt")
        size = path.write_bytes(text.encode())
        ranges = pairwise(sorted({0, size, *(cut for cut in cuts if cut < size)}))
        lines = [line for span in ranges for batch in TextFile(path).lines(*span) for line in batch]
    assert lines == text.splitlines()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("crlf.txt", TEXT.replace("\n", "\r\n").encode()),
        ("cr.txt", TEXT.replace("\n", "\r").encode()),
        ("unended.txt", TEXT.rstrip().encode()),
        ("bom.txt", TEXT.encode("utf-8-sig")),
        ("utf16.txt", TEXT.encode("utf-16")),
        ("utf16be.txt", TEXT.encode("utf-16-be")),
        ("decomposed.txt", unicodedata.normalize("NFD", TEXT).encode()),
        ("TEXT.GZ", gzip.compress(TEXT.encode(), mtime=0)),
        ("text.bz2", bz2.compress(TEXT.encode())),
        ("text.xz", lzma.compress(TEXT.encode("utf-16"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_variants_of_a_file_give_the_clean_result(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read(tmp_path / name) == CLEAN


def test_another_encoding_must_be_named(tmp_path):
    path = tmp_path / "old.txt"
    path.write_bytes(("plain\n" + TEXT).encode("cp1252"))
    with pytest.raises(InputError, match=r"old.txt, line 2: .*--encoding"):
        read(path)
    assert [words for _, words in read(path, encoding="cp1252")[1:]] == [
        words for _, words in CLEAN
    ]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("cut.txt.gz", gzip.compress(TEXT.encode() * 99, mtime=0)[:-20], "cut short"),
        ("plain.gz", TEXT.encode(), "damaged"),
        ("binary.txt", b"some text\0\1\2", "NUL"),
    ],
    ids=["cut", "plain", "binary"],
)
def test_a_broken_file_is_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_a_folder_has_a_document_a_file(tmp_path, notes):
    (tmp_path / "sub").mkdir()
    (tmp_path / "b.txt").write_text("two\nlines here")
    (tmp_path / "empty.txt").touch()
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "sub" / "a.txt.gz").write_bytes(gzip.compress(b"packed"))
    assert read(tmp_path) == [("b.txt", ["lines"]), ("empty.txt", []), ("sub/a.txt.gz", ["packed"])]
    assert "1 hidden" in notes.text
    assert [words for _, words in read(tmp_path, format="lines", stopwords="none")] == [
        ["two"],
        ["lines", "here"],
        ["packed"],
    ]


@pytest.mark.parametrize(
    ("ours", "theirs"), [({"min_count": 1}, {}), ({"max_share": 0.3}, {"max_df": 0.3})]
)
def test_words_are_counted_as_scikit_learn_counts_them(ours, theirs):
    texts = [" ".join(document) for document in zipf_documents(97)]
    analyser = CountVectorizer(**theirs).fit(texts)
    assert [words for _, words in read(texts, **ours)] == [
        [word for word in text.split() if word in analyser.vocabulary_] for text in texts
    ]


def test_each_limit_drops_its_words(tmp_path):
    texts = ["The cat saw 42 cats x", "cat dog dog cat"]
    (stop := tmp_path / "stop.txt").write_text("Dog\n")

    def kept(**settings):
        return {word for _, words in read(texts, **settings) for word in words}

    assert kept() == {"cat", "saw", "cats", "dog"}
    assert kept(min_count=2) == kept(max_words=2) == {"cat", "dog"}
    assert kept(min_length=4) == {"cats"}
    assert kept(stopwords=stop) == {"the", "cat", "saw", "cats"}
    assert kept(vocabulary=stop) == {"dog"}
    assert kept(pretokenized=True) == {"The", "cat", "saw", "42", "cats", "x", "dog"}
