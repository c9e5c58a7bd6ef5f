"""What the commands of the learners of tables share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hpcml.cli.common import (
    checked,
    inputs_argument,
    job_world,
    options_of,
    output_option,
    run_argument,
)
from hpcml.cli.memory import memory_option
from hpcml.data.tabular.settings import FileSettings, LabelSettings

if TYPE_CHECKING:
    from hpcml.runs.loop import Outcome


def prediction_command(name: str, description: str, saved: Callable[[], Any]) -> click.Command:
    """`saved()` imports and gives the class that reads the learner's runs."""

    @click.command(name, help=f"{description} A name that ends in .npy gets a matrix.")
    @run_argument
    @inputs_argument
    @output_option
    @options_of(FileSettings)
    @memory_option
    def command(
        run: Path, inputs: tuple[Path, ...], output: Path | None, memory: int | None, **options: Any
    ) -> None:
        settings, kind = checked(FileSettings, options), saved()
        from hpcml.data.tabular.inputs import find_table

        world = job_world()
        model = kind(run, world)
        given = find_table(inputs, settings, world)
        model.predictor().write(given, settings.id_column, output, memory, world)

    return command


def train_from_tables(
    train: Callable[..., Any], inputs: tuple[Path, ...], run: Path, settings: FileSettings
) -> "Outcome":
    """Collective."""
    from hpcml.data.tabular.inputs import find_table

    world = job_world()
    tables: list[Any] = [find_table(inputs, settings, world)]
    if isinstance(settings, LabelSettings):
        tables.append(
            find_table(settings.validation, settings, world) if settings.validation else None
        )
    return train(*tables, run, settings, world)
