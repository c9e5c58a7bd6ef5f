"""The run: a folder with the settings and the snapshots of one model."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hpcml import __version__
from hpcml.data.output import DRAFT_PREFIX, publish
from hpcml.errors import InputError
from hpcml.parallel.world import World
from hpcml.runs.manifest import read_manifest, write_manifest
from hpcml.runs.settings import RunSettings
from hpcml.runs.snapshots import Snapshot, delete_snapshot, latest_snapshot, snapshot_folders
from hpcml.settings import flag

_MANIFEST, _LOCK = "hpcml-run.json", ".hpcml.lock"
_MEND = "Give another -o, or --overwrite to start anew."


class Run:
    """A run that exists, for reading. Opening one is local."""

    def __init__(self, path: Path, learner: str | None = None) -> None:
        self.path = path
        if not (path / _MANIFEST).exists():
            raise InputError(f"{path} is not a run. Give the folder that `train -o` made.")
        self.manifest = read_manifest(path / _MANIFEST)
        if learner not in (None, found := self.manifest["learner"]):
            raise InputError(f"{path} is a run of {found}, not of {learner}. Use `hpcml {found}`.")

    def files(self) -> list[Path]:
        snapshots = (file for folder in snapshot_folders(self.path) for file in folder.glob("*"))
        return [*self.path.glob("hpcml-*"), *snapshots]

    def snapshot(self, world: World, skipped: tuple[str, ...] = ()) -> Snapshot:
        """Collective. The newest whole one, held open."""
        snapshot = latest_snapshot(self.path, world, skipped, hold=True)
        with world.together():
            if snapshot is None:
                raise InputError(f"{self.path} has no snapshot yet. Let it train first.")
        return snapshot


class Training:
    """A job's hold on its run, from `train_in`. Nothing stored changes before `begin`."""

    def __init__(
        self, path: Path, manifest: dict[str, Any], old: dict[str, Any] | None, world: World
    ) -> None:
        self.path, self.manifest, self._world = path, manifest, world
        self.old = old  # the manifest of the run that this job goes on with
        self.chosen: dict[str, Any] = old["chosen"] if old else {}  # what `auto` came to
        self.drafts: dict[Path, Path] = {}  # files that `begin` puts in place
        self.resumed: Snapshot | None = None

    @property
    def is_kept(self) -> bool:
        """An estimator that is given no folder trains in a temporary one."""
        return not self.path.name.startswith(DRAFT_PREFIX)

    def take_data(self, fingerprint: str, summary: str, reading: dict[str, Any]) -> None:
        """Collective. Refuse other data than the run's, and find the snapshot to go on from."""
        self.manifest["data"] = {"fingerprint": fingerprint, "summary": summary, "reading": reading}
        if not self.old:
            return
        old = self.old["data"]
        with self._world.together():
            if old["fingerprint"] != fingerprint:
                _refuse_changes(self.path, old["reading"], reading)
                raise InputError(
                    f"{self.path} was trained on other data ({old['summary']}) than this "
                    f"({summary}) {_MEND}"
                )
        self.resumed = latest_snapshot(self.path, self._world)

    def begin(self) -> None:
        """Collective. Make the folder this run's, once the job is sure that it can work."""
        self._world.on_root(self._install)

    def _install(self) -> None:
        if self.resumed is None:
            for folder in snapshot_folders(self.path)[::-1]:
                delete_snapshot(folder)
        for path, draft in self.drafts.items():
            publish(draft, path)
        write_manifest(self.path / _MANIFEST, self.manifest | {"chosen": self.chosen})


@contextmanager
def train_in(path: Path, learner: str, settings: RunSettings, world: World) -> Iterator[Training]:
    """Collective. Lock the run, and find out whether this job starts it or goes on with it."""
    with ExitStack() as stack:
        old = world.on_root(lambda: _enter(path, settings, stack))
        manifest: dict[str, Any] = {
            "learner": learner,
            "hpcml": __version__,
            "settings": vars(settings),
            "fixed": settings.fixed(),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
        }
        with world.together():
            if old:
                _refuse_changes(path, {"": old["learner"]}, {"": learner})
                _refuse_changes(path, old["fixed"], settings.fixed())
        yield Training(path, manifest, old, world)


def _enter(path: Path, settings: RunSettings, stack: ExitStack) -> dict[str, Any] | None:
    """On the root. Returns the manifest of the run to go on with, if there is one."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, but a run is a folder. Give another -o.")
    if not (path / _MANIFEST).exists() and snapshot_folders(path):
        raise InputError(f"{path} has snapshot folders but no {_MANIFEST}. Give another -o.")
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    _lock(stack.enter_context(open(path / _LOCK, "a")), path)  # noqa: SIM115
    _delete_drafts(path)
    stack.callback(_leave, path, is_new)
    if not (path / _MANIFEST).exists() or (settings.overwrite and not _is_own_requeue(path)):
        return None
    return read_manifest(path / _MANIFEST) if snapshot_folders(path) else None


def _lock(file: Any, path: Path) -> None:
    """The system frees the lock when its process dies, so a dead job never blocks the next."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"Another job is training {path}. Wait for it, or give another -o."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise


def _is_own_requeue(path: Path) -> bool:
    if not int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        return False
    return read_manifest(path / _MANIFEST)["slurm_job"] == os.environ.get("SLURM_JOB_ID")


def _delete_drafts(path: Path) -> None:
    for draft in path.glob(DRAFT_PREFIX + "*"):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink()


def _leave(path: Path, is_new: bool) -> None:
    """A job that was refused leaves nothing behind."""
    _delete_drafts(path)
    if not (path / _MANIFEST).exists():
        (path / _LOCK).unlink()
        if is_new and not any(path.iterdir()):
            path.rmdir()


def _refuse_changes(path: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    def shown(value: Any) -> str:
        return "not given" if value is None else str(value)

    changes = [
        f"{flag(name) if name else 'the learner'} was {shown(old[name])} and is now {shown(value)}"
        for name, value in new.items()
        if old.get(name, value) != value
    ]
    if changes:
        raise InputError(f"{path} holds another model: {'; '.join(changes)}. {_MEND}")
