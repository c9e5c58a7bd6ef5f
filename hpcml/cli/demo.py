"""hpcml demo"""

from pathlib import Path

import click

from hpcml.cli.common import job_world
from hpcml.cli.lda import print_topics
from hpcml.data.settings import CorpusSettings
from hpcml.lda.settings import LdaSettings


@click.command()
def demo() -> int:
    """Find topics in the docstrings of Python and of the installed libraries."""
    from hpcml.data.docstrings import docstrings, source_files
    from hpcml.data.inputs import find_input
    from hpcml.data.output import shared_folder
    from hpcml.lda.train import train

    world = job_world()
    world.note(
        f"Reading docstrings on {world.size} rank(s). The first run also compiles the sampler."
    )
    files: list[Path] = world.on_root(source_files)[world.rank :: world.size]
    texts = list(dict.fromkeys(text for file in files for text in docstrings(file)))
    given = find_input(texts, CorpusSettings(min_length=3, max_share=0.1), world)
    with shared_folder(world) as run:
        outcome = train(given, run, LdaSettings(topics=30), world)
        print_topics(run, 9, world)
    return outcome.status
