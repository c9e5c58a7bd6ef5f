"""How input becomes a corpus."""

from dataclasses import dataclass

from hpcml.settings import Settings, Size, flag, setting

DOWNLOADS = ("nytimes", "pubmed", "kos", "nips", "text8", "mix", "analogies")
FORMATS = (
    "auto",
    "lines",
    "csv",
    "tsv",
    "jsonl",
    "parquet",
    "uci",
    "lda-c",
    "matrix-market",
    "lightlda",
    "mallet",
)


@dataclass(eq=False, repr=False, kw_only=True)
class MemorySettings(Settings):
    memory: str | int | None = setting(
        None, Size, "For each rank. [default: its share of the machine, cgroup or Slurm job]"
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ReadingSettings(Settings):
    """Where in the files the documents and their tokens are."""

    format: str = setting("auto", str, "auto goes by the file's name.", choices=FORMATS)
    text_column: str | None = setting(
        None, str, "Of a table. [default: text, body, content or document]", metavar="NAME"
    )
    id_column: str | None = setting(
        None, str, "Of a table. [default: id, or else the row's number]", metavar="NAME"
    )
    vocabulary: str | None = setting(
        None,
        str,
        "A word a line. For text, keep just these, in this order. For counts, they name the ids.",
        metavar="FILE",
    )
    pretokenized: bool = setting(
        False, bool, "Split on white space, and keep every token as it is.", fixed=True
    )
    separator: str | None = setting(
        None,
        str,
        "Split on this alone, so that tokens may have spaces.",
        metavar="tab|TEXT",
        fixed=True,
    )
    encoding: str | None = setting(
        None, str, "Of the input files. [default: UTF-8, -16 or -32]", metavar="NAME"
    )


@dataclass(eq=False, repr=False, kw_only=True)
class CorpusSettings(ReadingSettings):
    """Which of their words are kept."""

    stopwords: str | None = setting(
        None,
        str,
        "Words to drop. [default: english, or none if pretokenized]",
        metavar="english|none|FILE",
        fixed=True,
    )
    min_count: int | None = setting(
        None,
        int,
        "Drop words seen fewer times. [default: 5; fewer in a small text; 1 if pretokenized]",
        low=1,
        fixed=True,
    )
    min_length: int | None = setting(
        None,
        int,
        "Drop words with fewer letters. [default: 2; 1 if pretokenized]",
        low=1,
        fixed=True,
    )
    max_share: float = setting(
        1.0,
        float,
        "Drop words found in a greater share of the documents.",
        low=0,
        high=1,
        fixed=True,
    )
    max_words: int | None = setting(
        None, int, "Keep only so many of the most frequent words.", low=1, fixed=True
    )

    def word_limits(self) -> list[str]:
        """The options given that drop words."""
        names = ("stopwords", "min_count", "min_length", "max_share", "max_words")
        return [flag(name) for name in names if getattr(self, name) not in (None, "none", 1)]
