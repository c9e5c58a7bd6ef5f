"""The settings of a PCA run."""

from dataclasses import dataclass

from hpcml.data.tabular.settings import ColumnSettings, FeatureSettings
from hpcml.runs.settings import RunSettings
from hpcml.settings import setting


@dataclass(eq=False, repr=False, kw_only=True)
class PcaSettings(ColumnSettings, FeatureSettings, RunSettings):
    components: int = setting(2, int, "How many to find.", low=1, fixed=True)
    method: str = setting(
        "auto",
        str,
        "Decompose the covariance matrix, or only multiply by it.",
        choices=("auto", "covariance", "krylov"),
        fixed=True,
    )
    steps: int = setting(1000, int, "The most passes that krylov takes.", low=1)
    tolerance: float = setting(
        1e-4,
        float,
        "Of krylov's residuals. Variances are good to about its square.",
        low=0,
        high=1,
        fixed=True,
    )
