"""What the commands share: options made from settings, and the job's world."""

import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from hpcml import signals
from hpcml.data.settings import CorpusSettings
from hpcml.errors import InputError
from hpcml.runs.settings import StallSettings
from hpcml.settings import Rule, Settings, Size, flag

if TYPE_CHECKING:
    from hpcml.parallel.world import World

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


def _option(
    name: str, default: Any, rule: Rule, required: bool, **more: Any
) -> Callable[[Any], Any]:
    if rule.kind is bool:
        names = f"{flag(name)}/{flag('no_' + name)}" if default else flag(name)
        return click.option(names, help=rule.help, is_flag=True, default=default, show_default=True)
    shape: dict[str, Any] = {"required": True} if required else {"default": default}
    shape["type"] = rule.kind if rule.kind in (int, float) else str
    shape["metavar"] = "SIZE" if rule.kind is Size else "|".join(rule.choices) or rule.metavar
    if rule.or_class:
        shape["metavar"] += "|MODULE:CLASS"
    return click.option(flag(name), help=rule.help, show_default=True, **shape, **more)


def checked(kind: type[S], options: dict[str, Any]) -> S:
    try:
        return kind.of(options)
    except InputError as error:
        error.shared = True  # all ranks have the same command line
        raise


def add_stall_option(command: click.Command) -> None:
    """To a command, or to all of a group's. `job_world` reads it."""

    def keep(context: click.Context, _: Any, seconds: float) -> None:
        context.meta["stall_seconds"] = seconds

    if isinstance(command, click.Group):
        for each in command.commands.values():
            add_stall_option(each)
    elif all(each.name != "stall_seconds" for each in command.params):
        [(name, default, rule)] = StallSettings.rules()
        _option(name, default, rule, False, expose_value=False, callback=keep)(command)


def job_world() -> "World":
    """The command's ranks, guarded until it ends. Call it after a command's imports.

    It refuses an output that would replace any file that the command line names.
    """
    from hpcml.data.output import check_apart
    from hpcml.parallel import launch, resources
    from hpcml.parallel.guard import guarded
    from hpcml.parallel.world import World

    context = click.get_current_context()
    if "world" not in context.meta:
        gc.freeze()
        gc.enable()
        limit = checked(StallSettings, context.meta | context.params).stall_seconds
        context.meta["world"] = world = context.with_resource(
            guarded(World(launch.whole_job()), limit)
        )
        context.with_resource(signals.immediate())
        signals.check()
        resources.divide_cores(world)
        if output := context.params.get("output"):
            world.on_root(lambda: check_apart(output, _named_files(context)))
    return context.meta["world"]


def _named_files(context: click.Context) -> Iterator[Path]:
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        if parameter.name == "inputs":
            yield from value or ()
        elif value and parameter.name != "output":
            is_name = parameter.type is PATH or "FILE" in (parameter.metavar or "")
            if is_name and Path(value).is_file():
                yield Path(value)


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
    return train(find_input(list(inputs), reading, world), run, settings, world).status


def write_from_root(output: Path | None, world: "World", write: Callable[[IO[bytes]], Any]) -> None:
    """Collective. For what the root alone makes of a run."""
    from hpcml.data.output import write_in_rank_order

    write_in_rank_order(output, world, write if world.is_root else lambda _: None)
