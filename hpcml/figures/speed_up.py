"""The speed-up of FTRL, boosted trees, the CNN and the LSTM.

A step's time on generated data of a fixed size, with a core for each rank or machine. Trees are by
columns. The networks are those of the examples, under model averaging. They run on CPUs here, where
the published ones had GPUs.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import hpcml
from hpcml.errors import log
from hpcml.figures.kit.cluster import ALLREDUCE, FTRL, Cost, simulated
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import History, Lab, history_of

_PUBLISHED = {"FTRL": (24, 12), "Boosted trees": (8, 4), "CNN": (16, 12), "LSTM": (4, 3.8)}
PANELS = {name: Panel(name, "ranks or machines", "speed-up", "xy") for name in _PUBLISHED}
_EXAMPLES = Path(hpcml.__file__).parents[1] / "examples"
_NEEDED = "PyTorch, and the examples of a clone of hpcml"


def measure(lab: Lab) -> Iterator[Line]:
    rows = lab.scale.rows
    jobs: dict[str, Callable[[int], Cost]] = {
        "FTRL": partial(_ftrl, lab),
        "Boosted trees": partial(_trees, lab),
    }
    if find_spec("torch") and (_EXAMPLES / "cnn.py").exists():
        images, letters = lab.sources.images(rows // 8), lab.sources.letters(4 * rows)
        jobs["CNN"] = partial(_network, lab, "cnn.py", ("--data", images))
        jobs["LSTM"] = partial(_network, lab, "lstm.py", (letters,))
    else:
        log.warning(f"The CNN and the LSTM are left out. They need {_NEEDED}.")
    for name, cost_on in jobs.items():
        (machines, gain), panel = _PUBLISHED[name], PANELS[name]
        costs = {ranks: cost_on(ranks) for ranks in lab.ranks_up_to(machines)}
        traffic, alone = FTRL if name == "FTRL" else ALLREDUCE, costs[1].seconds
        here = [(n, alone / cost.seconds) for n, cost in costs.items() if n <= lab.cores]
        apart = [(n, alone / simulated(costs, n, traffic).seconds) for n in costs]
        yield Line(panel, "hpcml", here)
        yield Line(panel, "hpcml", apart, "simulated")
        yield Line(panel, "DMTK", [(1, 1), (machines, gain)], "published")


def _ftrl(lab: Lab, ranks: int) -> Cost:
    """Of the whole pass, since more ranks take fewer steps."""
    clicks = lab.sources.clicks(40 * lab.scale.rows)
    steps = lab.train("linear", clicks, "--loss", "logistic", "--solver", "ftrl", ranks=ranks).steps
    compute, wait, sent = (
        sum(row[name] for row in steps[1:]) for name in ("compute", "wait", "bytes_sent")
    )
    return Cost(compute, wait, sent / ranks)


def _trees(lab: Lab, ranks: int) -> Cost:
    table, targets = lab.sources.table(5 * lab.scale.rows, 128)
    words = table, "--label", targets, "--loss", "squared", "--trees", 20, "--partition", "columns"
    return Cost.of_step(lab.train("trees", *words, ranks=ranks), ranks)


def _network(lab: Lab, script: str, words: tuple[Any, ...], ranks: int) -> Cost:
    return Cost.of_step(History(*lab.once(_example, script, words, ranks)), ranks)


def _example(lab: Lab, script: str, words: tuple[Any, ...], ranks: int) -> History:
    with lab.scratch() as run:
        options = "--mode", "average", "--epochs", 2, "--run", run
        lab.python(_EXAMPLES / script, *words, *options, ranks=ranks)
        return history_of(run)


def judge(curves: Curves) -> Iterator[Finding]:
    for name, (machines, gain) in _PUBLISHED.items():
        claim = f"DMTK: {name} gains {gain}x on {machines} machines."
        if not curves.within(PANELS[name]):
            yield Finding(claim, f"It needs {_NEEDED}.", "not tested")
            continue
        here, apart = (
            curves.within(PANELS[name], source)["hpcml"] for source in ("measured", "simulated")
        )
        ours = f"{here.y[-1]:.2f}x on {here.x[-1]:.0f} ranks."
        ours += f" Simulated, {apart.y[-1]:.1f}x on {apart.x[-1]:.0f} machines."
        if apart.x[-1] < machines:
            yield Finding(claim, ours, "not tested")
        else:
            is_simulated = bool(here.x[-1] < machines)
            reached = (apart if is_simulated else here).y[-1]
            yield Finding(claim, ours, verdict(reached / gain, 0.9, 0.5), is_simulated)
