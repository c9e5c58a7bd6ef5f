import json
import shutil
from functools import partial

import h5py
import pytest

from hpcml.errors import InputError
from hpcml.lda.saved import SavedTopics
from hpcml.parallel.world import World
from hpcml.runs import own_corpus
from hpcml.runs.snapshots import snapshot_folders
from tests.helpers import assert_counts_match_topics, fit, write_documents, zipf_documents


@pytest.fixture
def text(tmp_path):
    return write_documents(tmp_path / "text.txt", zipf_documents(31))


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(text, run):
    """The run has been trained for 3 sweeps, with a snapshot after each."""
    train = partial(fit, text, run, topics=3, sweeps=3, snapshot_every=0)
    train()
    return train


def names(run):
    return [path.name for path in snapshot_folders(run)]


def test_the_last_two_snapshots_are_kept_with_all_metrics(train, run):
    steps = train(sweeps=5, peers=1, memory="2G").snapshot.manifest["metrics"]["steps"]
    assert names(run) == ["snapshot-000005", "snapshot-000004"]
    assert [row["step"] for row in steps] == [0, 1, 2, 3, 4, 5]
    assert steps[-1]["io"] > 0
    assert steps[-1]["seconds"] == pytest.approx(
        sum(r["compute"] + r["wait"] + r["io"] for r in steps), abs=1e-4
    )


def test_a_finished_run_is_left_alone_and_its_text_is_not_read_again(
    train, run, notes, monkeypatch
):
    monkeypatch.delattr(own_corpus, "build_corpus")
    assert train().snapshot.step == train(sweeps=2).snapshot.step == 3
    assert "nothing to do" in notes.text


def test_another_model_or_other_data_is_refused_with_the_difference(train, text, run):
    with pytest.raises(
        InputError, match=r"--topics was 3 and is now 4; --alpha was not given and is now 0\.1"
    ):
        train(topics=4, alpha=0.1)
    text.write_text(text.read_text() + "one more\n")
    with pytest.raises(InputError, match=r"other data \(31 documents.*\(32 documents"):
        train(sweeps=9)
    write_documents(text, zipf_documents(31))
    assert train(sweeps=4).snapshot.step == 4


def test_overwrite_deletes_only_the_runs_own_files_and_only_when_it_can_train(train, text, run):
    for name in ("corpus.h5", "snapshot-notes.txt"):
        (run / name).write_text("mine")
    with pytest.raises(InputError):
        train(overwrite=True, memory="300M")
    assert SavedTopics(run, World()).snapshot.step == 3
    assert train(overwrite=True, topics=2, sweeps=1).n_topics == 2
    assert names(run) == ["snapshot-000001"]
    assert (run / "corpus.h5").read_text() == (run / "snapshot-notes.txt").read_text() == "mine"


def test_overwrite_applies_once_to_a_slurm_job(train, run, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")  # requeued before it had begun
    assert train(overwrite=True, sweeps=2).snapshot.step == 2
    assert train(overwrite=True, sweeps=1).snapshot.step == 2


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-1 - len(data) // 8] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("rank-0.h5", lambda path: path.unlink()),
        ("rank-0.h5", lambda path: path.write_bytes(path.read_bytes()[:3000])),
        ("rank-0.h5", flip_a_byte),
        ("manifest.json", lambda path: path.unlink()),
        (
            "manifest.json",
            lambda path: path.write_text(path.read_text().replace('"step": 3', '"step": 4')),
        ),
    ],
)
def test_a_damaged_snapshot_is_named_and_passed_over(train, run, notes, name, damage):
    whole = train().snapshot.manifest["files"]
    damage(run / "snapshot-000003" / name)
    assert SavedTopics(run, World(), whole=True).snapshot.step == 2
    assert f"snapshot-000003/{name} is" in notes.text
    assert train().snapshot.manifest["files"] == whole
    for folder in snapshot_folders(run):
        (folder / "rank-0.h5").unlink()
    with pytest.raises(InputError, match=r"no whole snapshot.*rank-0\.h5 is missing"):
        train(sweeps=9)


def test_an_open_model_outlives_its_snapshot(train, run):
    model = SavedTopics(run, World(), whole=True)
    train(sweeps=6)
    assert not model.snapshot.folder.exists()
    assert_counts_match_topics(model)


def test_a_newer_format_is_refused(train, run):
    manifest = run / "hpcml-run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.raises(InputError, match="format version 3"):
        SavedTopics(run, World())


def test_a_run_keeps_its_corpus_when_the_users_file_is_written_over(train, run, tmp_path):
    corpus = shutil.copy(run / "hpcml-corpus.h5", tmp_path / "mine.h5")
    fit(corpus, tmp_path / "other", topics=2, sweeps=1)
    corpus.write_bytes(b"something else")
    assert_counts_match_topics(SavedTopics(tmp_path / "other", World(), whole=True))


def test_a_run_needs_nothing_outside_its_folder(train, text, run, tmp_path):
    text.unlink()
    moved = shutil.move(run, tmp_path / "moved")
    assert_counts_match_topics(fit(moved / "hpcml-corpus.h5", moved, topics=3, sweeps=4))


def test_a_changed_token_in_a_corpus_file_is_noticed(text_file, tmp_path):
    fit(text_file, run := tmp_path / "run", sweeps=1)
    with h5py.File(corpus := run / "hpcml-corpus.h5", "r+") as file:
        file["documents/tokens"][7] ^= 1
    for given, folder in ((text_file, run), (corpus, tmp_path / "other")):
        with pytest.raises(InputError, match="checksum of documents/tokens"):
            fit(given, folder, sweeps=2)
