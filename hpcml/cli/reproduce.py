"""hpcml reproduce"""

from pathlib import Path
from typing import Any

import click

from hpcml.cli.common import PATH, checked, job_world, options_of
from hpcml.figures import NAMES
from hpcml.figures.kit.settings import FigureSettings
from hpcml.parallel import launch

_NUMBERED = {str(number): name for number, name in enumerate(NAMES, 1)}


@click.command(
    epilog="\b\n" + "\n".join(f"{number:>2} {name}" for number, name in _NUMBERED.items())
)
@click.argument("figures", metavar="[FIGURE...]", nargs=-1, type=click.Choice([*_NUMBERED, *NAMES]))
@click.option("-o", "--output", type=PATH, default="results", show_default=True, help="A folder.")
@options_of(FigureSettings)
def reproduce(figures: tuple[str, ...], output: Path, **options: Any) -> None:
    """Make the papers' figures, and print the name of the page that shows them.

    FIGURE is a number or a name, from the list below. Without any, all are made.
    """
    settings = checked(FigureSettings, options)
    if launch.launched()[1] > 1:
        raise click.UsageError("It starts its own ranks, so run it without mpirun or srun.")
    from hpcml.figures.kit.reproduce import reproduce

    job_world()
    print(reproduce([_NUMBERED.get(each, each) for each in figures or NAMES], output, settings))
