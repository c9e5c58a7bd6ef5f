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
        yield Line(
            BY_PEERS, f"r = {peers}", lda(f"--peers {peers}", crowd).points("step", "perplexity")
        )


def _logistic(lab: Lab, mode: str, slowness: int) -> list[tuple[float, float]]:
    return lab.job("logistic", lab.scale.rows, mode, slowness, lab.seed, ranks=lab.cores)


def judge(curves: Curves) -> Iterator[Finding]:
    def slowdowns(equal: Panel, slow: Panel) -> dict[str, float]:
        """Of the time to the quality that all reach."""
        before, after = curves.within(equal), curves.within(slow)
        goal = max(curve.y.min() for curve in (*before.values(), *after.values()))
        return {name: after[name].falls_to(goal) / before[name].falls_to(goal) for name in before}

    loss, lda = slowdowns(LOSS, SLOW_LOSS), slowdowns(LDA, SLOW_LDA)
    yield Finding(
        "DMTK: the synchronous methods do badly when machines differ in speed.",
        f"With a slow rank, the same loss takes {loss['BSP']:.1f} times as long under BSP, "
        f"{loss['model averaging']:.1f} under model averaging and {loss['ADMM']:.1f} under ADMM.",
        verdict(min(loss["BSP"], loss["model averaging"], loss["ADMM"]), 1.8, 1.3),
    )
    for mode in ("ASP", "SSP"):
        yield Finding(
            f"DMTK: {mode} does well there.",
            f"The same loss takes {loss[mode]:.1f} times as long.",
            verdict(loss["BSP"] / loss[mode], 1.4, 1.15),
        )
    yield Finding(
        "DMTK: the same for topic models.",
        f"The same perplexity takes {lda['BSP']:.1f} times as long under BSP, {lda['SSP']:.1f} "
        f"under SSP and {lda['ASP']:.1f} under ASP. In every mode a score waits until the slow "
        "rank has made as many sweeps.",
        verdict(lda["BSP"] / lda["ASP"], 1.4, 1.15),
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
