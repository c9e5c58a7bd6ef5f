"""The settings of `hpcml reproduce`, and how large each scale's experiments are."""

from dataclasses import dataclass
from typing import NamedTuple

from hpcml.settings import Settings, setting


class Scale(NamedTuple):
    corpus: str  # for topic models
    text: str  # for word vectors
    topics: int
    topic_grid: tuple[int, ...]
    sweeps: int
    seconds: float  # after which a run is stopped
    crowd: int  # the most ranks that are started beyond the cores, for their traffic
    machines: int  # in the largest simulated network
    epochs: tuple[int, ...]
    contexts: int  # that a cut histogram keeps for a word
    dims: tuple[int, ...]
    rows: int  # of generated tables
    depths: tuple[int, ...]
    features: tuple[int, ...]


_LAPTOP = Scale(
    corpus="mix",
    text="mix",
    topics=1000,
    topic_grid=(100, 1000, 10**4, 10**5, 10**6),
    sweeps=100,
    seconds=75,
    crowd=24,
    machines=1000,
    epochs=(1, 2, 4, 8),
    contexts=1000,
    dims=(32, 100, 300, 1000),
    rows=200_000,
    depths=(4, 6, 8, 10),
    features=(16, 64, 256, 1024),
)
SCALES = {
    "quick": Scale(
        corpus="docstrings",
        text="docstrings",
        topics=100,
        topic_grid=(10, 1000),
        sweeps=20,
        seconds=20,
        crowd=3,
        machines=100,
        epochs=(1, 8),
        contexts=100,
        dims=(32, 300),
        rows=30_000,
        depths=(3, 6),
        features=(16, 64),
    ),
    "laptop": _LAPTOP,
    "paper": _LAPTOP._replace(
        corpus="nytimes", text="text8", sweeps=300, seconds=3600, rows=2_000_000
    ),
}


@dataclass(eq=False, repr=False, kw_only=True)
class FigureSettings(Settings):
    scale: str = setting(
        "laptop",
        str,
        "Minutes with no download, under an hour on 2 cores, or the papers' corpora.",
        choices=tuple(SCALES),
    )
    repeats: int = setting(1, int, "Seeds. Several give error bands.", low=1, high=100)
    seed: int = setting(0, int, "The first one.", low=0, high=2**62)
    corpus: str | None = setting(
        None,
        str,
        "For topic models: a file, a folder, or a name of `data fetch`. [default: the scale's]",
        metavar="INPUT",
    )
    text: str | None = setting(None, str, "Likewise, for word vectors.", metavar="INPUT")
    questions: str | None = setting(
        None,
        str,
        "Analogies for that text. [default: Mikolov et al.'s; plurals if quick]",
        metavar="FILE",
    )
    sampler: str | None = setting(
        None, str, "Your own, to draw beside the others in figures 1 and 2.", metavar="MODULE:CLASS"
    )
    data: str | None = setting(
        None, str, "Where downloads are kept. [default: within the output]", metavar="DIR"
    )
    overwrite: bool = setting(False, bool, "Measure again what has been measured.")
