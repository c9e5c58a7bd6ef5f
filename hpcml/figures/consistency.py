"""Ways to keep ranks together, with equal ranks and with a slow one.

On {lab.cores} ranks, of which the slow one computes at a third of the speed. Logistic regression is
one loop of minibatch SGD on {scale.rows:,} generated rows, under each mode of `hpcml.Distributed`,
and is scored on the first rank's model. LDA has K = 100. The last two panels have up to 8 ranks,
whatever the cores.
"""

from collections.abc import Iterator

from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import History, Lab
from hpcml.figures.kit.topic_runs import scored

_LOSS, _PERPLEXITY = "log loss above the true model's", "held-out perplexity"
LOSS = Panel("Logistic regression, equal ranks", "seconds", _LOSS, "y")
SLOW_LOSS = Panel("Logistic regression, one slow rank", "seconds", _LOSS, "y")
LDA = Panel("LDA, equal ranks", "seconds", _PERPLEXITY)
SLOW_LDA = Panel("LDA, one slow rank", "seconds", _PERPLEXITY)
BY_STALENESS = Panel("LDA on many ranks, by staleness", "sweeps", _PERPLEXITY)
BY_PEERS = Panel("LDA on many ranks, by peers at a time", "sweeps", _PERPLEXITY)
_MODES = {
    "BSP": "allreduce",
    "SSP": "ssp",
    "ASP": "asp",
    "model averaging": "average",
    "ADMM": "admm",
}
_SYNCS = {
    "BSP": "--sync bsp",
    "SSP": "--sync ssp",
    "ASP": "--sync asp",
    "SSP, staleness 4": "--staleness 4",
}
_SLOWNESS = 3


def measure(lab: Lab) -> Iterator[Line]:
    def lda(options: str, ranks: int) -> History:
        every = "--eval-every", lab.scale.sweeps // 20 + 1
        return scored(lab, 100, 6 * every[1], *every, *options.split(), ranks=ranks)

    for panel, slowness in ((LOSS, 1), (SLOW_LOSS, _SLOWNESS)):
        for name, mode in _MODES.items():
            yield Line(panel, name, lab.once(_logistic, mode, slowness))
    syncs = _SYNCS | ({"SSP, r = 1": "--peers 1"} if lab.cores > 2 else {})
    for panel, slowness in ((LDA, 1), (SLOW_LDA, _SLOWNESS)):
        for name, options in syncs.items():
            run = lda(f"{options} --slow-rank {slowness}", lab.cores)
            yield Line(panel, name, run.points("seconds", "perplexity"))
    crowd = lab.ranks_up_to(8)[-1]
    for name, options in _SYNCS.items():
        yield Line(BY_STALENESS, name, lda(options, crowd).points("step", "perplexity"))
    for peers in lab.ranks_up_to(crowd - 1):
        run = lda(f"--peers {peers}", crowd)
        yield Line(BY_PEERS, f"r = {peers}", run.points("step", "perplexity"))


def _logistic(lab: Lab, mode: str, slowness: int) -> list[tuple[float, float]]:
    return lab.job("logistic", lab.scale.rows, mode, slowness, lab.seed, ranks=lab.cores)


def _seconds(curves: Curves, *panels: Panel) -> list[dict[str, float]]:
    """In each panel, every line's time to the quality that all of them reach."""
    groups = [curves.within(panel) for panel in panels]
    goal = max(curve.y.min() for group in groups for curve in group.values())
    return [{name: curve.falls_to(goal) for name, curve in group.items()} for group in groups]


def judge(curves: Curves) -> Iterator[Finding]:
    equal, slow = _seconds(curves, LOSS, SLOW_LOSS)
    delays = {name: slow[name] / equal[name] for name in ("BSP", "model averaging", "ADMM")}
    listed = ", ".join(f"{name} {delay:.1f}x" for name, delay in delays.items())
    yield Finding(
        "DMTK: the synchronous methods do badly when machines differ in speed.",
        f"With a slow rank, the same loss takes longer: {listed}.",
        verdict(min(delays.values()), 1.5, 1.2),
    )
    best = min(slow[name] for name in delays)
    for mode in ("ASP", "SSP"):
        yield Finding(
            f"DMTK: {mode} does well there.",
            f"It takes {slow[mode]:.2f} s, against {best:.2f} s for the best of those.",
            verdict(best / slow[mode], 1.3, 1.1),
        )
    [lda] = _seconds(curves, SLOW_LDA)
    yield Finding(
        "DMTK: the same for topic models.",
        f"With a slow rank, the same perplexity takes {lda['BSP']:.3g} s under BSP, "
        f"{lda['SSP']:.3g} s under SSP and {lda['ASP']:.3g} s under ASP. In every mode a score "
        "waits until the slow rank has made as many sweeps.",
        verdict(lda["BSP"] / lda["ASP"], 1.3, 1.1),
    )
    ends = [
        curve.y[-1] for panel in (BY_STALENESS, BY_PEERS) for curve in curves.within(panel).values()
    ]
    yield Finding(
        "Yahoo LDA: sampling needs no barrier.",
        f"On many ranks, all modes, stalenesses and r end within {max(ends) / min(ends) - 1:.1%} "
        "of one another in perplexity.",
        verdict(max(ends) / min(ends), 1.02, 1.05),
    )
