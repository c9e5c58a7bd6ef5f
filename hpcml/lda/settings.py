"""The settings of an LDA run."""

from dataclasses import dataclass

from hpcml.runs.settings import SyncSettings
from hpcml.settings import setting

MAX_TOPICS = 10_000_000
EXPORT_FORMATS = (
    "shares",
    "mallet-counts",
    "mallet-state",
    "mallet-text",
    "mallet-doc-topics",
    "mallet-topic-keys",
    "lightlda",
    "pyldavis",
)


@dataclass(eq=False, repr=False, kw_only=True)
class LdaSettings(SyncSettings):
    topics: int = setting(10, int, "The number of topics.", low=1, high=MAX_TOPICS, fixed=True)
    sweeps: int = setting(200, int, "Passes over the corpus.", low=1)
    scratch: str | None = setting(
        None, str, "For what does not fit in memory. [default: the run]", metavar="DIR"
    )
    alpha: float | None = setting(
        None,
        float,
        "Prior of each topic in a document. [default: learned]",
        low=1e-6,
        high=10**6,
        fixed=True,
    )
    beta: float | None = setting(
        None,
        float,
        "Prior of each word in a topic. [default: learned]",
        low=1e-6,
        high=10**6,
        fixed=True,
    )
    holdout: float = setting(
        0.0,
        float,
        "Share of the documents kept back to measure perplexity.",
        low=0,
        high=0.9,
        fixed=True,
    )
    sampler: str = setting(
        "auto",
        str,
        "How a token's topic is drawn.",
        choices=("auto", "gibbs", "standard", "sparse", "alias", "light"),
        or_class=True,
        fixed=True,
    )
    mh_steps: int = setting(
        2, int, "Proposals a token, for alias and light.", low=1, high=1000, fixed=True
    )
    init: str = setting(
        "clusters",
        str,
        "The first topics: from clustered passages, random, drawn in turn, or an earlier model's.",
        metavar="clusters|random|forward|RUN|STATE.gz",
        fixed=True,
    )
