"""Snapshots of a user's table. Owners write their rows, and any number of ranks can read them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.errors import InputError
from hpcml.kernels.rows import DenseRows
from hpcml.parallel.stores import DenseStore
from hpcml.parallel.table import Table
from hpcml.parallel.world import World
from hpcml.runs.folder import Run, holds_a_run
from hpcml.runs.settings import RunSettings
from hpcml.runs.shards import SavedShards
from hpcml.runs.snapshots import Stream, owner_of, snapshot_folders
from hpcml.runs.training import train_in

_LEARNER = "table"
_BATCH_CELLS = 2**22


def save(
    folder: Path, table: Table, description: dict[str, Any], clocks: int, world: World
) -> None:
    """Collective, with no deltas under way."""
    store = table.store

    def state() -> dict[str, Stream]:
        is_dense = isinstance(store, DenseStore)
        rows = DenseRows(store.values) if is_dense else store.read(np.arange(table.shard.size))  # type: ignore[attr-defined]
        return {name: Stream.of(array) for name, array in rows._asdict().items()}

    world.on_root(lambda: _run_in(folder, description))
    with train_in(folder, _LEARNER, RunSettings(), world) as training:
        training.check_data(str(description), f"{description}.", {})
        with suppress(InputError):  # if all are damaged, the new one is needed all the more
            training.find_snapshot()
        step = training.resumed.step + 1 if training.resumed else 1
        training.save(step, state, None, table=description, clocks=clocks)


def restore(folder: Path, table: Table, description: dict[str, Any], world: World) -> int | None:
    """Collective. Returns the snapshot's clocks, if there is one."""
    run = world.on_root(lambda: _run_in(folder, description))
    if run is None:
        return None
    snapshot = run.snapshot(world, hold=False)
    with world.together():
        store = table.store
        saved = SavedShards(snapshot, store.rows_type, store.rows_type._fields)
        store.clear()
        step = _BATCH_CELLS // (64 if description["sparse"] else store.width) + 1
        for first in range(0, table.shard.size, step):
            rows = np.arange(first, min(first + step, table.shard.size))
            store.add(rows, saved.get(table.shard.keys_of(rows)))
    return snapshot.manifest["clocks"]


def _run_in(folder: Path, description: dict[str, Any]) -> Run | None:
    """The saved table that the folder holds, if any. It must be of the same kind."""
    if not (holds_a_run(folder) or any(map(owner_of, snapshot_folders(folder)))):
        return None
    run = Run(folder)
    found = run.manifest["data"]["fingerprint"] if run.manifest["learner"] == _LEARNER else "a run"
    if found != str(description):
        raise InputError(f"{folder} holds {found}, and not {description}.")
    return run
