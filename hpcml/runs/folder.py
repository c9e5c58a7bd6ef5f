"""The run: a folder with the settings, the corpus and the snapshots of one model."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hpcml import __version__
from hpcml.data.build import build_corpus, summary
from hpcml.data.corpus import Corpus
from hpcml.data.inputs import Input
from hpcml.data.output import DRAFT_PREFIX, draft_for, publish
from hpcml.data.settings import CorpusSettings
from hpcml.errors import InputError
from hpcml.parallel.world import World
from hpcml.runs.manifest import read_manifest, write_manifest
from hpcml.runs.settings import RunSettings
from hpcml.runs.snapshots import Snapshot, delete_snapshot, latest_snapshot, snapshot_folders
from hpcml.settings import flag

_MANIFEST, _CORPUS, _LOCK = "hpcml-run.json", "hpcml-corpus.h5", ".hpcml.lock"


class Run:
    """A run that exists, for reading. Opening one is local."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / _MANIFEST).exists():
            raise InputError(f"{path} is not a run. Give the folder that `train -o` made.")
        self.manifest = read_manifest(path / _MANIFEST)

    def corpus(self) -> Corpus:
        corpus = Corpus(self.path / _CORPUS)
        if corpus.fingerprint != self.manifest["data"]["fingerprint"]:
            raise InputError(f"{corpus.path} is not the corpus of its run. Put that one back.")
        return corpus

    def files(self) -> list[Path]:
        snapshots = (file for folder in snapshot_folders(self.path) for file in folder.glob("*"))
        return [self.path / _MANIFEST, self.path / _CORPUS, *snapshots]

    def snapshot(self, world: World, skipped: tuple[str, ...] = ()) -> Snapshot:
        """Collective. The newest whole one, held open."""
        snapshot = latest_snapshot(self.path, world, skipped, hold=True)
        with world.together():
            if snapshot is None:
                raise InputError(f"{self.path} has no snapshot yet. Let it train first.")
        return snapshot


class Training:
    """A job's hold on its run, from `train_in`. Nothing stored changes before `begin`."""

    def __init__(self, path: Path, corpus: Corpus, manifest: dict[str, Any], world: World) -> None:
        self.path, self.corpus, self.manifest, self._world = path, corpus, manifest, world
        self.resumed: Snapshot | None = None

    def begin(self) -> None:
        """Collective. Make the folder this run's, once the job is sure that it can work."""
        self._world.on_root(self._install)

    def _install(self) -> None:
        if self.resumed is None:
            for folder in snapshot_folders(self.path)[::-1]:
                delete_snapshot(folder)
        if self.corpus.path != self.path / _CORPUS:
            publish(self.corpus.path, self.path / _CORPUS)
        write_manifest(self.path / _MANIFEST, self.manifest)


@contextmanager
def train_in(
    path: Path, learner: str, settings: RunSettings, given: Input, world: World
) -> Iterator[Training]:
    """Collective. Lock the run, and find out whether this job starts it or goes on with it."""
    with ExitStack() as stack:
        old = world.on_root(lambda: _enter(path, settings, stack))
        manifest: dict[str, Any] = {
            "learner": learner,
            "hpcml": __version__,
            "settings": vars(settings),
            "fixed": settings.fixed(),
            "stamp": given.stamp,
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
        }
        with world.together():
            if old:
                _refuse_changes(
                    path, old["fixed"] | {"": old["learner"]}, settings.fixed() | {"": learner}
                )
        corpus = stack.enter_context(
            closing(_open_corpus(path, given, old, settings.memory, world))
        )
        manifest["data"] = {"fingerprint": corpus.fingerprint, "summary": summary(corpus)}
        manifest["corpus_settings"] = corpus.about["settings"]
        with world.together():
            if old and old["data"]["fingerprint"] != corpus.fingerprint:
                _refuse_changes(path, old["corpus_settings"], manifest["corpus_settings"])
                raise InputError(
                    f"{path} was trained on other data ({old['data']['summary']}) than this "
                    f"({summary(corpus)}) {_MEND}"
                )
        world.note(f"Corpus: {summary(corpus)}")
        training = Training(path, corpus, manifest, world)
        if old:
            training.resumed = latest_snapshot(path, world)
            manifest["chosen"] = old.get("chosen", {})
        yield training


_MEND = "Give another -o, or --overwrite to start anew."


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


def _open_corpus(
    path: Path, given: Input, old: dict[str, Any] | None, memory: Any, world: World
) -> Corpus:
    """The run's own if the input has not changed. Otherwise the input, as a draft in the run."""
    own = path / _CORPUS
    file = world.on_root(
        lambda: own if _is_unchanged(given, old) and own.exists() else draft_for(own)
    )
    if file != own and given.corpus:  # not a link, which would change with the user's file
        world.on_root(partial(shutil.copyfile, given.corpus, file))
    elif file != own:
        build_corpus(given, file, world, memory)
    with world.together():
        return Corpus(file)


def _is_unchanged(given: Input, old: dict[str, Any] | None) -> bool:
    if given.corpus is None:
        return bool(old and given.stamp and old["stamp"] == given.stamp)
    with closing(Corpus(given.corpus)) as corpus:
        for name, value in given.settings.fixed().items():
            if value not in (getattr(CorpusSettings, name), corpus.about["settings"].get(name)):
                raise InputError(
                    f"{given.corpus} is already built, so {flag(name)} cannot apply. "
                    "Give it to `hpcml corpus build`."
                )
        return bool(old and old["data"]["fingerprint"] == corpus.fingerprint)
