"""A figure's picture. Only what was measured is drawn solid."""

import math
from collections.abc import Callable
from typing import IO, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hpcml.figures.kit.curves import Curves, Panel

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#8c564b")
_HOLLOW = {"marker": "o", "markerfacecolor": "white"}
_STYLES: dict[str, dict[str, Any]] = {
    "measured": {"marker": "o"},
    "simulated": {"linestyle": "--", **_HOLLOW},
    "computed": {"linestyle": "-.", **_HOLLOW},
    "published": {"linestyle": ":", "linewidth": 2},
}
_MARKED_POINTS = 12  # of a line
_TICKED_VALUES = 8  # an x axis with no more than these has a tick at each


def draw(curves: Curves, title: str, footer: str, file: IO[bytes]) -> None:
    panels = list(dict.fromkeys(panel for panel, _, _ in curves))
    columns = 3 if len(panels) == 3 else min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((max(4.9 * columns, 8), 3.6 * rows + 0.9), layout="constrained")
    figure.suptitle(title, fontsize=13, fontweight="bold")
    figure.supxlabel(footer, fontsize=7, color="0.35", parse_math=False)
    names = list(dict.fromkeys(name for _, name, _ in curves))
    for place, panel in enumerate(panels, 1):
        own = Curves({key: curve for key, curve in curves.items() if key[0] == panel})
        _draw_panel(figure.add_subplot(rows, columns, place), panel, own, names.index)
    figure.savefig(file, format="png", dpi=110, metadata={"Software": None})


def _draw_panel(axes: Axes, panel: Panel, curves: Curves, number: Callable[[str], int]) -> None:
    for (_, name, source), curve in curves.items():
        style = {**_STYLES[source], "color": _COLOURS[number(name) % len(_COLOURS)], "ms": 4}
        if any(len(each.x) > _MARKED_POINTS for each in curves.values()):
            style["marker"] = ""
        label = name if source == "measured" else f"{name} ({source})"
        axes.plot(curve.x, curve.y, label=label, **style)
        axes.fill_between(curve.x, curve.low, curve.high, color=style["color"], alpha=0.2, lw=0)
    axes.set(xlabel=panel.x, ylabel=panel.y)
    axes.set_title(panel.title, fontsize=10.5)
    _scale(axes, panel, {x for curve in curves.values() for x in curve.x})
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, framealpha=0.7, handlelength=3)
    sources = {source for _, _, source in curves}
    if "simulated" in sources and "measured" not in sources:
        axes.set_facecolor("#fdf6e3")
        stamp = {"ha": "center", "va": "center", "size": 30, "alpha": 0.1, "rotation": 20}
        axes.text(0.5, 0.5, "SIMULATED", stamp, transform=axes.transAxes)


def _scale(axes: Axes, panel: Panel, xs: set[float]) -> None:
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if name in panel.scales:
            axes.set(**{f"{name}scale": "log"})
            low, high = axis.get_view_interval()
            ratio = high / low
            steps = (1,) if ratio > 200 else (1, 2, 5) if ratio > 6 else (1, 1.5, 2, 3, 4, 5, 6, 8)
            axis.set_major_locator(LogLocator(subs=steps))
            axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.8g}"))
    if len(xs) <= _TICKED_VALUES and all(float(x).is_integer() for x in xs):
        axes.set_xticks(sorted(xs))
        axes.set_xticks([], minor=True)
    if "0" in panel.scales:
        axes.set_ylim(0, 1.08 * axes.dataLim.ymax)
