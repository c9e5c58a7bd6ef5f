"""The time to synchronise, and to write a snapshot.

Every rank sends a delta of 256 bytes for each word, and gets the word's row back. A simulated
request for one word costs what it was measured to, and 0.1 ms on the wire. A simulated snapshot has
a disk for each machine, and ends with the largest share that the real ownership gives.
"""

from collections.abc import Iterator

from hpcml.figures.kit import jobs, network
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab

WORDS = 100_000
ON_ONE_HOST = Panel("Two ranks on one machine", "words", "seconds", "xy")
ON_A_CLUSTER = Panel(f"{WORDS:,} words on a cluster", "machines", "seconds", "xy")
SNAPSHOT = Panel("A snapshot", "ranks", "seconds", "xy")
_PER_WORD = "a request a word"
_ROUND_TRIP = 1e-4


def measure(lab: Lab) -> Iterator[Line]:
    machines = [n for n in (2, 10, 50, 150, 400) if n <= lab.scale.machines]
    yield from _exchanges(lab, machines)
    yield from _snapshots(lab, machines)


def _exchanges(lab: Lab, machines: list[int]) -> Iterator[Line]:
    sizes = 100, 1000, 10_000
    one_by_one = [(words, lab.once(_synchronise, words, 1)) for words in sizes]
    yield Line(ON_ONE_HOST, "batched", [(n, lab.once(_synchronise, n, n)) for n in (*sizes, WORDS)])
    yield Line(ON_ONE_HOST, _PER_WORD, one_by_one)
    request = 2 * one_by_one[-1][1] / sizes[-1] + _ROUND_TRIP  # half of those words were local
    lines = {
        "batched, 4 peers at a time": [(n, batched_seconds(WORDS, n, 4)) for n in machines],
        "batched, all peers at once": [(n, batched_seconds(WORDS, n, n)) for n in machines],
        _PER_WORD: [(n, WORDS * (1 - 1 / n) * request) for n in machines],
    }
    yield from (Line(ON_A_CLUSTER, name, points, "simulated") for name, points in lines.items())


def _snapshots(lab: Lab, machines: list[int]) -> Iterator[Line]:
    words = 10 * lab.scale.rows
    name = f"{4 * jobs.WIDTH * words / 1e6:,.0f} MB"
    times = {ranks: lab.once(_snapshot, words, ranks) for ranks in lab.ranks_up_to(lab.cores)}
    yield Line(SNAPSHOT, name, list(times.items()))
    fixed = lab.once(_snapshot, 1, 1)
    apart = [
        (n, fixed + (times[1] - fixed) * network.owned_shares(n).max()) for n in (1, *machines)
    ]
    yield Line(SNAPSHOT, name, apart, "simulated")


def batched_seconds(words: int, machines: int, peers: int, link: float = network.GIGABIT) -> float:
    sent = words * jobs.SYNCED_BYTES * (1 - 1 / machines)
    return sent / link / network.efficiency_of_exchange(machines, peers)


def _synchronise(lab: Lab, words: int, batch: int) -> float:
    return lab.job("synchronise", words, batch, 4, ranks=2)


def _snapshot(lab: Lab, words: int, ranks: int) -> float:
    with lab.scratch() as folder:
        return lab.job("snapshot", words, str(folder), ranks=ranks)


def judge(curves: Curves) -> Iterator[Finding]:
    batched, per_word = curves.within(ON_ONE_HOST).values()
    cluster = curves.within(ON_A_CLUSTER, "simulated")
    machines = min(cluster[_PER_WORD].x[-1], 150)
    scheduled, at_once, one_by_one = (curve.at(machines) for curve in cluster.values())
    yield Finding(
        "Yahoo LDA: scheduled, batched messages synchronise 10 times faster than latency-bound "
        "ones.",
        f"{per_word.y[-1] / batched.at(per_word.x[-1]):,.0f}x on one machine. Simulated, "
        f"{one_by_one / scheduled:.0f}x on {machines:.0f} machines.",
        verdict(one_by_one / scheduled, 10, 3),
        is_simulated=True,
    )
    yield Finding(
        "Yahoo LDA: scheduling alone gains 10% at 150 machines.",
        f"Simulated on {machines:.0f}, it takes {scheduled / at_once:.2f} times as long as all "
        "peers at once. The gain would come from packets that a crowded switch loses, and the "
        "simulation loses none.",
        "not tested",
    )
    [saved] = curves.within(SNAPSHOT).values()
    [apart] = curves.within(SNAPSHOT, "simulated").values()
    yield Finding(
        "Yahoo LDA: a machine's snapshot time falls as 1/P.",
        f"{saved.x[-1]:.0f} ranks that share a disk are {1 / saved.growth():.1f}x as fast as one. "
        f"Simulated with a disk each, 10 machines are {apart.y[0] / apart.at(10):.1f}x.",
        "not tested",
    )
