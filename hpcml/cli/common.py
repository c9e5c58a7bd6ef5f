"""What the commands share: options made from settings, and the job's world."""

import gc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hpcml.errors import InputError
from hpcml.settings import Settings, Size, flag

if TYPE_CHECKING:
    from hpcml.parallel.world import World

S = TypeVar("S", bound=Settings)

PATH = click.Path(path_type=Path, readable=False)
inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
run_argument = click.argument("run", type=PATH)
output_option = click.option("-o", "--output", type=PATH, help="[default: standard output]")


def options_of(*kinds: type[Settings], required: str = "") -> Callable[[Any], Any]:
    """An option for each setting. A class's own settings come before those that it inherits."""

    def decorate(command: Any) -> Any:
        for kind in reversed(kinds):
            rules = sorted(kind.rules(), key=lambda rule: rule[0] not in kind.__annotations__)
            for name, default, rule in reversed(rules):
                shape: dict[str, Any] = {"is_flag": True}
                if rule.kind is not bool:
                    metavar = (
                        "SIZE" if rule.kind is Size else "|".join(rule.choices) or rule.metavar
                    )
                    shape = {"type": str if rule.kind is Size else rule.kind, "metavar": metavar}
                    shape |= {"required": True} if name == required else {"default": default}
                command = click.option(flag(name), help=rule.help, show_default=True, **shape)(
                    command
                )
        return command

    return decorate


def checked(kind: type[S], options: dict[str, Any]) -> S:
    try:
        return kind.of(options)
    except InputError as error:
        error.shared = True  # all ranks have the same command line
        raise


def job_world() -> "World":
    """Call it after a command's imports."""
    from hpcml.parallel import launch
    from hpcml.parallel.world import World

    gc.freeze()
    gc.enable()
    return World(launch.whole_job())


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
