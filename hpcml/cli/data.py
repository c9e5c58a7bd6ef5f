"""hpcml data"""

from pathlib import Path

import click

from hpcml.cli.common import PATH, job_world
from hpcml.data.settings import DOWNLOADS


@click.group()
def data() -> None:
    """Public corpora."""


@data.command()
@click.argument("name", type=click.Choice(DOWNLOADS))
@click.option("-o", "--output", type=PATH, default=".", show_default=True, help="A folder.")
@click.option("--mirror", metavar="URL", help="Another address that has the same files.")
def fetch(name: str, output: Path, mirror: str | None) -> None:
    """Download a corpus, and print the name of the file to train on."""
    from hpcml.data.fetch import fetch

    world = job_world()
    path = world.on_root(lambda: fetch(name, output, mirror))
    if world.is_root:
        print(path)
