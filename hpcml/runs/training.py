"""A job's work on its run: starting or resuming it, and the one writer of snapshots."""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hpcml import __version__, signals
from hpcml.data.drafts import delete_abandoned_drafts, is_draft, publish
from hpcml.data.output import RUN_MANIFEST
from hpcml.errors import InputError
from hpcml.own_classes import source_checksum
from hpcml.parallel.guard import guarded
from hpcml.parallel.world import World
from hpcml.runs.folder import CORPUS, STAGING_PREFIX, Run, holds_a_run
from hpcml.runs.lock import LockedFolder, locked
from hpcml.runs.manifest import Damaged, write_manifest
from hpcml.runs.metrics import Metrics
from hpcml.runs.settings import RunSettings
from hpcml.runs.snapshots import (
    MANIFEST,
    Snapshot,
    Stream,
    delete_snapshot,
    owner_of,
    snapshot_folders,
    write_rank_file,
)
from hpcml.settings import flag

_ADVICE = "Give another -o, or --overwrite to start anew."
_CORPUS_DRAFT = "corpus.h5"
_STAGING = re.compile(re.escape(STAGING_PREFIX) + "[0-9a-f]{16}")


class Training:
    """From `train_in`. What the folder holds is not changed before `begin` or `save`."""

    def __init__(
        self,
        folder: LockedFolder,
        manifest: dict[str, Any],
        old: dict[str, Any] | None,
        world: World,
    ) -> None:
        self._folder, self.manifest, self._world = folder, manifest, world
        self.old = old  # the manifest of the run that this job resumes
        self.chosen: dict[str, Any] = old["chosen"] if old else {}  # what `auto` came to
        self.resumed: Snapshot | None = None
        self._run = Run(folder.anchor, manifest=manifest)
        self._latest: str | None = None  # the name of the newest whole snapshot
        self._is_published = False

    @property
    def path(self) -> Path:
        """Where the run is now."""
        return self._folder.location()

    @property
    def is_kept(self) -> bool:
        """An estimator that is given no folder trains in a temporary one."""
        return not is_draft(self._folder.path)

    def corpus_draft(self) -> Path:
        """Where to write the run's corpus. It becomes the run's when the manifest is written."""
        return self.path / self._run.staging.name / _CORPUS_DRAFT

    def take_data(self, fingerprint: str, summary: str, reading: dict[str, Any]) -> None:
        """Collective. Refuse other data than the run's, and find the snapshot to resume from."""
        self.check_data(fingerprint, summary, reading)
        self.find_snapshot()

    def check_data(self, fingerprint: str, summary: str, reading: dict[str, Any]) -> None:
        """Collective. Refuse other data than the run's."""
        self.manifest["data"] = {"fingerprint": fingerprint, "summary": summary, "reading": reading}
        with self._world.together():
            if self.old and (old := self.old["data"])["fingerprint"] != fingerprint:
                _refuse_changes(self.path, old["reading"], reading)
                raise InputError(
                    f"{self.path} was trained on other data ({old['summary']}) than this "
                    f"({summary}) {_ADVICE}"
                )

    def take_fingerprint(self, what: str, fingerprint: Any) -> None:
        """Collective. Refuse a change in anything else that shapes the model."""
        known = self.old["fingerprints"] if self.old else {}
        with self._world.together():
            if known.get(what, fingerprint) != fingerprint:
                raise self.refusal(f"other {what}")
        self.manifest["fingerprints"] = self.manifest["fingerprints"] | {what: fingerprint}

    def refusal(self, difference: str) -> InputError:
        return InputError(f"{self.path} was trained with {difference}. {_ADVICE}")

    def find_snapshot(self) -> None:
        """Collective. Set `resumed` to the snapshot to resume from, if there is one."""
        if self.old:
            run = Run(self._world.broadcast(self.path), manifest=self.manifest)
            self.resumed = run.latest_snapshot(self._world)
        if self.resumed:
            self._latest = self.resumed.folder.name
            self.resumed.folder = self._folder.anchor / self._latest

    def begin(self) -> None:
        """Collective, once the job is sure that it can work. The folder becomes this run's.

        But a model that it is to replace stays until the first `save`.
        """
        if not self.manifest["replaces"]:
            self._world.on_root(self._publish)

    def save(
        self,
        step: int,
        state: Callable[[], Mapping[str, Stream]],
        metrics: Metrics | None,
        **fields: Any,
    ) -> None:
        """Collective. Write a snapshot of each rank's `state()`, and keep only the one before."""
        world, draft = self._world, self._run.staging / "draft"

        def make_draft() -> None:
            self._folder.check()
            draft.mkdir()

        with signals.deferred():
            with metrics.charged_to(step) if metrics else nullcontext(), world.timed("io"):
                arrays = state()
                world.on_root(make_draft)
                with world.together():
                    own = write_rank_file(draft, world.rank, self.manifest["id"], arrays)
                fields |= {"run": self.manifest["id"], "step": step, "files": world.gather(own)}
            if metrics:
                metrics.collect({})
            fields["metrics"] = metrics.saved() if metrics else {"steps": [], "ranks": []}
            world.on_root(lambda: self._finish_snapshot(draft, fields))

    def _finish_snapshot(self, draft: Path, fields: dict[str, Any]) -> None:
        self._folder.check()
        write_manifest(draft / MANIFEST, fields)
        staged = draft.with_name(f"snapshot-{fields['step']:06}")
        publish(draft, staged)
        if not self._is_published:
            self._publish(settle=False)
        before, self._latest = self._latest, _settle(self._run)
        for folder in snapshot_folders(self._run.path):
            if folder.name not in (self._latest, before) and owner_of(folder) in self._run.owners:
                delete_snapshot(folder, self._run.staging)

    def _publish(self, settle: bool = True) -> None:
        self._folder.check()
        if (draft := self._run.staging / _CORPUS_DRAFT).exists():
            publish(draft, draft.with_name(CORPUS))
        self.manifest["chosen"], self._is_published = self.chosen, True
        write_manifest(self._run.path / RUN_MANIFEST, self.manifest)
        if settle:
            _settle(self._run)


@contextmanager
def train_in(path: Path, learner: str, settings: RunSettings, world: World) -> Iterator[Training]:
    """Collective. Lock the run, and find out whether this job starts it or resumes it."""
    with guarded(world, settings.stall_seconds), locked(path, world) as folder:
        old, identity = world.on_root(lambda: _enter(folder, learner, settings))
        manifest: dict[str, Any] = {
            "learner": learner,
            "hpcml": __version__,
            "settings": vars(settings),
            "fixed": settings.fixed(),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            **identity,
        }
        try:
            training = Training(folder, manifest, old, world)
            for name, _, rule in settings.rules():
                if rule.fixed and rule.names_class(value := getattr(settings, name)):
                    code = world.on_root(partial(source_checksum, value))
                    training.take_fingerprint(f"code for {flag(name)} {value}", code)
            yield training
        finally:
            if world.is_root and folder.is_ours():
                _tidy(folder.anchor)


def _enter(
    folder: LockedFolder, learner: str, settings: RunSettings
) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """On the root. The manifest of the run to resume, if any, and this job's run's identity."""
    path = folder.path
    _tidy(folder.anchor)
    is_anew = settings.overwrite and not _is_own_requeue(path)
    try:
        found = Run(path) if holds_a_run(path) else None
    except Damaged:
        if not is_anew:
            raise
        found = None
    others = {owner for each in snapshot_folders(path) if (owner := owner_of(each))}
    if others and not (found or (path / RUN_MANIFEST).exists()):
        raise InputError(f"{path} has snapshot folders but no {RUN_MANIFEST}. Give another -o.")
    old = found.manifest if found and not is_anew and found.snapshot_folders() else None
    if old:
        defaults = {
            name: default and rule.convert(name, default)
            for name, default, rule in settings.rules()
        }
        _refuse_changes(path, {"": old["learner"]}, {"": learner})
        _refuse_changes(path, defaults | old["fixed"], settings.fixed())
        identity = {name: old[name] for name in ("id", "adopted", "replaces", "fingerprints")}
    else:
        # Without a manifest to tell, --overwrite takes all snapshots there for the old run's.
        replaced = (found.owners if found.snapshot_folders() else []) if found else sorted(others)
        identity = {
            "id": secrets.token_hex(8),
            "adopted": [],
            "replaces": replaced,
            "fingerprints": {},
        }
        has_corpus = (path / CORPUS).exists() and (path / RUN_MANIFEST).exists()
        identity["replaces_corpus"] = has_corpus and (not found or "stamp" in found.manifest)
    (folder.anchor / f"{STAGING_PREFIX}{identity['id']}").mkdir(exist_ok=True)
    return old, identity


def _is_own_requeue(path: Path) -> bool:
    if not (int(os.environ.get("SLURM_RESTART_COUNT", 0)) and holds_a_run(path)):
        return False
    return Run(path).manifest["slurm_job"] == os.environ.get("SLURM_JOB_ID")


def _settle(run: Run) -> str | None:
    """Delete what a published run replaces, and move its staged files into place.

    A job that is killed on the way leaves the rest to the next. Returns the new snapshot's name.
    """
    manifest, name = run.manifest, None
    run.staging.mkdir(exist_ok=True)
    if manifest["replaces"] or manifest.get("replaces_corpus"):
        for folder in snapshot_folders(run.path):
            if owner_of(folder) in manifest["replaces"]:
                delete_snapshot(folder, run.staging)
        if manifest.pop("replaces_corpus", False) and "stamp" not in manifest:
            (run.path / CORPUS).unlink(missing_ok=True)
        manifest["replaces"] = []
        write_manifest(run.path / RUN_MANIFEST, manifest)
    if (run.staging / CORPUS).exists():
        publish(run.staging / CORPUS, run.path / CORPUS)
    for staged in snapshot_folders(run.staging):
        target = run.path / staged.name
        if target.is_dir() and owner_of(target) in run.owners:  # damaged, so the run went back
            delete_snapshot(target, run.staging)
        if os.path.lexists(target):  # not this run's to delete
            target = target.with_name(f"{target.name}-id-{secrets.token_hex(4)}")
        publish(staged, target)
        name = target.name
    return name


def _tidy(path: Path) -> None:
    """With the lock held, finish what a job has published, and delete what it has not."""
    with suppress(Damaged):
        if (path / RUN_MANIFEST).exists() and (run := Run(path)).staging.exists():
            _settle(run)
    for folder in path.glob(STAGING_PREFIX + "*"):
        if _STAGING.fullmatch(folder.name):
            shutil.rmtree(folder, ignore_errors=True)
    delete_abandoned_drafts(path)


def _refuse_changes(path: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    def shown(value: Any) -> str:
        return "not given" if value is None else str(value)

    changes = [
        f"{flag(name) if name else 'the learner'} was {shown(old[name])} and is now {shown(value)}"
        for name, value in new.items()
        if old.get(name, value) != value
    ]
    if changes:
        raise InputError(f"{path} holds another model: {'; '.join(changes)}. {_ADVICE}")
