"""Boosted trees by rows and by columns.

Full trees on {scale.rows:,} generated rows, on {lab.cores} ranks. While the depth or the features
vary, the other has its second largest value. A simulated time is the measured one, and the bytes'
time on the link.
"""

from collections.abc import Iterator

from hpcml.figures.kit.cluster import ALLREDUCE, Cost
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab

TIME_BY_DEPTH = Panel("Time against depth", "depth", "seconds a tree", "y")
TIME_BY_FEATURES = Panel("Time against features", "features", "seconds a tree", "xy")
SENT_BY_DEPTH = Panel("Traffic against depth", "depth", "MB a tree, from a rank", "y")
SENT_BY_FEATURES = Panel("Traffic against features", "features", "MB a tree, from a rank", "xy")


def measure(lab: Lab) -> Iterator[Line]:
    depths, features = lab.scale.depths, lab.scale.features
    for partition in ("rows", "columns"):
        name = f"by {partition}"
        by_depth = {depth: _tree(lab, partition, depth, features[-2]) for depth in depths}
        by_features = {n: _tree(lab, partition, depths[-2], n) for n in features}
        for panel, costs in ((TIME_BY_DEPTH, by_depth), (TIME_BY_FEATURES, by_features)):
            yield Line(panel, name, [(x, cost.seconds) for x, cost in costs.items()])
            apart = [
                (x, cost.seconds + ALLREDUCE.seconds(cost.sent, lab.cores))
                for x, cost in costs.items()
            ]
            yield Line(panel, name, apart, "simulated")
        for panel, costs in ((SENT_BY_DEPTH, by_depth), (SENT_BY_FEATURES, by_features)):
            yield Line(panel, name, [(x, cost.sent / 1e6) for x, cost in costs.items()])


def _tree(lab: Lab, partition: str, depth: int, features: int) -> Cost:
    table, targets = lab.sources.table(lab.scale.rows, features)
    words = table, "--label", targets, "--loss", "squared", "--trees", 7, "--partition", partition
    run = lab.train("trees", *words, "--depth", depth, "--leaves", 2**depth, ranks=lab.cores)
    return Cost.of_step(run, lab.cores)


def judge(curves: Curves) -> Iterator[Finding]:
    for panel, what, place in (
        (TIME_BY_DEPTH, "deep trees", "depth {:.0f}"),
        (TIME_BY_FEATURES, "many features", "{:,.0f} features"),
    ):
        rows, columns = curves.within(panel).values()
        far_rows, far_columns = curves.within(panel, "simulated").values()
        lead = far_rows.y[-1] / far_columns.y[-1]
        yield Finding(
            f"Yggdrasil: columns win for {what}, by up to 24 times.",
            f"At {place.format(rows.x[-1])}, they are {rows.y[-1] / columns.y[-1]:.1f}x as fast "
            "on one "
            f"machine. Simulated, they are {lead:.0f}x between machines.",
            verdict(lead, 12, 1.2),
            is_simulated=True,
        )
