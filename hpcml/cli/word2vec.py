"""hpcml word2vec"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from hpcml.cli.common import (
    PATH,
    checked,
    inputs_argument,
    job_world,
    new_run_option,
    options_of,
    output_option,
    run_argument,
    train_from_text,
    write_from_root,
)
from hpcml.cli.memory import memory_option
from hpcml.data.settings import CorpusSettings
from hpcml.errors import printable
from hpcml.word2vec.settings import EXPORT_FORMATS, Word2VecSettings


@click.group()
def word2vec() -> None:
    """Word vectors."""


@word2vec.command()
@inputs_argument
@new_run_option
@options_of(Word2VecSettings, CorpusSettings)
def train(inputs: tuple[Path, ...], output: Path, **options: Any) -> int:
    """Train vectors, or go on training them.

    INPUT is a corpus file, or any text that `hpcml corpus build` takes. Stop words and words of
    one letter are kept, unless the options say otherwise.
    """
    settings, reading = checked(Word2VecSettings, options), checked(CorpusSettings, options)
    from hpcml.word2vec.train import train

    return train_from_text(train, inputs, output, settings, reading)


@word2vec.command()
@run_argument
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@click.option("--minus", multiple=True, metavar="WORD", help="Subtract it: king woman --minus man.")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True)
@click.option("--prefix", default="", help="List only tokens that start so.")
@memory_option
def similar(
    run: Path,
    words: tuple[str, ...],
    minus: tuple[str, ...],
    top: int,
    prefix: str,
    memory: int | None,
) -> None:
    """Print the nearest words and their cosines; with senses, after each one's number and prior."""
    from hpcml.word2vec import neighbours
    from hpcml.word2vec.saved import SavedVectors

    model = SavedVectors(run, world := job_world())
    model.require_memory(0, memory, world)
    with world.together():
        if model.n_senses > 1 and len(words + minus) == 1:
            senses = enumerate(neighbours.similar_by_sense(model, words[0], top, prefix), 1)
            lists = {f"{number}\t{prior:.1%}\t": found for number, (prior, found) in senses}
        else:
            lists = {"": neighbours.similar(model, words, minus, top, prefix)}
    for start, found in lists.items() if world.is_root else ():
        for word, cosine in found:
            print(f"{start}{printable(word)}\t{cosine:.4f}")


@word2vec.command()
@run_argument
@click.argument("file", type=PATH)
@memory_option
def evaluate(run: Path, file: Path, memory: int | None) -> None:
    """Score the vectors on analogies (four words a line) or ratings (two words and a number)."""
    from hpcml.parallel import resources
    from hpcml.word2vec import evaluation
    from hpcml.word2vec.saved import SavedVectors

    model = SavedVectors(run, world := job_world())
    with resources.blas_threads(resources.usable_threads(None, world)):
        scores = evaluation.evaluate(model, file, world, memory)
    for name, value, known, given in scores if world.is_root else ():
        print(f"{printable(name)}\t{value:.4f}\t{known} of {given} known")


@word2vec.command()
@run_argument
@click.option("--format", "name", required=True, type=click.Choice(EXPORT_FORMATS))
@click.option("--senses", is_flag=True, help="Write the senses' vectors, as word#1, word#2, ...")
@output_option
@memory_option
def export(run: Path, name: str, senses: bool, output: Path | None, memory: int | None) -> None:
    """Write the vectors for gensim and other tools."""
    from hpcml.word2vec.export import write_vectors
    from hpcml.word2vec.saved import SavedVectors

    model = SavedVectors(run, world := job_world())
    model.require_memory(0, memory, world)
    write_from_root(output, world, partial(write_vectors, model, name, senses))
