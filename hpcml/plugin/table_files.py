"""Snapshots of a user's table. Owners write their rows, and any number of ranks can read them."""

from pathlib import Path
from typing import Any

import numpy as np

from hpcml.errors import InputError
from hpcml.kernels.rows import DenseRows
from hpcml.parallel.stores import DenseStore
from hpcml.parallel.table import SavedShards, Table
from hpcml.parallel.world import World
from hpcml.runs.snapshots import (
    Snapshot,
    Stream,
    finish_snapshot,
    latest_snapshot,
    snapshot_folders,
    write_arrays,
)

_BATCH_CELLS = 2**22


def save(
    folder: Path, table: Table, description: dict[str, Any], clocks: int, world: World
) -> None:
    """Collective, with no deltas under way."""

    def prepare() -> int | None:
        folder.mkdir(parents=True, exist_ok=True)
        earlier = [Snapshot(each) for each in snapshot_folders(folder)[:1]]
        if earlier:
            _check(earlier[0], description)
        return earlier[0].step if earlier else None

    previous, store = world.on_root(prepare), table.store
    rows = (
        DenseRows(store.values)
        if isinstance(store, DenseStore)
        else store.read(np.arange(table.shard.size))
    )
    draft, files = write_arrays(
        folder, {name: Stream.of(array) for name, array in rows._asdict().items()}, world
    )
    manifest = {"step": (previous or 0) + 1, "files": files, "table": description, "clocks": clocks}
    world.on_root(lambda: finish_snapshot(draft, manifest, previous))


def restore(folder: Path, table: Table, description: dict[str, Any], world: World) -> int | None:
    """Collective. Returns the snapshot's clocks, if there is one."""
    snapshot = latest_snapshot(folder, world)
    if snapshot is None:
        return None
    with world.together():
        _check(snapshot, description)
        store, ranks = table.store, range(snapshot.ranks)
        parts = [store.rows_type(*snapshot.mapped(rank, store.rows_type._fields)) for rank in ranks]
        saved = SavedShards(parts, description["shape"][0])
        store.clear()
        step = _BATCH_CELLS // (64 if description["sparse"] else store.width) + 1
        for first in range(0, table.shard.size, step):
            rows = np.arange(first, min(first + step, table.shard.size))
            store.add(rows, saved.get(table.shard.keys_of(rows)))
    return snapshot.manifest["clocks"]


def _check(snapshot: Snapshot, description: dict[str, Any]) -> None:
    if (found := snapshot.manifest.get("table")) != description:
        raise InputError(
            f"{snapshot.folder.parent} holds {found or 'a run'}, and not {description}."
        )
