"""The network's efficiency against r, the peers at a time.

Simulated with the real schedule, on links that messages share fairly. The published bounds take
every choice of peers to be fresh, as on the left. In a whole exchange, on the right, senders linger
at crowded receivers, and all wait for the machine that the real ownership gives the most keys.
"""

from collections.abc import Iterator

from hpcml.figures.kit import network
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab

_USE = "share of the links in use"
AT_A_MOMENT = Panel("When all have just chosen", "peers at a time, r", _USE, "0")
OF_EXCHANGE = Panel("Over a whole exchange", "peers at a time, r", _USE, "0")
_PEERS = (1, 2, 3, 4, 6, 8)


def measure(lab: Lab) -> Iterator[Line]:
    for machines in (n for n in (10, 100, 1000) if n <= lab.scale.machines):
        for panel, points in zip(
            (AT_A_MOMENT, OF_EXCHANGE), lab.once(_simulate, machines), strict=True
        ):
            yield Line(panel, f"{machines:,} machines", points, "simulated")
    for panel in (AT_A_MOMENT, OF_EXCHANGE):
        for side, name in enumerate(("lower bound", "upper bound")):
            yield Line(
                panel, name, [(r, network.published_bounds(r)[side]) for r in _PEERS], "published"
            )


def _simulate(lab: Lab, machines: int) -> list[list[tuple[int, float]]]:
    kinds = network.efficiency_at_a_moment, network.efficiency_of_exchange
    return [[(r, efficiency(machines, r)) for r in _PEERS] for efficiency in kinds]


def judge(curves: Curves) -> Iterator[Finding]:
    low, high = curves.within(AT_A_MOMENT, "published").values()
    *_, (name, fresh) = curves.within(AT_A_MOMENT, "simulated").items()
    outside = max((low.y - fresh.y).max(), (fresh.y - high.y).max(), 0)
    yield Finding(
        f"Yahoo LDA: the share in use lies between the bounds, {low.at(4):.3f} and "
        f"{high.at(4):.3f} at r = 4.",
        f"Simulated on {name}, it is {fresh.at(4):.3f} at r = 4. The furthest that any r lies "
        f"outside its bounds is {outside:.3f}.",
        verdict(outside, 0.01, 0.05),
        is_simulated=True,
    )
    whole = curves.within(OF_EXCHANGE, "simulated")
    listed = ", ".join(f"{curve.at(4):.2f} on {name}" for name, curve in whole.items())
    gain = max(curve.y[-1] / curve.at(4) for curve in whole.values())
    yield Finding(
        "Yahoo LDA: four peers are enough.",
        f"Simulated, a whole exchange with four uses {listed}. Eight are at most {gain - 1:.0%} "
        "faster.",
        verdict(gain, 1.1, 1.25),
        is_simulated=True,
    )
