"""hpcml linear"""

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
from hpcml.linear.settings import LinearSettings


@click.group()
def linear() -> None:
    """Ridge, logistic regression and linear SVMs."""


def _saved() -> Any:
    from hpcml.linear.saved import SavedLinear

    return SavedLinear


linear.add_command(
    prediction_command("predict", "Write a prediction for each row, as CSV.", _saved)
)


@linear.command()
@inputs_argument
@new_run_option
@options_of(LinearSettings, required="loss")
def train(inputs: tuple[Path, ...], output: Path, **options: Any) -> int:
    """Train a model, or go on training it. A grid's losses are printed at the end.

    INPUT is CSV, TSV, Parquet, HDF5, .npy, LIBSVM, Vowpal Wabbit text or a Criteo log.
    """
    settings = checked(LinearSettings, options)
    from hpcml.linear.train import train

    outcome = train_from_tables(train, inputs, output, settings)
    if settings.is_grid:
        _print_grid(job_world().broadcast(outcome.run))
    return outcome.status


def _print_grid(run: Path) -> None:
    model = _saved()(run, world := job_world())
    if world.is_root:
        print("l2\tl1\tvalidation_loss\tchosen")
        for pair, score in enumerate(model.scores()):
            chosen = "yes" if pair == model.best else "no"
            print(f"{score['l2']:g}\t{score['l1']:g}\t{score['validation_loss']:.6g}\t{chosen}")


@linear.command()
@run_argument
@output_option
@memory_option
def weights(run: Path, output: Path | None, memory: int | None) -> None:
    """Write the intercept and the weights that are not zero, as CSV."""
    model = _saved()(run, world := job_world())
    model.require_memory(model.projection.nbytes, memory, world)
    write_from_root(output, world, model.write_weights)
