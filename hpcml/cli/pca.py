"""hpcml pca"""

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
    run_argument,
    write_from_root,
)
from hpcml.cli.tables import prediction_command, train_from_tables
from hpcml.pca.settings import PcaSettings

_PICTURES = (".png", ".svg", ".pdf")


@click.group()
def pca() -> None:
    """Principal components."""


def _saved() -> Any:
    from hpcml.pca.saved import SavedPca

    return SavedPca


pca.add_command(prediction_command("transform", "Write each row's components, as CSV.", _saved))


@pca.command()
@inputs_argument
@new_run_option
@options_of(PcaSettings, required="components")
def train(inputs: tuple[Path, ...], output: Path, **options: Any) -> int:
    """Find the components, or go on finding them. INPUT is as for `hpcml linear train`."""
    settings = checked(PcaSettings, options)
    from hpcml.pca.train import train

    return train_from_tables(train, inputs, output, settings).status


@pca.command()
@run_argument
@click.option("-o", "--output", type=PATH, help="Draw the plot too, as .png, .svg or .pdf.")
def scree(run: Path, output: Path | None) -> None:
    """Print the variance that each component explains."""
    if output and output.suffix.lower() not in _PICTURES:
        raise click.BadParameter(f"must end in {', '.join(_PICTURES)}", param_hint="-o")
    model = _saved()(run, world := job_world())
    if output:
        from hpcml.pca.scree import draw_scree

        write_from_root(output, world, partial(draw_scree, model.shares, output.suffix.lower()[1:]))
    if world.is_root:
        print("component\tvariance\tshare\tcumulative")
        for row in zip(
            model.names, model.variances, model.shares, model.shares.cumsum(), strict=True
        ):
            print("{}\t{:.8g}\t{:.4%}\t{:.4%}".format(*row))
