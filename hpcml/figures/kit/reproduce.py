"""From the names of figures to their files."""

import inspect
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcml import __version__
from hpcml.data import results
from hpcml.data.output import write_in_rank_order
from hpcml.errors import log, printable
from hpcml.figures import NAMES
from hpcml.figures.kit.curves import Curves, Line
from hpcml.figures.kit.drawing import draw
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.page import check_page, page_of
from hpcml.figures.kit.settings import FigureSettings
from hpcml.kernels.strings import Strings
from hpcml.parallel import resources
from hpcml.parallel.world import World
from hpcml.runs.manifest import write_manifest
from hpcml.settings import flag

_COLUMNS = "panel", "line", "source", "x_name", "y_name", "seed", "x", "y"


def reproduce(names: Sequence[str], output: Path, settings: FigureSettings) -> Path:
    """Returns the page. It shows all the figures that are in `output`."""
    check_page(page := output / "README.md")
    lab = Lab(settings, output / ".work")
    log.info("What has been measured is kept, so the same command goes on if this one is cut off.")
    for name in names:
        log.info(f"Figure {NAMES.index(name) + 1}, {name}:")
        _make(name, lab, output / "figures")
        _write(page, lambda file: file.write(page_of(output / "figures").encode()))
    return page


def _make(name: str, lab: Lab, folder: Path) -> None:
    module, number = import_module(f"hpcml.figures.{name.replace('-', '_')}"), NAMES.index(name) + 1
    title, _, method = inspect.cleandoc(module.__doc__ or "").partition(".\n\n")
    lines: list[tuple[int, Line]] = []
    lab.begin_figure()
    for seed in range(lab.settings.seed, lab.settings.seed + lab.settings.repeats):
        lab.seed = seed
        lines += ((seed, line) for line in module.measure(lab) if len(line.points))
    curves, stem = Curves.of([line for _, line in lines]), folder / f"{number:02}-{name}"
    title, origin = f"{number}. {title}", _origin(number, lab)
    record: dict[str, Any] = {
        "title": title,
        "method": method.format(lab=lab, scale=lab.scale),
        "origin": origin,
    }
    record["findings"] = list(module.judge(curves))
    _write(stem.with_suffix(".csv"), partial(_write_points, lines))
    _write(stem.with_suffix(".png"), partial(draw, curves, title, "\n".join(origin)))
    write_manifest(stem.with_suffix(".json"), record, "hpcml figure")


def _origin(number: int, lab: Lab) -> list[str]:
    """The command, the version, the hardware and the data."""
    words = ["hpcml", "reproduce", str(number)]
    for name, default, _ in lab.settings.rules():
        value = getattr(lab.settings, name)
        if name in ("scale", "seed") or (value != default and name not in ("data", "overwrite")):
            words += [flag(name), str(value)]
    machine = f"{lab.date}, hpcml {__version__}, {resources.hardware(lab.cores)}"
    return [printable(line) for line in (shlex.join(words), machine, *lab.sources.used)]


def _write_points(lines: list[tuple[int, Line]], file: IO[bytes]) -> None:
    results.write_header(file, _COLUMNS)
    for seed, (panel, name, points, source) in lines:
        texts = panel.title, name, source, panel.x, panel.y
        columns = [Strings.of([text] * len(points)) for text in texts]
        results.write_rows(
            file, [*columns, np.full(len(points), seed), *np.array(points, np.float32).T]
        )


def _write(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    write_in_rank_order(path, World(), write)
