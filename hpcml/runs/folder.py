"""The run: a folder with the settings and the snapshots of one model, opened for reading.

A run has a random id, which its manifest and all its snapshots carry. A job prepares its files in
a hidden folder named after that id, and a new run replaces an old one at the moment that its
manifest does. Its files are moved into place only then, so a reader looks in both folders.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hpcml.data.output import RUN_MANIFEST
from hpcml.errors import InputError
from hpcml.parallel.world import World
from hpcml.runs.manifest import Damaged, checksum_of_fields, read_manifest
from hpcml.runs.snapshots import UNNAMED_RUN, Snapshot, owner_of, snapshot_folders

CORPUS = "hpcml-corpus.h5"
STAGING_PREFIX = ".hpcml-run-"


class Run:
    """A run that exists. Opening one is local."""

    def __init__(
        self, path: Path, learner: str | None = None, manifest: dict[str, Any] | None = None
    ) -> None:
        self.path, self.manifest = path, manifest or _manifest_in(path)
        if learner not in (None, found := self.manifest["learner"]):
            raise InputError(f"{path} is a run of {found}, not of {learner}. Use `hpcml {found}`.")

    @property
    def staging(self) -> Path:
        """Where a job prepares this run's files."""
        return self.path / f"{STAGING_PREFIX}{self.manifest['id']}"

    @property
    def owners(self) -> list[str]:
        """What its snapshots give as their `owner`."""
        return [self.manifest["id"], *self.manifest["adopted"]]

    def corpus_file(self) -> Path:
        staged = self.staging / CORPUS
        return staged if staged.exists() else self.path / CORPUS

    def snapshot_folders(self) -> list[Path]:
        """Its own, and those too damaged to tell. The newest comes first."""
        return [
            folder
            for folder in [*snapshot_folders(self.staging), *snapshot_folders(self.path)]
            if (owner := owner_of(folder)) in self.owners
            or (not owner and any(folder.glob("rank-*.h5")))
        ]

    def latest_snapshot(
        self, world: World, skipped: Iterable[str] = (), hold: bool = False
    ) -> Snapshot | None:
        """Collective. The newest one that is whole; the ranks divide the checking.

        The arrays named in `skipped` are not checked, and must not be read.
        """
        listed, problems = None, list[str]()
        # A job that is training may replace the snapshots meanwhile.
        while (names := world.on_root(self._snapshot_names)) != listed:
            listed, problems = names, []
            for folder in (self.path / name for name in names):
                try:
                    with world.together():
                        snapshot = self._checked(folder, world, skipped, hold)
                except InputError as error:
                    problems.append(str(error))
                    continue
                if problems:
                    world.note(f"{'; '.join(problems)}. Going back to {folder}.")
                return snapshot
        with world.together():
            if problems:
                raise InputError(f"{self.path} has no whole snapshot: {'; '.join(problems)}.")
        return None

    def snapshot(self, world: World, skipped: tuple[str, ...] = (), hold: bool = True) -> Snapshot:
        """Collective. The newest whole one. To hold it, every rank opens all its files."""
        snapshot = self.latest_snapshot(world, skipped, hold)
        with world.together():
            if snapshot is None and any(map(owner_of, snapshot_folders(self.path))):
                raise InputError(
                    f"The snapshots in {self.path} belong to another run than its {RUN_MANIFEST}. "
                    "Copy the run again, into an empty folder."
                )
            if snapshot is None:
                raise InputError(f"{self.path} has no snapshot yet. Let it train first.")
        return snapshot

    def _snapshot_names(self) -> list[Path]:
        return [folder.relative_to(self.path) for folder in self.snapshot_folders()]

    def _checked(self, folder: Path, world: World, skipped: Iterable[str], hold: bool) -> Snapshot:
        snapshot = Snapshot(folder)
        if snapshot.owner not in self.owners:
            raise Damaged(folder, "it is from another run")
        if hold:
            snapshot.hold()
        snapshot.check(range(world.rank, snapshot.ranks, world.size), skipped)
        return snapshot


def holds_a_run(path: Path) -> bool:
    return (path / RUN_MANIFEST).exists() or _saved_table_in(path) is not None


def _manifest_in(path: Path) -> dict[str, Any]:
    """In today's format, whichever it was stored in."""
    manifest = (
        read_manifest(path / RUN_MANIFEST)
        if (path / RUN_MANIFEST).exists()
        else _saved_table_in(path)
    )
    if manifest is None:
        raise InputError(f"{path} is not a run. Give the folder that `train -o` made.")
    if manifest["version"] == 1:  # it has no id, and takes the snapshots that have none
        folders = snapshot_folders(path)
        adopted = [
            UNNAMED_RUN,
            *(each.owner for each in _readable(folders) if "run" not in each.manifest),
        ]
        manifest |= {
            "id": f"{checksum_of_fields(manifest):016x}",
            "adopted": adopted,
            "replaces": [],
            "fingerprints": {},
        }
    return manifest


def _saved_table_in(path: Path) -> dict[str, Any] | None:
    """In format version 1, the snapshots of a user's table had no manifest above them."""
    for snapshot in _readable(snapshot_folders(path)):
        if snapshot.manifest["version"] == 1 and (table := snapshot.manifest.get("table")):
            data = {"fingerprint": str(table), "summary": f"{table}.", "reading": {}}
            empty: dict[str, Any] = {"settings": {}, "fixed": {}, "chosen": {}, "slurm_job": None}
            return {"learner": "table", "hpcml": "0.1.0", "version": 1, "data": data, **empty}
    return None


def _readable(folders: list[Path]) -> Iterable[Snapshot]:
    for folder in folders:
        try:
            yield Snapshot(folder)
        except (Damaged, KeyError):
            continue
