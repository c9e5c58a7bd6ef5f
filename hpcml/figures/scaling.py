"""LDA's throughput against threads, ranks and machines.

`gibbs` at K = {scale.topics:,}, in the later half of a run. The upper panels are measured on
{lab.cores} cores. In the lower ones a machine has one core, and the corpus stays the same size.
"""

from collections.abc import Iterator

from hpcml.figures.kit.cluster import Cost, lda_traffic, simulated
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, Source, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.topic_runs import corpus_tokens, sweep_cost

_RATE, _SWEEP = "million tokens a second", "seconds a sweep"
BY_CORES = Panel("Throughput on one machine", "cores", _RATE, "0")
PHASES_BY_RANKS = Panel("A rank's sweep", "ranks", _SWEEP, "0")
BY_MACHINES = Panel("Throughput on a cluster", "machines", _RATE, "xy")
PHASES_BY_MACHINES = Panel("A machine's sweep", "machines", _SWEEP, "x0")
_MACHINES = 24


def measure(lab: Lab) -> Iterator[Line]:
    costs = {ranks: sweep_cost(lab, ranks) for ranks in lab.ranks_up_to(max(_MACHINES, lab.cores))}
    traffic, millions = lda_traffic(lab.scale.topics), corpus_tokens(lab) / 1e6
    by_threads = {n: sweep_cost(lab, 1, "--threads", n) for n in lab.ranks_up_to(lab.cores)[1:]}
    by_ranks = {ranks: cost for ranks, cost in costs.items() if ranks <= lab.cores}
    by_machines = {machines: simulated(costs, machines, traffic) for machines in costs}

    def rates(some: dict[int, Cost]) -> list[tuple[int, float]]:
        return [(n, millions / cost.seconds) for n, cost in some.items()]

    def linear(some: dict[int, Cost]) -> list[tuple[int, float]]:
        return [(n, n * millions / costs[1].seconds) for n in some]

    def phases(panel: Panel, some: dict[int, Cost], source: Source) -> Iterator[Line]:
        yield Line(panel, "computing", [(n, cost.compute) for n, cost in some.items()], source)
        yield Line(panel, "waiting", [(n, cost.wait) for n, cost in some.items()], source)

    yield Line(BY_CORES, "threads", rates({1: costs[1]} | by_threads))
    yield Line(BY_CORES, "ranks", rates(by_ranks))
    yield Line(BY_CORES, "linear", linear(by_ranks), "computed")
    yield from phases(PHASES_BY_RANKS, by_ranks, "measured")
    yield Line(BY_MACHINES, "ranks", rates(by_machines), "simulated")
    yield Line(BY_MACHINES, "linear", linear(by_machines), "computed")
    yield from phases(PHASES_BY_MACHINES, by_machines, "simulated")


def judge(curves: Curves) -> Iterator[Finding]:
    threads, ranks = curves.within(BY_CORES).values()
    yield Finding(
        "LightLDA: near-linear in the cores.",
        f"{threads.x[-1]:.0f} threads give {threads.growth():.2f}x, and {ranks.x[-1]:.0f} ranks "
        f"{ranks.growth():.2f}x.",
        verdict(threads.growth() / threads.x[-1], 0.85, 0.6),
    )
    [cluster] = curves.within(BY_MACHINES, "simulated").values()
    compute, wait = (each.y[-1] for each in curves.within(PHASES_BY_MACHINES, "simulated").values())
    yield Finding(
        "LightLDA: near-linear in the machines, with communication hidden at 1 Gbit/s.",
        f"Simulated, {cluster.x[-1]:.0f} machines give {cluster.growth():.1f}x, and wait for "
        f"{wait / (compute + wait):.0%} of a sweep. The rows that a machine handles shrink more "
        "slowly than its tokens, so more machines need a larger corpus.",
        verdict(cluster.growth() / cluster.x[-1], 0.85, 0.6),
        is_simulated=True,
    )
