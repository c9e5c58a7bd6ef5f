"""For every learner: a folder serves only what was trained in it, and nothing in it is lost."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hpcml
from hpcml import InputError
from hpcml.data.output import check_output
from hpcml.runs import lock, mapping, snapshots, training
from hpcml.runs.manifest import read_manifest, write_manifest
from hpcml.runs.snapshots import snapshot_folders
from tests.test_every_learner import LABELS, LEARNERS, ROWS, TEXTS, every_learner

_QUICK = {
    "lda": {"sweeps": 3},
    "word2vec": {"epochs": 2},
    "linear": {"steps": 3, "passes": 1},
    "pca": {"steps": 2},
    "trees": {"trees": 3},
}


def train(learner, run, data=0, **more):
    """Each number stands for other rows, and so for another model."""
    model = learner.made(run=run, **_QUICK[learner.command] | more)
    return model.fit(*learner.data(slice(10 * data, 100 + 10 * data)))


def outputs(model):
    if hasattr(model, "vocabulary_"):
        return model.transform(TEXTS[:5]).tobytes()
    return getattr(model, "decision_function", getattr(model, "transform", None))(
        ROWS[:5]
    ).tobytes()


def served(run):
    return outputs(hpcml.load(run))


def names(run):
    return sorted(path.name.partition("-0")[0] for path in run.iterdir())


def after_first_snapshot(monkeypatch, action):
    save, actions = training.Training.save, [action]

    def save_and_act(*arguments, **fields):
        save(*arguments, **fields)
        while actions:
            actions.pop()()

    monkeypatch.setattr(training.Training, "save", save_and_act)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@every_learner
def test_a_copy_that_is_synced_twice_serves_the_later_run(learner, run, tmp_path):
    train(learner, run, snapshot_every=0)
    copy = shutil.copytree(run, tmp_path / "copy")
    earlier = hpcml.load(copy)
    before, later = outputs(earlier), train(learner, run, 1, overwrite=True, max_seconds=0)
    shutil.copytree(run, copy, dirs_exist_ok=True)
    assert served(copy) == outputs(later) != before == outputs(earlier)
    assert outputs(train(learner, copy, 1)) == outputs(train(learner, run, 1))


@every_learner
def test_a_job_follows_its_folder_and_leaves_the_next_run_alone(
    learner, run, tmp_path, monkeypatch
):
    expected = [outputs(train(learner, None, data)) for data in (0, 1)]
    after_first_snapshot(
        monkeypatch, lambda: (run.rename(tmp_path / "moved"), train(learner, run, 1))
    )
    model = train(learner, run, snapshot_every=0)
    assert [outputs(model), served(run)] == [served(tmp_path / "moved"), served(run)] == expected


def test_without_locks_the_earlier_of_two_jobs_stops(run, monkeypatch):
    monkeypatch.setattr(lock, "try_lock", lambda _: None)
    trees = LEARNERS["trees"]
    after_first_snapshot(monkeypatch, lambda: train(trees, run, 1, overwrite=True))
    with pytest.raises(InputError, match="taken by another job"):
        train(trees, run, snapshot_every=0)
    assert served(run) == outputs(train(trees, None, 1))


@every_learner
def test_overwrite_keeps_the_old_model_until_the_first_snapshot(learner, run, monkeypatch):
    old, write = outputs(train(LEARNERS["lda"], run, 2)), training.write_rank_file

    def full_disk(*arguments):
        assert served(run) == old
        write(*arguments)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"^{run}: No space"):
        patch.setattr(training, "write_rank_file", full_disk)
        train(learner, run, overwrite=True)
    assert served(run) == old
    assert outputs(train(learner, run, overwrite=True)) == served(run) != old
    corpus = ["hpcml-corpus.h5"] * learner.reads_text
    assert names(run) == [".hpcml.lock", *corpus, "hpcml-run.json", "snapshot"]


def test_overwrite_with_init_of_the_same_run(run):
    lda = LEARNERS["lda"]
    train(lda, run, sweeps=40)
    lda.assert_learned(train(lda, run, 1, sweeps=1, init=run, overwrite=True))
    assert train(lda, run, 1, sweeps=2, init=run).n_iter_ == 2


def save_table(run, value=1, **_):
    with hpcml.Table(3) as table:
        table.add([0], [value])
        table.save(run)
        table.save(run)


def run_loop(run, epochs=3, **options):
    list(hpcml.Distributed([np.zeros(2)], run=run, **options).epochs(epochs))


WRITERS = {
    **{
        name: lambda run, each=each, **more: train(each, run, **more)
        for name, each in LEARNERS.items()
    },
    "table": save_table,
    "loop": run_loop,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_only_the_runs_own_files_are_deleted(write, run, tmp_path):
    write(run)
    [newest, *_], other = snapshot_folders(run), tmp_path / "other"
    train(LEARNERS["trees"], other, trees=77)
    foreign = shutil.copytree(other / "snapshot-000077", run / "snapshot-000077")
    mine = [newest / "notes", run / "snapshot-20270104/manifest.json", run / ".hpcml-env/notes"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")
    for _ in range(2):
        write(run, overwrite=True)
    assert all(path.exists() for path in [*mine, foreign / "rank-0.h5"])
    assert [path.name for path in newest.iterdir()] == ["notes"]


def test_a_corpus_that_is_not_the_runs_is_not_replaced(run, trained):
    run.mkdir()
    before = shutil.copy(trained / "hpcml-corpus.h5", run)
    with pytest.raises(InputError, match="would be overwritten"):
        train(LEARNERS["lda"], run)
    for _ in range(2):
        train(LEARNERS["trees"], run, overwrite=True)
    assert os.path.exists(before)


def test_a_tables_copy_that_is_synced_twice_restores_the_later_one(run, tmp_path):
    save_table(run), save_table(run), shutil.copytree(run, tmp_path / "copy"), shutil.rmtree(run)
    save_table(run, 7), shutil.copytree(run, tmp_path / "copy", dirs_exist_ok=True)
    with hpcml.Table(3) as table:
        assert table.restore(tmp_path / "copy") and table.get([0]) == 7


def test_a_loop_keeps_the_old_model_until_its_first_epoch_ends(run):
    run_loop(run)
    for _ in hpcml.Distributed([np.ones(5)], run=run, overwrite=True).epochs(1):
        break
    assert list(hpcml.Distributed([np.zeros(2)], run=run).epochs(4)) == [3]


@pytest.mark.parametrize("name", ["lbfgs", "ftrl", "trees"])
@pytest.mark.parametrize("first", [None, slice(200, 300)])
def test_other_validation_data_is_refused(name, run, tmp_path, first):
    def fit(rows, as_file):
        validation = rows and (ROWS[rows, :3], LABELS[rows])
        if rows and as_file:
            frame = pd.DataFrame(validation[0], columns=list("abc")).assign(y=validation[1])
            frame.to_csv(validation := tmp_path / "validation.csv", index=False)
        X = pd.DataFrame(ROWS[:100, :3], columns=list("abc"))
        model = LEARNERS[name].made(run=run / str(as_file), **_QUICK[LEARNERS[name].command])
        model.fit(X, LABELS[:100], validation=validation)

    for as_file in (False, True):
        fit(first, as_file), fit(first, as_file)
        with pytest.raises(InputError, match="other validation data"):
            fit(slice(300, 400), as_file)


TABLE = pa.table({"a": ROWS[:, 0], "b": ROWS[:, 1], "c": ROWS[:, 2]})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (TABLE.slice(0, 100), TABLE.slice(100, 100)),
        (TABLE, TABLE.rename_columns(["b", "a", "c"])),
        (ROWS[:20, :6].copy(), ROWS[:20, :6].reshape(30, 4)),
        (ROWS[:20, :6].copy(), ROWS[:20, :6].copy().view(np.int64)),
    ],
    ids=["slice", "names", "shape", "type"],
)
def test_the_same_bytes_read_otherwise_are_other_data(run, first, second):
    model = hpcml.PCA(run=run).fit(first).fit(first)
    with pytest.raises(InputError, match="was trained"):
        model.fit(second)


def test_a_file_that_is_read_otherwise_is_other_data(run, tmp_path):
    TABLE.to_pandas().to_csv(path := tmp_path / "rows.csv", index=False)
    hpcml.PCA(run=run).fit(path)
    with pytest.raises(InputError, match="other columns"):
        hpcml.PCA(run=run, id_column="a").fit(path)


@pytest.mark.parametrize("in_place", [False, True])
def test_an_input_that_changes_while_it_is_streamed_is_noticed(
    run, tmp_path, monkeypatch, in_place
):
    path = LEARNERS["ftrl"].words(tmp_path)[2]
    flipped = path.read_text().replace(",-", ",+")
    (other := tmp_path / "other.csv").write_text(flipped)
    after_first_snapshot(
        monkeypatch, lambda: path.write_text(flipped) if in_place else other.replace(path)
    )
    with pytest.raises(InputError, match=r"rows\.csv has changed"):
        LEARNERS["ftrl"].made(run=run, snapshot_every=0).fit(path)
    assert hpcml.load(run).n_iter_ == 1


def test_a_setting_that_an_older_manifest_lacks_counts_as_its_default(run):
    train(LEARNERS["trees"], run)
    manifest = read_manifest(run / "hpcml-run.json")
    del manifest["fixed"]["learning_rate"], manifest["settings"]["learning_rate"]
    write_manifest(run / "hpcml-run.json", manifest)
    with pytest.raises(InputError, match=r"--learning-rate was 0\.1 and is now 0\.5"):
        train(LEARNERS["trees"], run, trees=4, learning_rate=0.5)
    assert train(LEARNERS["trees"], run, trees=4).n_iter_ == 4


@pytest.mark.parametrize("can_link", [True, False])
def test_on_nfs_a_loaded_model_does_not_rest_on_a_name_that_a_job_deletes(
    run, monkeypatch, can_link
):
    """There, a file is gone for its readers once another host has deleted its last name."""
    expected = outputs(train(LEARNERS["lda"], run))
    monkeypatch.setattr(snapshots, "_COPIED_BYTES", 0)
    monkeypatch.setattr(mapping, "is_on_nfs", lambda _: True)
    if not can_link:
        monkeypatch.setattr(os, "link", lambda *_: os.stat(run / "read-only"))
    model = hpcml.load(run)
    with open(run / "snapshot-000003/rank-0.h5", "r+b") as file:
        train(LEARNERS["lda"], run, sweeps=6, snapshot_every=0)
        if not os.fstat(file.fileno()).st_nlink:
            file.write(bytes(os.fstat(file.fileno()).st_size))
    assert outputs(model) == expected


def killed_at(nth, action):
    """In a child process, which is killed just before its nth change to a folder, if it has one."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    changes = iter(range(nth))

    def counted(change):
        def call(*arguments, **options):
            if next(changes, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return change(*arguments, **options)

        return call

    try:
        for name in ("replace", "rename", "unlink", "rmdir"):
            setattr(os, name, counted(getattr(os, name)))
        with suppress(InputError):
            action()
        os._exit(0)
    finally:
        os._exit(1)


@cache
def alone(name, data):
    return outputs(train(LEARNERS[name], None, data))


@pytest.mark.parametrize("new", ["lda", "trees"])
def test_a_kill_at_any_point_of_an_overwrite_leaves_the_old_model_or_the_new(new, tmp_path):
    train(LEARNERS["lda"], tmp_path / "old", snapshot_every=0)
    models, seen = [alone("lda", 0), alone(new, 1)], []
    for nth in range(200):
        run = shutil.copytree(tmp_path / "old", tmp_path / str(nth))
        was_killed = killed_at(nth, lambda: train(LEARNERS[new], run, 1, overwrite=True))  # noqa: B023
        seen.append(models.index(served(run)))
        train(LEARNERS[new if seen[-1] else "lda"], run, seen[-1])
        assert not list(run.glob(".hpcml-*")) and len(snapshot_folders(run)) == 2 - seen[-1]
        if not was_killed:
            break
    assert seen == sorted(seen) and (seen[0], seen[-1], was_killed) == (0, 1, False)


MODELS = st.tuples(st.sampled_from(sorted(LEARNERS)), st.integers(0, 1))
STEPS = st.one_of(
    st.tuples(st.sampled_from(["train", "overwrite"]), MODELS, st.none() | st.integers(0, 30)),
    st.tuples(st.sampled_from(["move away", "move back", "copy away", "copy back"])),
)


@settings(max_examples=30)
@given(st.lists(STEPS, min_size=3, max_size=9))
def test_whatever_befalls_a_folder_it_serves_a_model_that_was_trained_there(
    tmp_path_factory, steps
):
    parent = tmp_path_factory.mktemp("history")
    run, away = parent / "run", parent / "away"
    possible = {run: set(), away: set()}  # the models that each may serve; None is a refusal
    for action, *details in steps:
        source, target = (run, away) if "away" in action else (away, run)
        if details:
            (name, data), nth = details
            job = lambda: train(LEARNERS[name], run, data, overwrite=action == "overwrite")  # noqa: B023, E731
            possible[run].add(model := alone(name, data))
            if not killed_at(10**6 if nth is None else nth, job) and action == "overwrite":
                possible[run] = {model}
        elif source.exists() and "move" in action:
            shutil.rmtree(target, ignore_errors=True), source.rename(target)
            possible[target], possible[source] = possible[source], set()
        elif source.exists():
            shutil.copytree(source, target, dirs_exist_ok=True)
            possible[target] = possible[source] | (
                possible[target] if None in possible[source] else set()
            )
        for folder, models in possible.items():
            try:
                found = served(folder)
            except InputError as error:
                assert str(folder) in str(error)
                assert None in models or not models - {alone(*details[0]) if details else None}
                found = None
            assert found is None or found in models
            possible[folder] = {found}


def test_a_linked_snapshot_is_not_deleted_through_its_link(run, tmp_path):
    expected, other = outputs(train(LEARNERS["lda"], run)), tmp_path / "other"
    shutil.copytree(run, other, ignore=shutil.ignore_patterns("snapshot-*"))
    for folder in snapshot_folders(run):
        (other / folder.name).symlink_to(folder)
    train(LEARNERS["lda"], other, 1, overwrite=True)
    assert served(run) == expected


def test_a_dated_backup_of_a_snapshot_stays(run):
    train(LEARNERS["lda"], run)
    backup = shutil.copytree(run / "snapshot-000003", run / "snapshot-000003-20270104")
    for sweeps in (4, 5, 6):
        train(LEARNERS["lda"], run, sweeps=sweeps)
    assert (backup / "rank-0.h5").exists()


def test_a_read_only_snapshot_stays_and_blocks_nothing(run, monkeypatch):
    train(LEARNERS["lda"], run)
    access = os.access  # permissions do not bind the superuser
    monkeypatch.setattr(
        os, "access", lambda path, how: "-000003" not in str(path) and access(path, how)
    )
    expected = outputs(train(LEARNERS["lda"], run, 1, overwrite=True))
    assert (run / "snapshot-000003/rank-0.h5").exists()
    assert served(run) == expected


def test_a_linked_file_of_a_run_is_no_output(run, tmp_path):
    train(LEARNERS["lda"], run)
    (run / "hpcml-corpus.h5").symlink_to((run / "hpcml-corpus.h5").rename(tmp_path / "moved.h5"))
    with pytest.raises(InputError, match="belongs to the run"):
        check_output(run / "hpcml-corpus.h5")


def test_predictions_do_not_replace_a_file_that_an_input_folder_links_to(run, tmp_path):
    real, inputs = tmp_path / "real.csv", tmp_path / "inputs"
    pd.DataFrame(ROWS).add_prefix("x").assign(label=LABELS).to_csv(real, index=False)
    inputs.mkdir()
    (inputs / "a.csv").symlink_to(real)
    LEARNERS["trees"].made(trees=2, run=run).fit(ROWS, LABELS)
    words = ["trees", "predict", str(run), str(inputs), "-o", str(real)]
    refused = subprocess.run(
        [sys.executable, "-m", "hpcml", *words], capture_output=True, text=True
    )
    assert "is an input" in refused.stderr


def test_a_forked_child_does_not_keep_the_lock(run):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for _ in hpcml.Distributed([np.zeros(2)], run=run).epochs(1):
            pool.submit(int).result()
        assert list(hpcml.Distributed([np.zeros(2)], run=run).epochs(2)) == [1]


def test_a_signal_in_the_last_epoch_is_the_loops_even_with_a_fit_inside(run):
    def loop():
        for _ in hpcml.Distributed([np.zeros(2)], run=run).epochs(1):
            signal.raise_signal(signal.SIGUSR1)
            LEARNERS["pca"].made().fit(ROWS)

    with pytest.raises(SystemExit, match="75"):
        loop()
    assert len(snapshot_folders(run)) == 1


def test_a_signal_in_a_loop_that_is_left_goes_to_the_program(run):
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda *_: heard.append(True))
    for _ in hpcml.Distributed([np.zeros(2)], run=run).epochs(2):
        signal.raise_signal(signal.SIGUSR1)
        assert not heard
        break
    signal.signal(signal.SIGUSR1, before)
    assert heard
