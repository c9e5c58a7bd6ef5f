"""The settings of a training loop that is plugged in."""

from dataclasses import dataclass

from hpcml.runs.settings import SyncSettings
from hpcml.settings import setting

MODES = ("allreduce", "average", "admm", "ssp", "asp")


@dataclass(eq=False, repr=False, kw_only=True)
class PluginSettings(SyncSettings):
    mode: str = setting("allreduce", str, "How the ranks keep together.", choices=MODES, fixed=True)
    every: int = setting(8, int, "Updates between merges, but for allreduce.", low=1)
    rho: float = setting(
        0.1, float, "The pull of admm towards the consensus.", low=1e-12, fixed=True
    )
    largest: float = setting(1.0, float, "The share of the changes to send.", low=1e-9, high=1)
