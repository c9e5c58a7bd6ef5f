"""The settings of a linear model's run."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpcml.data.tabular.settings import FeatureSettings, LabelSettings
from hpcml.runs.settings import SyncSettings
from hpcml.settings import Numbers, setting

LOSSES = ("logistic", "squared", "hinge")
SOLVERS = ("auto", "exact", "lbfgs", "gd", "average", "admm", "ftrl")


@dataclass(eq=False, repr=False, kw_only=True)
class LinearSettings(LabelSettings, FeatureSettings, SyncSettings):
    loss: str = setting("logistic", str, "hinge is the squared hinge.", choices=LOSSES, fixed=True)
    solver: str = setting("auto", str, "How the optimum is found.", choices=SOLVERS, fixed=True)
    l2: float | Sequence[float] = setting(
        1.0,
        Numbers,
        "Penalty on half the squared weights. Several make a grid.",
        low=0,
        metavar="X,Y",
        fixed=True,
    )
    l1: float | Sequence[float] = setting(
        0.0,
        Numbers,
        "Penalty on the absolute weights. Several make a grid.",
        low=0,
        metavar="X,Y",
        fixed=True,
    )
    intercept: bool = setting(True, bool, "Learn one. It is not penalised.", fixed=True)
    holdout: float | None = setting(
        None,
        float,
        "Share of the rows kept back to measure the loss. [default: 0.1 for a grid]",
        low=0,
        high=0.9,
        fixed=True,
    )
    steps: int = setting(2000, int, "The most that a solver other than ftrl takes.", low=1)
    tolerance: float = setting(
        1e-7, float, "The relative gap to the optimum at which to stop.", low=0, high=1, fixed=True
    )
    step_size: float = setting(
        1.0, float, "Scales the steps of gd, average and ftrl.", low=1e-9, high=10**9, fixed=True
    )
    local_steps: int = setting(16, int, "Between merges, for average and admm.", low=1)
    passes: int = setting(1, int, "Over the input, for ftrl.", low=1)

    @property
    def is_grid(self) -> bool:
        return len(Numbers(self.l2)) * len(Numbers(self.l1)) > 1
