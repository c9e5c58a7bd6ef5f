"""What the commands share: options made from settings, and the job's world."""

import gc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from hpcml.data.settings import CorpusSettings
from hpcml.errors import STOPPED_EARLY, InputError
from hpcml.settings import Rule, Settings, Size, flag

if TYPE_CHECKING:
    from hpcml.parallel.world import World
    from hpcml.runs.folder import Run

S = TypeVar("S", bound=Settings)

PATH = click.Path(path_type=Path, readable=False)
inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
run_argument = click.argument("run", type=PATH)
new_run_option = click.option(
    "-o", "--output", type=PATH, required=True, metavar="RUN", help="A folder."
)
output_option = click.option("-o", "--output", type=PATH, help="[default: standard output]")


def options_of(*kinds: type[Settings], required: str = "") -> Callable[[Any], Any]:
    """An option for each setting. A class's own settings come before those that it inherits."""

    def decorate(command: Any) -> Any:
        for kind in reversed(kinds):
            rules = sorted(kind.rules(), key=lambda rule: rule[0] not in kind.__annotations__)
            for name, default, rule in reversed(rules):
                command = _option(name, default, rule, name == required)(command)
        return command

    return decorate


def _option(name: str, default: Any, rule: Rule, required: bool) -> Callable[[Any], Any]:
    if rule.kind is bool:
        names = f"{flag(name)}/{flag('no_' + name)}" if default else flag(name)
        return click.option(names, help=rule.help, is_flag=True, default=default, show_default=True)
    shape: dict[str, Any] = {"required": True} if required else {"default": default}
    shape["type"] = rule.kind if rule.kind in (int, float) else str
    shape["metavar"] = "SIZE" if rule.kind is Size else "|".join(rule.choices) or rule.metavar
    if rule.or_class:
        shape["metavar"] += "|MODULE:CLASS"
    return click.option(flag(name), help=rule.help, show_default=True, **shape)


def checked(kind: type[S], options: dict[str, Any]) -> S:
    try:
        return kind.of(options)
    except InputError as error:
        error.shared = True  # all ranks have the same command line
        raise


def job_world() -> "World":
    """Call it after a command's imports."""
    from hpcml.parallel import launch, resources
    from hpcml.parallel.world import World

    gc.freeze()
    gc.enable()
    world = World(launch.whole_job())
    resources.divide_cores(world)
    return world


def train_from_text(
    train: Callable[..., Any],
    inputs: tuple[Path, ...],
    run: Path,
    settings: Any,
    reading: CorpusSettings,
) -> int:
    """Returns the exit status."""
    from hpcml.data.inputs import find_input

    world = job_world()
    check_apart(run, inputs, world)
    return (
        STOPPED_EARLY
        if train(find_input(list(inputs), reading, world), run, settings, world)
        else 0
    )


def write_from_root(
    output: Path | None, run: "Run", world: "World", write: Callable[[IO[bytes]], Any]
) -> None:
    """Collective. For what the root alone makes of a run."""
    from hpcml.data.output import write_in_rank_order

    check_apart(output, run.files(), world)
    write_in_rank_order(output, world, write if world.is_root else lambda _: None)


def check_apart(output: Path | None, inputs: Iterable[Path], world: "World") -> None:
    """Collective. Output must neither replace an input, nor become part of one."""
    with world.together():
        for path in filter(Path.exists, inputs) if output and world.is_root else ():
            assert output is not None
            if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
                raise InputError(f"{output} would be read as part of {path}. Give another -o.")
            if output.exists() and output.samefile(path):
                raise InputError(
                    f"{output} is an input, and would be overwritten. Give another -o."
                )
