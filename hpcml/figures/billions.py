"""A prediction for LightLDA's largest run.

200 billion tokens in 1.2 billion documents, 20 million words and a million topics, on 24 machines
with 256 GB and 16 sampling cores each. The published 2 million tokens a second a machine make its
48 to 60 hours about 47 sweeps. Words follow Zipf's law, less the 100 commonest. hpcml's real
planner lays that out. Each core samples at the rate of figure 1's largest K, though the caches
would serve so large a model worse. Every round of blocks fetches the most counts that the model
could have, and the disks keep up.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcml.figures.kit.cluster import lda_traffic
from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.network import GIGABIT
from hpcml.figures.kit.topic_runs import corpus_tokens, sweep_seconds
from hpcml.lda.samplers import SAMPLERS
from hpcml.lda.training.job import load_of
from hpcml.lda.training.plan import make_plan, model_bytes
from hpcml.parallel.resources import USABLE_SHARE

HOURS = Panel("47 sweeps", "Gbit/s of each machine's link", "hours", "xy")
MEMORY = Panel("Memory, with all tokens in it", "machines", "GB a machine", "xy")
_TOKENS, _DOCUMENTS, _LONGEST = 200 * 10**9, 1_200_000_000, 10**4
_WORDS, _TOPICS = 20_000_000, 10**6
_MACHINES, _CORES, _MEMORY, _SWEEPS = 24, 16, 256e9, 47
_MODEL = "the model alone"
_SAMPLERS = ("gibbs", "light")
_LINKS = (1, 10, 40, 100)


class _Layout(NamedTuple):
    gigabytes: list[tuple[int, float]]  # by the number of machines
    model: list[tuple[int, float]]  # likewise, without the tokens
    sent: float  # by a machine in a sweep


def measure(lab: Lab) -> Iterator[Line]:
    for name in _SAMPLERS:
        layout = _Layout(*lab.once(_lay_out, name))
        token_seconds = sweep_seconds(lab, lab.scale.topic_grid[-1], name) / corpus_tokens(lab)
        sampling = token_seconds * _TOKENS / _MACHINES / _CORES
        sending = {
            link: lda_traffic(_TOPICS).seconds(layout.sent, _MACHINES, link * GIGABIT)
            for link in _LINKS
        }
        hours = [(link, _SWEEPS * max(sampling, sending[link]) / 3600) for link in _LINKS]
        yield Line(HOURS, name, hours, "simulated")
        alone = [(link, _SWEEPS * sampling / 3600) for link in _LINKS]
        yield Line(HOURS, f"{name}, sampling alone", alone, "simulated")
        yield Line(MEMORY, name, layout.gigabytes, "simulated")
    yield Line(MEMORY, _MODEL, layout.model, "simulated")
    yield Line(HOURS, "LightLDA, at 1 Gbit/s", [(link, 54) for link in _LINKS], "published")
    theirs = [(machines, _MEMORY / 1e9) for machines, _ in layout.model]
    yield Line(MEMORY, "LightLDA's machines", theirs, "published")


def _lay_out(lab: Lab, sampler: str) -> _Layout:
    weights = 1 / np.arange(101, 101 + _WORDS)
    counts = (_TOKENS * weights / weights.sum()).astype(np.int64)
    loads = {
        n: load_of(SAMPLERS[sampler], _TOKENS // n, _DOCUMENTS // n, _TOPICS, _LONGEST)
        for n in (12, _MACHINES, 48, 96)
    }
    model = [(n, model_bytes(counts, _TOPICS, n) / 1e9) for n in loads]
    sizes = [(n, size + loads[n].bytes / 1e9) for n, size in model]
    budget = int(USABLE_SHARE * _MEMORY)
    plan = make_plan(budget, loads[_MACHINES], counts, _TOPICS, _CORES, _MACHINES)
    rounds = 1 if plan.capacity == plan.blocks else math.ceil(2 * plan.blocks / plan.capacity)
    cells = rounds * int(np.minimum(counts, _TOPICS).sum()) + 2 * _TOKENS // _MACHINES
    return _Layout(sizes, model, 8 * cells * (1 - 1 / _MACHINES))


def judge(curves: Curves) -> Iterator[Finding]:
    sizes, times = curves.within(MEMORY, "simulated"), curves.within(HOURS, "simulated")
    for name in _SAMPLERS:
        hours, sampling = times[name], times[f"{name}, sampling alone"].y[0]
        yield Finding(
            "LightLDA: 48 to 60 hours, at 1 Gbit/s.",
            f"Predicted for `{name}`: {hours.at(1):,.0f} hours at 1 Gbit/s, {hours.at(10):,.0f} "
            f"at 10 and {hours.at(100):,.0f} at 100. Sampling alone would take {sampling:.1f}.",
            verdict(hours.at(1), 60, 120),
            is_simulated=True,
        )
    gibbs, light, model = (sizes[name].at(_MACHINES) for name in (*_SAMPLERS, _MODEL))
    yield Finding(
        "LightLDA: 256 GB a machine is enough, with the tokens on disk.",
        f"Predicted: {model:.0f} GB for the model. With all tokens in memory it would be "
        f"{gibbs:.0f} GB for `gibbs` and {light:.0f} GB for `light`.",
        verdict(model, 128, 256),
        is_simulated=True,
    )
