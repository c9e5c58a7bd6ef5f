"""hpcml corpus"""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from hpcml.cli.common import PATH, checked, inputs_argument, job_world, options_of
from hpcml.data.settings import CorpusSettings, MemorySettings
from hpcml.errors import InputError


@click.group()
def corpus() -> None:
    """Prepare text for training."""


@corpus.command()
@inputs_argument
@click.option("-o", "--output", type=PATH, required=True, metavar="CORPUS.h5")
@options_of(CorpusSettings, MemorySettings)
def build(inputs: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Tokenise text once, into a corpus file.

    INPUT is a text file with a document a line, a folder with a document a file, a table, or a
    file of word counts.
    """
    settings, memory = checked(CorpusSettings, options), checked(MemorySettings, options).memory
    from hpcml.data.build import build_corpus, summary
    from hpcml.data.corpus import Corpus
    from hpcml.data.inputs import find_input

    world = job_world()
    given = find_input(list(inputs), settings, world)
    with world.together():
        if given.corpus:
            raise InputError(f"{given.corpus} is a corpus file already. Train on it as it is.")
    build_corpus(given, output, world, memory)
    if world.is_root:
        with closing(Corpus(output)) as built:
            world.note(f"{output}: {summary(built)}")
