"""Documents that a Python program holds: texts, token lists or a matrix of counts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcml.data.batch import Batch, Lexicon, batches_of_bags, grouped
from hpcml.data.corpus import MAX_DOCUMENT_TOKENS
from hpcml.errors import InputError
from hpcml.kernels.strings import Strings


class Documents:
    """Each a string, or each a sequence of strings."""

    name = "X"

    def __init__(self, documents: list[Any]) -> None:
        self._documents, self.size = documents, len(documents)
        self.are_texts = bool(documents) and isinstance(documents[0], str)
        for index, document in enumerate(documents):
            if self.are_texts:
                fits = isinstance(document, str)
            else:
                is_list = isinstance(document, list | tuple | np.ndarray)
                fits = is_list and all(issubclass(kind, str) for kind in set(map(type, document)))
            if not fits:
                raise InputError(
                    f"X[{index}] is {document!r:.60}. Give every document as a string, or every "
                    "one as a list of strings, or all as a matrix of counts."
                )

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        documents = self._documents[begin:end]
        if self.are_texts:
            return lexicon.batches_of_texts((None, text) for text in documents)
        return map(lexicon.batch_of_tokens, grouped(documents, len))


class Counts:
    """A row for each document, and a column for each of `words`."""

    def __init__(self, matrix: Any, words: Strings | None, name: str = "X") -> None:
        from scipy import sparse

        self.name = name
        if matrix.ndim != 2:
            raise InputError(
                f"X must have a row for each document, but its shape is {matrix.shape}."
            )
        self._matrix = sparse.csr_array(matrix)
        if not self._matrix.has_canonical_format:
            self._matrix = self._matrix.copy()
            self._matrix.sum_duplicates()
        self.size, columns = matrix.shape
        self.words = Strings.of(map(str, range(columns))) if words is None else words
        if self.words.size() != columns:
            raise InputError(
                f"{name} has {columns} columns, but the vocabulary has {self.words.size()} words."
            )
        counts = self._matrix.data.astype(np.float64)
        bad = ~((counts >= 0) & (counts <= MAX_DOCUMENT_TOKENS) & (counts == np.floor(counts)))
        if bad.any():
            raise InputError(
                f"{name} holds {counts[bad][0]:g}, which is no count of words. Give whole "
                "numbers from 0 up, as CountVectorizer does, not tf-idf weights."
            )

    def batches(self, begin: int, end: int, lexicon: Lexicon) -> Iterator[Batch]:
        words = lexicon.words.add(self.words.spans())[self._matrix.indices]
        return batches_of_bags(
            self._matrix.indptr[begin : end + 1], words, self._matrix.data, self.name, lexicon
        )
