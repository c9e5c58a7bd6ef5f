"""Every learner against its fastest peer.

One race for each, from a file to a model. The learners' own benchmarks have more cases and peers.
"""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import linear, peers, plugin, trees, word2vec
from benchmarks.measure import RESULTS, Race, row, table_head


def measure(folder: Path) -> Iterator[str]:
    yield table_head("job", "cores", "peer", "hpcml", "lead", "quality", "the peer's", "hpcml's")
    races = []
    for module in (peers, word2vec, linear, trees, plugin):
        for race in module.races(folder):
            races.append(race)
            times = f"{race.peer}, {race.theirs:.1f} s", f"{race.ours:.1f} s", f"{race.lead:.1f}x"
            qualities = (f"{each:,.5g}" for each in race.qualities)
            yield row(race.job, race.cores, *times, race.measure, *qualities)
    _draw(races, RESULTS / "learners.png")


def _draw(races: list[Race], path: Path) -> None:
    figure = Figure((8.5, 0.36 * len(races) + 0.8), layout="constrained")
    axes, leads = figure.subplots(), [race.lead for race in races]
    bars = axes.barh([race.job for race in races], leads, 0.7, color="#0072b2")
    labels = [f"{r.lead:.1f}x {r.peer}: {r.ours:.3g} s against {r.theirs:.3g} s" for r in races]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set(xlabel="times as fast as the fastest peer", xlim=(0, 1.8 * max(leads)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
