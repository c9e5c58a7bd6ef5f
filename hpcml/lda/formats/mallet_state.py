"""Reading MALLET's state file: its priors, and then a line for each token with its topic."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data.corpus import Chunk, Corpus
from hpcml.data.files import TextFile
from hpcml.errors import InputError
from hpcml.kernels.rows import SparseRows
from hpcml.kernels.strings import MISSING, Numbering, Strings
from hpcml.lda.analysis.inference import Model
from hpcml.lda.tokens import topic_dtype

_HEADER = re.compile(r"#doc source pos typeindex type topic\s*\n#alpha : (.*)\n#beta : (.*)")


def read_priors(path: Path) -> tuple[np.ndarray, float]:
    with TextFile(path).open() as file:
        header = _HEADER.match("".join(file.readline(2**28) for _ in range(3)))
    try:
        priors = np.array([*header[1].split(), header[2]] if header else [], float)
    except ValueError:
        priors = np.zeros(0)
    if len(priors) < 2 or not (np.isfinite(priors) & (priors > 0)).all():
        raise InputError(
            f"{path} is neither a run nor a MALLET state, which starts with #doc, #alpha and #beta."
        )
    return priors[:-1], float(priors[-1])


def read_tokens(path: Path, n_topics: int) -> Iterator[tuple[Strings, np.ndarray]]:
    """Batches of words and their topics. Read from the right, as a source may hold spaces."""
    for lines, error_at in TextFile(path).checked_lines():
        words, topics = [], []
        for index, line in enumerate(lines):
            if line.strip() and not line.startswith("#"):
                fields = line.rsplit(None, 4)
                if len(fields) < 5 or not fields[4].isdecimal() or float(fields[4]) >= n_topics:
                    raise error_at(
                        index, f"it must have six fields, and end in a topic below {n_topics}"
                    )
                words.append(fields[3])
                topics.append(int(fields[4]))
        yield Strings.of(words), np.array(topics, np.int32)


class Unpacked:
    """A state's topics and counts as files of arrays in `folder`, in a corpus's word ids."""

    def __init__(self, folder: Path, n_topics: int) -> None:
        self._folder, self._n_topics = folder, n_topics

    def fill(self, state: Path, corpus: Corpus) -> bool:
        """Returns whether the state's tokens are the corpus's."""
        from scipy import sparse

        numbering, shape = Numbering(corpus.vocabulary()), (corpus.n_words, self._n_topics)
        counts, tokens, is_same = sparse.csr_array(shape, dtype=np.int32), 0, True
        uncounted = [np.zeros((2, 0), np.int32)]

        def counted() -> Any:
            places = np.concatenate(uncounted, axis=1)
            del uncounted[1:]
            ones = np.ones(places.shape[1], np.int32)
            return counts + sparse.csr_array((ones, tuple(places)), shape=shape)

        with open(self._folder / "topics", "wb") as file:
            for words, topics in read_tokens(state, self._n_topics):
                ids = numbering.find(words.spans())
                is_same &= np.array_equal(ids, corpus.tokens(tokens, tokens + len(ids)))
                tokens += len(ids)
                topics.tofile(file)
                uncounted.append(np.stack([ids, topics])[:, ids != MISSING])
                # Adding costs as much as the counts so far, so it waits for as many new tokens.
                if sum(part.size for part in uncounted) > counts.nnz + corpus.n_words:
                    counts = counted()
        counts = counted()
        np.save(self._folder / "starts", counts.indptr.astype(np.int64))
        np.save(
            self._folder / "cells", np.column_stack([counts.indices, counts.data]).astype(np.int32)
        )
        np.save(self._folder / "totals", counts.sum(axis=0))
        np.save(self._folder / "word_counts", counts.sum(axis=1))
        return is_same and tokens == corpus.n_tokens

    def model(self, alpha: np.ndarray, beta: float) -> Model:
        def mapped(name: str) -> np.ndarray:
            return np.asarray(np.load(self._folder / f"{name}.npy", mmap_mode="r"))

        rows = SparseRows(mapped("starts"), mapped("cells"))
        return Model(rows.take, mapped("totals"), alpha, beta, mapped("word_counts"))

    def topics(self, chunk: Chunk) -> np.ndarray:
        path, offset = self._folder / "topics", 4 * chunk.first_token
        topics = np.fromfile(path, np.int32, len(chunk.words), offset=offset)
        return topics.astype(topic_dtype(self._n_topics))
