import gzip
import json
import zlib
from contextlib import closing

import h5py
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from hpcml.data.build import build_corpus
from hpcml.data.corpus import Corpus
from hpcml.data.corpus_writer import joined_checksum
from hpcml.data.inputs import find_input
from hpcml.data.settings import CorpusSettings
from hpcml.errors import InputError
from hpcml.parallel.world import World
from tests.data.test_formats import table
from tests.helpers import contents, read, write_documents, zipf_documents


def build(data, path, world, **settings):
    build_corpus(find_input(data, CorpusSettings.of(settings), world), path, world)
    return Corpus(path)


@pytest.mark.mpi
def test_the_corpus_is_the_same_on_any_number_of_ranks(world, folder):
    documents = zipf_documents(211)
    texts = [" ".join(document) for document in documents]
    paths = [folder / name for name in ("a.txt", "b.txt.gz", "c", "d.csv", "e.jsonl", "f.parquet")]

    def write():
        write_documents(paths[0], documents[:101])
        paths[1].write_bytes(gzip.compress("\n".join(texts[101:113]).encode() + b"\n"))
        paths[2].mkdir()
        for index in range(113, 130):
            (paths[2] / f"{index}.txt").write_text(texts[index])
        rows = [[index, texts[index].replace(" ", "\n")] for index in range(130, 160)]
        paths[3].write_text(table([["id", "text"], *rows]))
        paths[4].write_text("".join(json.dumps({"text": text}) + "\n" for text in texts[160:190]))
        parquet.write_table(pa.table({"text": texts[190:]}), paths[5], row_group_size=2)

    world.on_root(write)
    together = build(paths, folder / "together.h5", world, min_count=2)
    alone = build(paths, folder / f"alone-{world.rank}.h5", World(), min_count=2)
    assert (together.fingerprint, together.about) == (alone.fingerprint, alone.about)
    ids, words = zip(*contents(together), strict=True)
    kept = set(together.vocabulary().tolist())
    assert list(words) == [[word for word in document if word in kept] for document in documents]
    assert (ids[100], ids[113], ids[130]) == (f"{paths[0]}:101", f"{paths[2]}/113.txt", "130")
    assert (np.diff(together.word_counts()) <= 0).all()


@pytest.mark.mpi
def test_ranks_own_documents_are_joined_in_rank_order(world):
    own = [] if world.rank == 1 else [[f"from {world.rank}", "shared"]]
    expected = [[f"from {rank}", "shared"] for rank in range(world.size) if rank != 1]
    assert [words for _, words in read(own, world)] == expected


@pytest.mark.mpi
def test_a_late_error_names_its_line_on_every_rank(world, folder):
    world.on_root(lambda: (folder / "x.jsonl").write_text('{"text": "fine"}\n' * 996 + "oops\n"))
    with pytest.raises(InputError, match="line 997"):
        build(folder / "x.jsonl", folder / "x.h5", world)
    world.barrier()
    assert not (folder / "x.h5").exists()


def test_parts_have_equal_tokens_and_not_equal_documents(tmp_path):
    corpus = build([["a"] * 100] * 30 + [["a"]] * 3000, tmp_path / "c.h5", World())
    parts = [corpus.part(index, 3) for index in range(3)]
    assert [document for part in parts for document in part] == list(range(3030))
    assert [corpus.tokens_in(part) for part in parts] == [2000] * 3


def test_more_words_than_the_memory_holds_are_refused(tmp_path):
    given = find_input([list(map(str, range(50_000)))], CorpusSettings(), World())
    with pytest.raises(InputError, match=r"50,000 distinct words.*--memory 286M"):
        build_corpus(given, tmp_path / "c.h5", World(), memory=275 * 2**20)


def test_a_book_is_not_cut(tmp_path):
    book = write_documents(tmp_path / "book.txt", [["word"] * 700_001])
    assert build(book, tmp_path / "c.h5", World()).n_tokens == 700_001


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.attrs.modify("version", 2), "format version 2"),
        (lambda file: file.attrs.pop("format"), "not one from"),
        (lambda file: file.pop("ids"), "damaged"),
        (
            lambda file: file["documents/tokens"].write_direct(np.array([0, -7], np.int32)),
            "damaged",
        ),
    ],
)
def test_a_foreign_or_damaged_corpus_is_refused(tmp_path, damage, message):
    build([["a", "b"]], tmp_path / "c.h5", World()).close()
    with h5py.File(tmp_path / "c.h5", "r+") as file:
        damage(file)
    with pytest.raises(InputError, match=message), closing(Corpus(tmp_path / "c.h5")) as corpus:
        contents(corpus)


@given(st.binary(), st.binary(), st.integers(0, 10**5))
def test_checksums_are_joined_as_their_bytes_are(first, second, repeats):
    second *= repeats
    joined = joined_checksum(zlib.crc32(first), zlib.crc32(second), len(second))
    assert joined == zlib.crc32(first + second)
