"""What a figure is made of: lines in panels, and findings."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

Source = Literal["measured", "simulated", "computed", "published"]
Verdict = Literal["yes", "partly", "no", "not tested"]


class Panel(NamedTuple):
    title: str
    x: str
    y: str
    scales: str = ""  # "x" and "y" make that axis logarithmic, and "0" starts y at zero


class Line(NamedTuple):
    """Of one seed."""

    panel: Panel
    name: str
    points: Sequence[Sequence[float]]  # x and y
    source: Source = "measured"


class Curve(NamedTuple):
    """A line's mean over the seeds, and their extremes."""

    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, lines: Sequence[Line]) -> "Curve":
        """Point by point, as far as all of them go."""
        length = min(len(line.points) for line in lines)
        xs, ys = np.array([line.points[:length] for line in lines], float).T
        return cls(xs.mean(axis=1), ys.mean(axis=1), ys.min(axis=1), ys.max(axis=1))

    def at(self, x: float) -> float:
        return float(np.interp(x, self.x, self.y))

    def growth(self) -> float:
        return float(self.y[-1] / self.y[0])

    def rises_to(self, y: float) -> float:
        """The x at which it first does."""
        best, places = np.unique(np.maximum.accumulate(self.y), return_index=True)
        return float(np.interp(y, best, self.x[places], right=np.inf))

    def falls_to(self, y: float) -> float:
        return self._replace(y=-self.y).rises_to(-y)


class Curves(dict[tuple[Panel, str, Source], Curve]):
    @classmethod
    def of(cls, lines: Sequence[Line]) -> "Curves":
        groups: dict[tuple[Panel, str, Source], list[Line]] = {}
        for line in lines:
            groups.setdefault((line.panel, line.name, line.source), []).append(line)
        return cls({key: Curve.of(group) for key, group in groups.items()})

    def within(self, panel: Panel, source: Source = "measured") -> dict[str, Curve]:
        """By name."""
        return {key[1]: curve for key, curve in self.items() if key[::2] == (panel, source)}


class Finding(NamedTuple):
    claim: str
    ours: str
    verdict: Verdict
    is_simulated: bool = False  # what the verdict rests on


def verdict(value: float, yes: float, partly: float) -> Verdict:
    """By the two marks that a value reaches. If `yes` is the lower one, less is better."""
    sign = 1 if yes > partly else -1
    return (
        "yes" if sign * value >= sign * yes else "partly" if sign * value >= sign * partly else "no"
    )
