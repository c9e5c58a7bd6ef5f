"""hpcml trees"""

from pathlib import Path
from typing import Any

import click

from hpcml.cli.common import (
    checked,
    inputs_argument,
    job_world,
    new_run_option,
    options_of,
    output_option,
    run_argument,
    write_from_root,
)
from hpcml.cli.memory import memory_option
from hpcml.cli.tables import prediction_command, train_from_tables
from hpcml.errors import printable
from hpcml.trees.settings import TreeSettings


@click.group()
def trees() -> None:
    """Gradient-boosted trees."""


def _saved() -> Any:
    from hpcml.trees.saved import SavedTrees

    return SavedTrees


trees.add_command(prediction_command("predict", "Write a prediction for each row, as CSV.", _saved))


@trees.command()
@inputs_argument
@new_run_option
@options_of(TreeSettings, required="loss")
def train(inputs: tuple[Path, ...], output: Path, **options: Any) -> int:
    """Train a model, or go on training it.

    INPUT is CSV, TSV, Parquet, HDF5, .npy, LIBSVM or a Criteo log.
    """
    settings = checked(TreeSettings, options)
    from hpcml.trees.train import train

    return train_from_tables(train, inputs, output, settings).status


@trees.command()
@run_argument
def importances(run: Path) -> None:
    """Print each feature's share of the gain, and its splits. The greatest comes first."""
    model = _saved()(run, world := job_world())
    if world.is_root:
        names = model.names()
        print("feature\tgain\tsplits")
        rows = zip(model.input_order(), *model.importances(), strict=True)
        for feature, share, splits in sorted(rows, key=lambda row: -row[1]):
            print(f"{printable(names[feature])}\t{share:.3%}\t{splits}")


@trees.command()
@run_argument
@click.option("--format", type=click.Choice(["lightgbm"]), default="lightgbm", expose_value=False)
@output_option
@memory_option
def export(run: Path, output: Path | None, memory: int | None) -> None:
    """Write the model as LightGBM's text."""
    from hpcml.trees.lightgbm_text import lightgbm_parts

    model = _saved()(run, world := job_world())
    model.require_memory(model.nbytes, memory, world)
    write_from_root(
        output, world, lambda file: file.writelines(map(str.encode, lightgbm_parts(model)))
    )
