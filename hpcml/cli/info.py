"""hpcml info"""

import csv
import sys
from pathlib import Path
from typing import Any

import click

from hpcml import signals
from hpcml.cli.common import run_argument
from hpcml.errors import printable
from hpcml.parallel import launch
from hpcml.settings import flag


@click.command()
@run_argument
@click.option("--csv", "as_csv", is_flag=True, help="Print the metrics of every step as CSV.")
def info(run: Path, as_csv: bool) -> None:
    """Describe a run, as of its latest snapshot."""
    if launch.launched()[0]:  # one process is enough, so no MPI is started
        return
    from hpcml.parallel.world import World
    from hpcml.runs.folder import Run

    with signals.immediate():
        opened = Run(run)
        manifest, snapshot = opened.manifest, opened.latest_snapshot(World(), skipped=["topics"])
    steps = snapshot.manifest.get("metrics", {}).get("steps", []) if snapshot else []
    if as_csv:
        names = dict.fromkeys(name for row in steps for name in row)
        writer = csv.DictWriter(sys.stdout, list(names), lineterminator="\n")
        writer.writeheader()
        writer.writerows(steps)
        return
    settings = manifest["settings"] | manifest["chosen"]
    lines = {
        "learner": f"{manifest['learner']}, by hpcml {manifest['hpcml']}",
        "data": manifest["data"]["summary"],
        "settings": " ".join(
            f"{flag(name)} {','.join(map(str, value)) if isinstance(value, list) else value}"
            for name, value in settings.items()
            if value is not None and name != "overwrite"
        ),
        "snapshot": f"step {snapshot.step}, from {snapshot.ranks} rank(s)"
        if snapshot
        else "none yet",
    }
    for name, text in (lines | _totals(steps)).items():
        print(f"{name:<15} {printable(text)}")


def _totals(steps: list[dict[str, Any]]) -> dict[str, str]:
    from hpcml.runs.metrics import PHASES

    if not steps:
        return {}
    compute, wait, io, sent = (sum(row[phase] for row in steps) for phase in PHASES)
    lines = {
        "time": f"{steps[-1]['seconds']:.1f} s; a rank's mean: {compute:.1f} s computing, "
        f"{wait:.1f} s waiting, {io:.1f} s on I/O",
        "sent": f"{sent / 1e6:,.1f} MB",
    }
    for row in steps:
        for name in row.keys() - {"step", "seconds", *PHASES}:
            lines[name] = f"{row[name]:.6g} at step {row['step']}"
    return lines
