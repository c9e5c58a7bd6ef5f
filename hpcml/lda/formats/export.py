"""Writing a model in other tools' formats. docs/formats.md describes them."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcml.data import results
from hpcml.data.corpus import Corpus, CorpusShape
from hpcml.data.output import write_in_rank_order, write_together
from hpcml.errors import InputError
from hpcml.kernels.rows import COLUMN, COUNT, SparseRows
from hpcml.lda.analysis.document_shares import (
    document_counts,
    in_batches,
    training_shares,
    write_shares,
)
from hpcml.lda.analysis.memory import Footprint
from hpcml.lda.saved import SavedTopics
from hpcml.lda.training.counts import BATCH_CELLS
from hpcml.parallel.budget import Budget
from hpcml.parallel.world import World
from hpcml.runs.own_corpus import corpus_of

MAX_DENSE_CELLS = 2**30
_TOPIC_KEYS = 20
_PAIR_BYTES = 80  # of a count, as it is turned into text


def export(
    model: SavedTopics,
    name: str,
    path: Path | None,
    top: int | None,
    world: World,
    memory: Any = None,
) -> None:
    """Collective."""
    with world.together():
        if name == "mallet-state" and not (path and path.suffix == ".gz"):
            raise InputError("MALLET's state is gzipped. Give -o a name that ends in .gz.")
    with closing(corpus_of(model.run)) as corpus:
        need = _need(model, name, world.on_root(corpus.shape))
        Budget(memory, world).require(need, f"this model as {name}")
        exporter = _Exporter(model, corpus, world)
        by_lines = {
            "mallet-counts": exporter.mallet_counts,
            "mallet-state": exporter.mallet_state,
            "mallet-text": exporter.mallet_text,
            "mallet-doc-topics": exporter.mallet_doc_topics,
            "mallet-topic-keys": exporter.mallet_topic_keys,
        }
        if name == "shares":
            shares = training_shares(model, corpus, exporter.span)
            write_shares(model, corpus, shares, top, path, world)
        elif name == "lightlda":
            exporter.lightlda(path)
        elif name == "pyldavis":
            write_in_rank_order(path, world, exporter.pyldavis)
        else:
            exporter.write(path, by_lines[name]())


def _need(model: SavedTopics, name: str, shape: CorpusShape) -> int:
    """The budget that writing a format takes."""
    footprint = Footprint(model)
    if name == "mallet-topic-keys":
        return footprint.of_top_words(_TOPIC_KEYS)
    if name in ("shares", "mallet-doc-topics", "pyldavis"):
        need = footprint.of_model() + footprint.of_writing(shape) + footprint.of_chunks(shape)
        need += footprint.of_inference(shape) if model.run.manifest["fixed"]["holdout"] else 0
        dense = model.n_topics * (20 * shape.words + 8 * shape.documents)
        is_dense = name == "pyldavis" and _dense_cells(model, shape.documents) <= MAX_DENSE_CELLS
        widest = int(np.diff(model.vocabulary.starts).max())
        return need + is_dense * (dense + shape.words * (64 + 4 * widest))
    spelled = int(np.diff(model.vocabulary.starts) @ model.word_counts) / model.word_counts.sum()
    token_bytes = {"mallet-counts": 0, "mallet-state": 200 + 4 * spelled}.get(
        name, 50 + 4 * spelled
    )
    cells = min(BATCH_CELLS, model.snapshot.rows("word_cells"))
    return footprint.of_model() + max(footprint.of_chunks(shape, token_bytes), _PAIR_BYTES * cells)


def _dense_cells(model: SavedTopics, documents: int) -> int:
    return model.n_topics * (len(model.word_counts) + documents)


def _pairs(rows: SparseRows, by_count: bool = False) -> Any:
    """Each row as ` topic:count topic:count`, with a space in front of every pair."""
    cells = rows.cells
    if by_count:
        cells = cells[np.argsort((rows.row_of_cells() << 32) - cells[:, COUNT], kind="stable")]
    return results.joined_rows(
        rows.starts, results.joined([" ", cells[:, COLUMN], ":", cells[:, COUNT]], ""), ""
    )


def _write_batches(batches: Iterator[Any], file: IO[bytes]) -> None:
    for lines in batches:
        results.write_lines(file, lines)


class _Exporter:
    """Most methods give this rank's share of a file, as batches of lines."""

    def __init__(self, model: SavedTopics, corpus: Corpus, world: World) -> None:
        self._model, self._corpus, self._world = model, corpus, world
        self.span = corpus.part(world.rank, world.size, padding=1)

    def write(self, path: Path | None, batches: Iterator[Any]) -> None:
        write_in_rank_order(path, self._world, partial(_write_batches, batches))

    def mallet_counts(self) -> Iterator[Any]:
        for words, rows in self._model.batches(self._world.rank, self._world.size):
            names = results.without_spaces(self._model.vocabulary.take(words))
            yield results.joined([words, " ", names, _pairs(rows, by_count=True)], "")

    def mallet_state(self) -> Iterator[Any]:
        model = self._model
        names = results.without_spaces(self._model.vocabulary)
        types = self._mallet_types()
        if self._world.is_root:
            alpha = " ".join(map(repr, model.alpha.tolist()))
            yield results.as_text(
                [
                    "#doc source pos typeindex type topic",
                    f"#alpha : {alpha} ",
                    f"#beta : {model.beta!r}",
                ]
            )
        for chunk, topics in model.trained(self._corpus, self.span):
            documents = np.repeat(chunk.documents, np.diff(chunk.starts))
            yield results.joined(
                [
                    documents,
                    "NA",
                    chunk.positions(),
                    types[chunk.words],
                    names.take(chunk.words),
                    topics,
                ],
                " ",
            )

    def _mallet_types(self) -> np.ndarray:
        """MALLET numbers words as it first meets them, and refuses a state that does otherwise."""
        types, known = np.full(self._corpus.n_words, -1), 0
        for chunk, _ in self._model.trained(self._corpus, range(self.span.stop)):
            words, firsts = np.unique(chunk.words[types[chunk.words] < 0], return_index=True)
            types[words[np.argsort(firsts)]] = np.arange(known, known := known + len(words))
        return types

    def mallet_text(self) -> Iterator[Any]:
        names = results.without_spaces(self._model.vocabulary)
        for chunk, _ in self._model.trained(self._corpus, self.span):
            text = results.joined_rows(chunk.starts, names.take(chunk.words), " ")
            yield results.joined([self._ids(chunk.documents), "NA", text], "\t")

    def mallet_doc_topics(self) -> Iterator[Any]:
        model = self._model
        for documents, shares in in_batches(
            training_shares(model, self._corpus, self.span), model.n_topics
        ):
            starts = model.n_topics * np.arange(len(documents) + 1)
            values = results.joined_rows(starts, shares.dense(model.alpha).reshape(-1), "\t")
            yield results.joined([np.array(documents), self._ids(documents), values], "\t")

    def mallet_topic_keys(self) -> Iterator[Any]:
        if self._world.is_root:
            starts, words = self._model.top_strings(_TOPIC_KEYS)
            keys = results.joined_rows(starts, results.without_spaces(words), " ")
            yield results.joined([np.arange(self._model.n_topics), self._model.alpha, keys], "\t")

    def lightlda(self, folder: Path | None) -> None:
        """Collective. As from one server and one block, with the dictionary beside them."""
        with self._world.together():
            if folder is None:
                raise InputError("LightLDA's model is several files. Give a folder with -o.")
        model, share = self._model, (self._world.rank, self._world.size)
        totals = SparseRows.from_dense(model.totals[np.newaxis])
        files = {
            "server_0_table_0.model": (
                results.joined([words, _pairs(rows)], "") for words, rows in model.batches(*share)
            ),
            "server_0_table_1.model": iter(
                [results.joined(["0", _pairs(totals)], "")][self._world.rank :]
            ),
            "doc_topic.0": (
                results.joined(
                    [
                        np.array(chunk.documents),
                        _pairs(document_counts(chunk, topics, model.n_topics)),
                    ],
                    " ",
                )
                for chunk, topics in model.trained(self._corpus, self.span)
            ),
            "word_id.dict": (
                results.joined(
                    [
                        words,
                        results.without_spaces(model.vocabulary.take(words)),
                        model.word_counts[words],
                    ],
                    "\t",
                )
                for words, _ in model.batches(*share)
            ),
        }
        writers = {folder / name: partial(_write_batches, lines) for name, lines in files.items()}
        write_together(writers, self._world)

    def pyldavis(self, file: IO[bytes]) -> None:
        """The arguments of pyLDAvis.prepare, as a .npz file. The root alone writes them."""
        model, corpus = self._model, self._corpus
        if (cells := _dense_cells(model, corpus.n_documents)) > MAX_DENSE_CELLS:
            raise InputError(
                f"pyLDAvis would need {cells:,} dense values, and the limit is 2^30. "
                "Use `hpcml lda report`."
            )
        if self._world.is_root:
            counts = np.zeros((corpus.n_words, model.n_topics), np.int32)
            words = np.arange(corpus.n_words)
            model.rows(words).add_to(counts, words)
            shares = [
                each.dense(model.alpha)
                for _, each in training_shares(model, corpus, range(corpus.n_documents))
            ]
            np.savez(
                file,
                topic_term_dists=((counts + model.beta) * model.model().factors().scale).T,
                doc_topic_dists=np.concatenate(shares),
                doc_lengths=np.diff(corpus.starts[:]),
                vocab=np.array(model.vocabulary.tolist()),
                term_frequency=model.word_counts,
            )

    def _ids(self, documents: range) -> Any:
        return results.inert(results.without_spaces(self._corpus.ids(documents)))
