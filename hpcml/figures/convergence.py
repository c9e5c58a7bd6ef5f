"""Convergence of the samplers, and of the starts.

K = {scale.topics:,}, on one core, for {scale.sweeps} sweeps or {scale.seconds:g} s. The samplers
start from the same random topics, and the starts are compared under `gibbs`. Perplexity is by
document completion, on 3% of the documents. Time includes the start, and leaves the scoring out.
"""

from collections.abc import Iterator

from hpcml.figures.kit.curves import Curve, Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.topic_runs import scored

_JOINT, _HELD_OUT = "log likelihood a token", "held-out perplexity"
JOINT_BY_SWEEP = Panel("Likelihood against sweeps", "sweeps", _JOINT)
JOINT_BY_TIME = Panel("Likelihood against time", "seconds", _JOINT)
BY_SWEEP = Panel("Perplexity against sweeps", "sweeps", _HELD_OUT, "y")
BY_TIME = Panel("Perplexity against time", "seconds", _HELD_OUT, "y")
STARTS_BY_SWEEP = Panel("The starts: likelihood against sweeps", "sweeps", _JOINT)
STARTS_BY_TIME = Panel("The starts: perplexity against time", "seconds", _HELD_OUT, "y")


def measure(lab: Lab) -> Iterator[Line]:
    scale = lab.scale
    every = "--eval-every", max(scale.sweeps // 25, 1)
    for name, sampler in lab.samplers.items():
        run = scored(
            lab, scale.topics, scale.sweeps, *every, "--sampler", sampler, "--init", "random"
        )
        yield Line(JOINT_BY_SWEEP, name, run.points("step", "log_likelihood"))
        yield Line(JOINT_BY_TIME, name, run.points("seconds", "log_likelihood"))
        yield Line(BY_SWEEP, name, run.points("step", "perplexity"))
        yield Line(BY_TIME, name, run.points("seconds", "perplexity"))
    for start in ("random", "forward", "clusters"):
        run = scored(lab, scale.topics, scale.sweeps, *every, "--sampler", "gibbs", "--init", start)
        yield Line(STARTS_BY_SWEEP, start, run.points("step", "log_likelihood"))
        yield Line(STARTS_BY_TIME, start, run.points("seconds", "perplexity"))


def judge(curves: Curves) -> Iterator[Finding]:
    by_sweep, by_time = curves.within(JOINT_BY_SWEEP), curves.within(JOINT_BY_TIME)
    goal = min(by_sweep[name].y.max() for name in ("light", "sparse", "alias", "gibbs"))
    sweeps = {name: curve.rises_to(goal) for name, curve in by_sweep.items()}
    seconds = {name: curve.rises_to(goal) for name, curve in by_time.items()}
    yield Finding(
        "LightLDA: nearly the same likelihood per sweep as SparseLDA and AliasLDA.",
        f"To reach {goal:.2f}, `light` takes {sweeps['light']:.0f} sweeps, `sparse` "
        f"{sweeps['sparse']:.0f} and `alias` {sweeps['alias']:.0f}.",
        verdict(sweeps["light"] / min(sweeps["sparse"], sweeps["alias"]), 1.3, 2),
    )
    yield Finding(
        "LightLDA: a far better likelihood per second.",
        f"That is {seconds['light']:.3g} s, against {seconds['sparse']:.3g} s and "
        f"{seconds['alias']:.3g} s. `gibbs` takes {seconds['gibbs']:.3g} s.",
        verdict(min(seconds["sparse"], seconds["alias"]) / seconds["light"], 2, 1),
    )
    yield _judge_starts(curves.within(STARTS_BY_SWEEP), curves.within(STARTS_BY_TIME))


def _judge_starts(joint: dict[str, Curve], held_out: dict[str, Curve]) -> Finding:
    likelihood = min(curve.y.max() for curve in joint.values())
    perplexity = max(curve.y.min() for curve in held_out.values())
    sweeps = {name: curve.rises_to(likelihood) for name, curve in joint.items()}
    seconds = {name: curve.falls_to(perplexity) for name, curve in held_out.items()}
    gains = sweeps["random"] / sweeps["forward"], seconds["random"] / seconds["forward"]
    return Finding(
        "Yahoo LDA: forward sampling is a much faster start than random topics.",
        f"It reaches a likelihood of {likelihood:.2f} in {sweeps['forward']:.0f} sweeps against "
        f"{sweeps['random']:.0f}, and a perplexity of {perplexity:,.0f} in "
        f"{seconds['forward']:.3g} s against {seconds['random']:.3g} s. hpcml's default, "
        f"`clusters`, takes {seconds['clusters']:.3g} s.",
        verdict(sum(gain >= 1.25 for gain in gains), 2, 1),
    )
