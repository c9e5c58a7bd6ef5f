"""Time per sweep against the number of topics.

On one core, in the second and third sweeps after the default start, with alpha = 50 / K and
beta = 0.01. `gibbs` is hpcml's own exact sampler. A line ends where its sweeps get too long.
"""

from collections.abc import Iterator

from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.topic_runs import corpus_tokens, sweep_seconds

TIME = Panel("A sweep on one core", "topics, K", "nanoseconds a token", "xy")
_TOO_LONG = 1000  # nanoseconds a token


def measure(lab: Lab) -> Iterator[Line]:
    for name, sampler in lab.samplers.items():
        points: list[tuple[int, float]] = []
        for topics in lab.scale.topic_grid:
            if len(points) < 2 or points[-1][1] < _TOO_LONG:
                points.append(
                    (topics, 1e9 * sweep_seconds(lab, topics, sampler) / corpus_tokens(lab))
                )
        yield Line(TIME, name, points)


def judge(curves: Curves) -> Iterator[Finding]:
    times = curves.within(TIME)
    light = times["light"]
    yield Finding(
        "LightLDA: its time per sweep is flat in K.",
        f"With {light.x[-1] / light.x[0]:,.0f} times the topics, `light` takes "
        f"{light.growth():.1f} times as long.",
        verdict(light.growth(), 2, 5),
    )
    topics = min(times[name].x[-1] for name in ("standard", "sparse", "alias", "gibbs"))
    ratios = {
        name: times[name].at(topics) / light.at(topics) for name in ("standard", "sparse", "alias")
    }
    listed = ", ".join(f"`{name}` {ratio:.1f}x" for name, ratio in ratios.items())
    yield Finding(
        "LightLDA: the earlier samplers' sweeps take longer at large K.",
        f"At K = {topics:,.0f}, over `light`'s time: {listed}. `gibbs` takes "
        f"{times['gibbs'].at(topics) / light.at(topics):.1f}x.",
        verdict(min(ratios.values()), 1.2, 0.9),
    )
