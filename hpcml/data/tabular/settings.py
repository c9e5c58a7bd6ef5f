"""How tables are read, and how their columns become features."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpcml.settings import Names, Settings, setting

FORMATS = ("auto", "csv", "tsv", "parquet", "hdf5", "npy", "libsvm", "vw", "criteo")
MAX_HASH_BITS = 30


@dataclass(eq=False, repr=False, kw_only=True)
class FileSettings(Settings):
    """These may differ between the files to train on and those to predict."""

    format: str = setting("auto", str, "auto goes by a file's name and start.", choices=FORMATS)
    header: str = setting(
        "auto",
        str,
        "Whether a CSV file names its columns. If not, they are 1, 2, 3, ...",
        choices=("auto", "yes", "no"),
    )
    id_column: str | None = setting(
        None, str, "It names the rows. [default: id, or else their numbers]", metavar="NAME"
    )
    encoding: str | None = setting(
        None, str, "Of the input files. [default: UTF-8, -16 or -32]", metavar="NAME"
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ColumnSettings(FileSettings):
    categorical: Sequence[str] | None = setting(
        None, Names, "Columns that are categories, beside those of text.", metavar="A,B", fixed=True
    )
    ignore: Sequence[str] | None = setting(
        None, Names, "Columns to leave out.", metavar="A,B", fixed=True
    )


@dataclass(eq=False, repr=False, kw_only=True)
class LabelSettings(ColumnSettings):
    label: str | None = setting(
        None,
        str,
        "The column to predict, or a .npy file. [default: label, target, y, class or click]",
        metavar="COLUMN",
        fixed=True,
    )
    weight: str | None = setting(None, str, "The rows' weights.", metavar="COLUMN", fixed=True)
    validation: str | None = setting(
        None, str, "Rows on which to measure the loss.", metavar="FILE", fixed=True
    )


@dataclass(eq=False, repr=False, kw_only=True)
class FeatureSettings(Settings):
    """For the learners that see a category as a column of zeros and ones."""

    categories: str = setting(
        "auto",
        str,
        "Give each category a column, or hash it. auto hashes above 100,000, and for ftrl.",
        choices=("auto", "one-hot", "hash"),
        fixed=True,
    )
    crosses: Sequence[str] | None = setting(
        None, Names, "Combinations of categories, to hash.", metavar="A*B,A*C*D", fixed=True
    )
    hash_bits: int = setting(
        22, int, "Hash into 2^N slots.", low=1, high=MAX_HASH_BITS, metavar="N", fixed=True
    )
