"""A prediction for LightLDA's largest run.

200 billion tokens in 1.2 billion documents, 20 million words and a million topics, on 24 machines
with 256 GB and 16 sampling cores each. The published 2 million tokens a second a machine make its
48 to 60 hours about 47 sweeps. Words follow Zipf's law, less the 100 commonest. hpcml's real
planner lays that out, and its real packer gives the bytes. Each core samples at the rate of figure
1's largest K, though the caches would serve so large a model worse, and the disks keep up.

The traffic follows the model's nonzero counts, its cells. The likely model has those of Heaps' law:
a topic's distinct words are a power of its tokens, fitted to three sizes of the real corpus. Its
vocabulary is far smaller, so the true number may be higher. The fullest model is the bound: it has
a cell for every token, as far as a word has topics left.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from hpcml.figures.kit.curves import Curves, Finding, Line, Panel, verdict
from hpcml.figures.kit.lab import Lab
from hpcml.figures.kit.large_sweep import Exchanged, exchanged, rounds_of, seconds_of_sweep
from hpcml.figures.kit.network import GIGABIT
from hpcml.figures.kit.topic_runs import corpus_tokens, lda_words, sweep_seconds
from hpcml.lda.samplers import SAMPLERS
from hpcml.lda.training.job import load_of
from hpcml.lda.training.plan import make_plan, model_bytes
from hpcml.parallel.resources import USABLE_SHARE
from hpcml.runs.snapshots import Snapshot, snapshot_folders

HOURS = {
    sampler: Panel(f"47 sweeps of {sampler}", "Gbit/s of each machine's link", "hours", "xy")
    for sampler in ("gibbs", "light")
}
MEMORY = Panel("Memory, with all tokens in it", "machines", "GB a machine", "xy")
CELLS = Panel("Heaps' law", "tokens a topic", "distinct words a topic", "xy")
_TOKENS, _DOCUMENTS, _LONGEST = 200 * 10**9, 1_200_000_000, 10**4
_WORDS, _TOPICS = 20_000_000, 10**6
_MACHINES, _CORES, _MEMORY, _SWEEPS = 24, 16, 256e9, 47
_MODEL = "the model alone"
_LINKS = (1, 10, 40, 100)
_SHARES = (1 / 9, 1 / 3, 1)  # of the real corpus
_FITTED_TOPICS = 100  # few, so that a topic has as many tokens as may be
_LIKELY, _FULLEST = "likely model", "fullest model"


class _Layout(NamedTuple):
    gigabytes: list[tuple[int, float]]  # by the number of machines
    model: list[tuple[int, float]]  # likewise, without the tokens
    rounds: int  # of blocks in a sweep


def measure(lab: Lab) -> Iterator[Line]:
    real = [lab.once(_size_of_a_topic, share) for share in _SHARES]
    power, log_factor = np.polyfit(np.log(real)[:, 0], np.log(real)[:, 1], 1)
    law = [(n, float(np.exp(log_factor) * n**power)) for n in (real[0][0], _TOKENS / _TOPICS)]
    yield Line(CELLS, "real text", real, "measured")
    yield Line(CELLS, "the law", law, "simulated")
    cells = {_LIKELY: _TOPICS * law[-1][1], _FULLEST: float(_TOKENS)}
    traffic = {model: Exchanged(*lab.once(_exchanged, n)) for model, n in cells.items()}
    for name in HOURS:
        layout = _Layout(*lab.once(_lay_out, name))
        token_seconds = sweep_seconds(lab, lab.scale.topic_grid[-1], name) / corpus_tokens(lab)
        sampling = token_seconds * _TOKENS / _MACHINES / _CORES
        for model, own in traffic.items():
            job = sampling, own, layout.rounds, _CORES, _MACHINES
            hours = [(n, _SWEEPS * seconds_of_sweep(*job, n * GIGABIT) / 3600) for n in _LINKS]
            yield Line(HOURS[name], model, hours, "simulated")
        alone = [(link, _SWEEPS * sampling / 3600) for link in _LINKS]
        yield Line(HOURS[name], "sampling alone", alone, "simulated")
        yield Line(HOURS[name], "LightLDA, at 1 Gbit/s", [(n, 54) for n in _LINKS], "published")
        yield Line(MEMORY, name, layout.gigabytes, "simulated")
    yield Line(MEMORY, _MODEL, layout.model, "simulated")
    theirs = [(machines, _MEMORY / 1e9) for machines, _ in layout.model]
    yield Line(MEMORY, "LightLDA's machines", theirs, "published")


def _size_of_a_topic(lab: Lab, share: float) -> tuple[float, float]:
    """Its tokens and its distinct words, after training on a share of the documents."""
    words = lda_words(lab, _FITTED_TOPICS, _SWEEPS)
    with (
        lab.trained("lda", *words, "--holdout", 1 - share) as run,
        closing(Snapshot(snapshot_folders(run)[0])) as snapshot,
    ):
        return float(snapshot.read("totals").mean()), snapshot.rows("word_cells") / _FITTED_TOPICS


def _word_counts() -> np.ndarray:
    weights = 1 / np.arange(101, 101 + _WORDS)
    return (_TOKENS * weights / weights.sum()).astype(np.int64)


def _exchanged(lab: Lab, cells: float) -> Exchanged:
    return exchanged(_word_counts(), cells, _TOPICS, _MACHINES)


def _lay_out(lab: Lab, sampler: str) -> _Layout:
    counts = _word_counts()
    loads = {
        n: load_of(SAMPLERS[sampler], _TOKENS // n, _DOCUMENTS // n, _TOPICS, _LONGEST)
        for n in (12, _MACHINES, 48, 96)
    }
    model = [(n, model_bytes(counts, _TOPICS, n) / 1e9) for n in loads]
    sizes = [(n, size + loads[n].bytes / 1e9) for n, size in model]
    budget = int(USABLE_SHARE * _MEMORY)
    plan = make_plan(budget, loads[_MACHINES], counts, _TOPICS, _CORES, _MACHINES)
    return _Layout(sizes, model, rounds_of(plan, _CORES))


def judge(curves: Curves) -> Iterator[Finding]:
    sizes = curves.within(MEMORY, "simulated")
    law = curves.within(CELLS, "simulated")["the law"]
    power = np.polyfit(np.log(law.x), np.log(law.y), 1)[0]
    models = {
        _LIKELY: f"{law.y[0] / law.x[0] ** power:.2f} x tokens^{power:.2f} words a topic, "
        f"{law.y[-1] * _TOPICS / 1e9:.0f} billion cells",
        _FULLEST: f"{np.minimum(_word_counts(), _TOPICS).sum() / 1e9:.0f} billion cells",
    }
    for name in HOURS:
        times = curves.within(HOURS[name], "simulated")
        for kind, size in models.items():
            hours, sampling = times[kind], times["sampling alone"].y[0]
            yield Finding(
                "LightLDA: 48 to 60 hours, at 1 Gbit/s.",
                f"Predicted for `{name}` and the {kind} ({size}): {hours.at(1):.1f} hours at "
                f"1 Gbit/s, and {hours.at(10):.1f} at 10. Sampling alone takes {sampling:.1f}.",
                verdict(hours.at(1), 60, 120),
                is_simulated=True,
            )
    gibbs, light, model = (sizes[name].at(_MACHINES) for name in (*HOURS, _MODEL))
    yield Finding(
        "LightLDA: 256 GB a machine is enough, with the tokens on disk.",
        f"Predicted: {model:.0f} GB for the model. With all tokens in memory it would be "
        f"{gibbs:.0f} GB for `gibbs` and {light:.0f} GB for `light`.",
        verdict(model, 128, 256),
        is_simulated=True,
    )
