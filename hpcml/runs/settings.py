"""How any learner runs."""

from dataclasses import dataclass

from hpcml.data.settings import MemorySettings
from hpcml.settings import STALL_SECONDS, Settings, setting


@dataclass(eq=False, repr=False, kw_only=True)
class StallSettings(Settings):
    stall_seconds: float = setting(
        STALL_SECONDS,
        float,
        "End the job, with exit status 75, if a rank does nothing for so long.",
        low=1,
    )


@dataclass(eq=False, repr=False, kw_only=True)
class RunSettings(StallSettings, MemorySettings):
    seed: int = setting(0, int, "Of the random numbers.", low=0, high=2**63 - 1, fixed=True)
    threads: int | None = setting(
        None, int, "Compute threads for each rank. [default: its cores]", low=1, high=1024
    )
    eval_every: int = setting(20, int, "Steps between evaluations; 0 for none.", low=0)
    max_seconds: float | None = setting(
        None, float, "Stop at a snapshot after so long, with exit status 75.", low=0
    )
    snapshot_every: float = setting(600.0, float, "Seconds between snapshots.", low=0)
    slow_rank: float = setting(
        1.0,
        float,
        "Imitate a straggler: the last rank computes so many times slower.",
        low=1,
        high=1000,
    )
    overwrite: bool = setting(
        False,
        bool,
        "Start anew if the run exists. The old model stays until the new one has a snapshot.",
    )


@dataclass(eq=False, repr=False, kw_only=True)
class SyncSettings(RunSettings):
    """For a learner whose model is in the table, so that its ranks can run apart."""

    sync: str = setting(
        "ssp",
        str,
        "Ranks stay within --staleness (ssp), run free (asp), or merge in lockstep (bsp).",
        choices=("ssp", "asp", "bsp"),
    )
    staleness: int = setting(1, int, "Steps that a rank may be ahead under ssp.", low=0)
    peers: int = setting(4, int, "Ranks that each rank asks at a time.", low=1)
    schedule: str = setting(
        "random", str, "The order in which it asks them.", choices=("random",), or_class=True
    )

    @property
    def lockstep(self) -> bool:
        return self.sync == "bsp"

    @property
    def staleness_bound(self) -> int | None:
        return {"ssp": self.staleness, "asp": None, "bsp": 0}[self.sync]

    def is_repeatable(self, ranks: int) -> bool:
        """Whether the result is free of timing, and so the same bit for bit every time."""
        return self.lockstep or ranks == 1
