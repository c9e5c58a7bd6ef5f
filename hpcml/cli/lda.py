"""hpcml lda"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hpcml.cli.common import (
    checked,
    inputs_argument,
    job_world,
    new_run_option,
    options_of,
    output_option,
    run_argument,
    train_from_text,
)
from hpcml.cli.memory import memory_option
from hpcml.data.settings import CorpusSettings, ReadingSettings
from hpcml.errors import InputError, printable
from hpcml.lda.settings import EXPORT_FORMATS, LdaSettings

if TYPE_CHECKING:
    from hpcml.parallel.world import World
    from hpcml.runs.on_text import NewDocuments

top_option = click.option(
    "--top",
    type=click.IntRange(1, 1000),
    help="List so many topics for each document. [default: all; 20 above 1,000 topics]",
)


@click.group()
def lda() -> None:
    """Topic models."""


@lda.command()
@inputs_argument
@new_run_option
@options_of(LdaSettings, CorpusSettings, required="topics")
def train(inputs: tuple[Path, ...], output: Path, **options: Any) -> int:
    """Train a model, or go on training it.

    INPUT is a corpus file, or anything that `hpcml corpus build` takes.
    """
    settings, reading = checked(LdaSettings, options), checked(CorpusSettings, options)
    from hpcml.lda.train import train

    return train_from_text(train, inputs, output, settings, reading)


@lda.command()
@run_argument
@click.option("--words", type=click.IntRange(1), default=10, show_default=True, help="A topic.")
@memory_option
def topics(run: Path, words: int, memory: int | None) -> None:
    """Print each topic's number, share of the tokens, and top words. The largest comes first."""
    print_topics(run, words, job_world(), memory)


def print_topics(run: Path, words: int, world: "World", memory: int | None = None) -> None:
    import numpy as np

    from hpcml.lda.analysis.memory import Footprint
    from hpcml.lda.saved import SavedTopics
    from hpcml.parallel.budget import Budget

    model = SavedTopics(run, world)
    Budget(memory, world).require(Footprint(model).of_top_words(words), "this model's top words")
    if world.is_root:
        top, counts = model.top_words(words)
        is_listed, names = np.bincount(top.ravel()) > 0, np.empty(top.max() + 1, object)
        listed = model.vocabulary.take(np.flatnonzero(is_listed)).tolist()
        names[is_listed] = list(map(printable, listed))
        shares, sizes = (model.totals / model.totals.sum()).tolist(), (counts > 0).sum(axis=1)
        for topic in np.argsort(-model.totals, kind="stable").tolist():
            print(f"{topic}\t{shares[topic]:.2%}\t{' '.join(names[top[topic, : sizes[topic]]])}")


@lda.command()
@run_argument
@inputs_argument
@output_option
@top_option
@options_of(ReadingSettings)
@memory_option
def infer(
    run: Path,
    inputs: tuple[Path, ...],
    output: Path | None,
    top: int | None,
    memory: int | None,
    **options: Any,
) -> None:
    """Write documents' topic shares as CSV."""
    reading = checked(ReadingSettings, options)
    from hpcml.lda.analysis.document_shares import inferred_shares, write_shares
    from hpcml.lda.analysis.memory import reading_within
    from hpcml.lda.saved import SavedTopics

    world = job_world()
    model = SavedTopics(run, world)
    with reading_within(memory, model, list(inputs), reading, world, near=output) as documents:
        _note_coverage(documents, world)
        write_shares(
            model, documents.corpus, inferred_shares(model, documents.chunks()), top, output, world
        )


@lda.command()
@run_argument
@inputs_argument
@options_of(ReadingSettings)
@memory_option
def evaluate(run: Path, inputs: tuple[Path, ...], memory: int | None, **options: Any) -> None:
    """Print the perplexity of held-out documents, and the topics' mean NPMI coherence in them."""
    reading = checked(ReadingSettings, options)
    import numpy as np

    from hpcml.lda.analysis.coherence import coherence
    from hpcml.lda.analysis.inference import perplexity
    from hpcml.lda.analysis.memory import reading_within
    from hpcml.lda.saved import SavedTopics

    world = job_world()
    model = SavedTopics(run, world)
    with reading_within(memory, model, list(inputs), reading, world) as documents:
        _note_coverage(documents, world)
        score = perplexity(model.model(), documents.chunks(), world)
        npmi = np.ma.masked_invalid(coherence(model, documents.chunks(), world))
    with world.together():
        if np.isnan(score):
            raise InputError(
                "No document has two words that the model knows, so none can be scored."
            )
    if world.is_root:
        print(f"perplexity\t{score:.1f}\nnpmi\t{npmi.mean():.4f}")


def _note_coverage(documents: "NewDocuments", world: "World") -> None:
    with world.together():
        if documents.all_tokens and not documents.known_tokens:
            raise InputError(
                "The model knows none of the input's words. If the input has word ids, name them "
                "with --vocabulary. If the model was trained --pretokenized, tokenise it alike."
            )
    world.note(
        f"{documents.corpus.n_documents:,} documents. The model's vocabulary has "
        f"{documents.known_tokens:,} of their {documents.all_tokens:,} tokens."
    )


@lda.command()
@run_argument
@click.option("--format", "name", required=True, type=click.Choice(EXPORT_FORMATS))
@output_option
@top_option
@memory_option
def export(run: Path, name: str, output: Path | None, top: int | None, memory: int | None) -> None:
    """Write the model for another tool, or the training documents' shares as CSV."""
    from hpcml.lda.formats.export import export
    from hpcml.lda.saved import SavedTopics

    world = job_world()
    model = SavedTopics(run, world, whole=True)
    export(model, name, output, top, world, memory)


@lda.command()
@run_argument
@output_option
@memory_option
def report(run: Path, output: Path | None, memory: int | None) -> None:
    """Write one self-contained HTML page about the run."""
    from hpcml.lda.analysis.report import write_report
    from hpcml.lda.saved import SavedTopics

    world = job_world()
    model = SavedTopics(run, world, whole=True)
    write_report(model, output, world, memory)
