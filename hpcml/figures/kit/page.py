"""The page that shows a folder's figures, each beside its paper's claims."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpcml.errors import InputError
from hpcml.runs.manifest import read_manifest

_TITLE = "# The papers' figures, reproduced by hpcml"
_INTRODUCTION = """
`hpcml reproduce` writes this page. A verdict follows from the data, by marks that stand in the
figure's module. The claims are their authors' own, from larger machines and other data:

- Yahoo LDA: Smola and Narayanamurthy 2010, and Ahmed et al. 2012.
- LightLDA: Yuan et al. 2015.
- DMTK: Microsoft's Distributed Machine Learning Toolkit, Liu 2015.
- Word2vec by columns: Ordentlich et al. 2016. Yggdrasil: Abuzaid et al. 2016.

Solid lines are measured. **Dashed lines are simulated**, for machines with a link of 1 Gbit/s each
unless said otherwise. `python -m benchmarks simulation` holds that against real runs. Lines of
dashes and dots are computed from the data, and dotted ones are published. A band spans the seeds.
"""


def check_page(path: Path) -> None:
    if path.parent.is_file():
        raise InputError(
            f"{path.parent} is a file, but the figures need a folder. Give another -o."
        )
    if path.exists() and not path.read_bytes().startswith(_TITLE.encode()):
        raise InputError(
            f"{path} is not the page of these figures, and would be lost. Give another -o."
        )


def page_of(folder: Path) -> str:
    """For the page that lies beside the folder of the figures."""
    records = sorted(folder.glob("[0-9][0-9]-*.json"))
    sections = (_section(f"{folder.name}/{path.stem}", read_manifest(path)) for path in records)
    return "\n".join([_TITLE, _INTRODUCTION, *(line for lines in sections for line in lines)])


def _section(stem: str, record: dict[str, Any]) -> Iterator[str]:
    yield f"## {record['title']}\n\n![{record['title']}]({stem}.png)\n\n{record['method']}\n"
    yield "| the claim | hpcml | agrees |\n| --- | --- | --- |"
    for claim, ours, verdict, is_simulated in record["findings"]:
        yield f"| {claim} | {ours} | **{verdict}**{' (simulated)' * is_simulated} |"
    yield f"\n[The data as CSV]({stem}.csv), from:\n"
    yield "".join(f"    {line}\n" for line in record["origin"])
