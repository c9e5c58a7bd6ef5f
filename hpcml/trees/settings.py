"""The settings of a run of boosted trees."""

from dataclasses import dataclass

from hpcml.data.tabular.settings import LabelSettings
from hpcml.runs.settings import RunSettings
from hpcml.settings import setting

MAX_BINS = 255


@dataclass(eq=False, repr=False, kw_only=True)
class TreeSettings(LabelSettings, RunSettings):
    loss: str = setting(
        "softmax",
        str,
        "Of two classes, of two or more, or of quantities.",
        choices=("logistic", "softmax", "squared"),
        fixed=True,
    )
    trees: int = setting(
        100, int, "Rounds of boosting. Under softmax each has a tree a class.", low=1
    )
    leaves: int = setting(31, int, "The most that a tree has.", low=2, high=2**16, fixed=True)
    depth: int | None = setting(None, int, "The most splits above a leaf.", low=1, fixed=True)
    learning_rate: float = setting(0.1, float, "Scales each tree.", low=1e-9, high=1, fixed=True)
    l2: float = setting(
        0.0, float, "Penalty on half the squared leaf values.", low=0, high=10**12, fixed=True
    )
    min_leaf_rows: int = setting(
        20, int, "As judged by their share of the curvature.", low=1, fixed=True
    )
    bins: int = setting(MAX_BINS, int, "For each feature.", low=2, high=MAX_BINS, fixed=True)
    row_share: float = setting(
        1.0, float, "Drawn anew for each round.", low=1e-6, high=1, fixed=True
    )
    column_share: float = setting(
        1.0, float, "Drawn anew for each tree.", low=1e-6, high=1, fixed=True
    )
    patience: int = setting(
        20,
        int,
        "Stop after so many rounds without a gain on --validation; 0 for never.",
        low=0,
        fixed=True,
    )
    partition: str = setting(
        "auto",
        str,
        "What the ranks divide. The model is the same.",
        choices=("auto", "rows", "columns"),
    )
