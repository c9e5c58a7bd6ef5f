"""The settings of a word2vec run."""

from dataclasses import dataclass

from hpcml.runs.settings import SyncSettings
from hpcml.settings import setting

EXPORT_FORMATS = ("word2vec-text", "word2vec-binary")
MAX_SENSES = 6


@dataclass(eq=False, repr=False, kw_only=True)
class Word2VecSettings(SyncSettings):
    dim: int = setting(100, int, "The length of a vector.", low=1, high=10_000, fixed=True)
    window: int = setting(5, int, "The most contexts on each side.", low=1, high=1000, fixed=True)
    negative: int = setting(
        5, int, "Noise words for each centre word.", low=1, high=1000, fixed=True
    )
    epochs: int = setting(5, int, "Passes over the corpus.", low=1, fixed=True)
    learning_rate: float = setting(
        0.025, float, "At the start. It falls evenly to zero.", low=1e-9, high=10, fixed=True
    )
    subsample: float = setting(
        1e-3,
        float,
        "Thin out words with over this share of the tokens; 0 for none.",
        low=0,
        high=1,
        fixed=True,
    )
    partition: str = setting(
        "rows",
        str,
        "Ranks divide the words and the text, or every vector.",
        choices=("rows", "columns"),
        fixed=True,
    )
    pairs: str = setting(
        "stream",
        str,
        "Take them from the text, or draw them from their counts.",
        choices=("stream", "histogram"),
        fixed=True,
    )
    contexts: int | None = setting(
        None,
        int,
        "The most that the histogram keeps for a word. [default: what memory allows]",
        low=1,
        fixed=True,
    )
    smoothing: bool = setting(
        True, bool, "Make up for the pairs that the histogram leaves out.", fixed=True
    )
    senses: int = setting(1, int, "For each frequent word.", low=1, high=MAX_SENSES, fixed=True)
