"""An output is whole or absent, replaces nothing that is needed, and stops at a signal."""

import os
import shutil
import signal

import pytest

import hpcml as package
from hpcml.cli import hpcml as command
from hpcml.data import output
from hpcml.errors import InputError
from hpcml.lda.formats import export
from hpcml.parallel.world import World
from tests.helpers import hpcml, python
from tests.test_every_learner import LEARNERS, every_learner

WRITERS = [
    "corpus build texts.txt",
    "lda infer lda texts.txt",
    "lda export lda --format shares",
    "lda report lda",
    "word2vec export word2vec --format word2vec-text",
    "linear predict lbfgs rows.csv",
    "linear weights lbfgs",
    "pca transform pca rows.csv",
    "trees predict trees rows.csv",
    "trees export trees",
]
every_writer = pytest.mark.parametrize("words", [each.split() for each in WRITERS], ids=WRITERS)


def run(*words):
    return command.main(list(map(str, words)), standalone_mode=False)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name in ("pca", "lda", "word2vec", "lbfgs", "trees"):
        LEARNERS[name].made(run=folder / name).fit(LEARNERS[name].words(folder)[2])
    return folder


@pytest.fixture
def here(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(runs, tmp_path / "here"))
    return folder


@every_writer
def test_no_input_and_no_runs_file_is_replaced(here, words):
    os.symlink("lda/hpcml-corpus.h5", "link")
    own = ["trees/hpcml-run.json", "trees/.hpcml.lock", "lda/snapshot-000040/rank-0.h5", "link"]
    for path in own + [word for word in words if "." in word]:
        with pytest.raises(InputError, match="would be overwritten"):
            run(*words, "-o", path)


@pytest.mark.parametrize(
    "words",
    [
        "corpus build texts.txt --stopwords words.vocab",
        "corpus build texts.txt --vocabulary words.vocab",
        "corpus build words.dat",
        "lda infer lda words.dat",
    ],
)
def test_a_file_beside_the_input_is_an_input_too(here, words):
    (here / "words.dat").write_text("1 0:2\n"), (here / "words.vocab").write_text("apple\n")
    with pytest.raises(InputError, match="is an input"):
        run(*words.split(), "-o", "words.vocab")


@every_writer
def test_a_replaced_file_keeps_its_mode_and_a_killed_commands_draft_goes(here, words):
    (draft := here / ".hpcml-0123456789ab").mkdir()
    (draft / "lock").touch(), (draft / "draft").touch(), (here / "out").touch(0o640)
    run(*words, "-o", "out")
    assert (here / "out").stat().st_size and (here / "out").stat().st_mode & 0o777 == 0o640
    assert not list(here.glob(".hpcml-*"))


@every_learner
def test_training_leaves_another_commands_draft_alone(tmp_path, learner):
    def write(file):
        learner.made(run=tmp_path, overwrite=True).fit(*learner.data(slice(50)))
        file.write(b"whole")

    output.write_in_rank_order(tmp_path / "out", World(), write)
    assert (tmp_path / "out").read_text() == "whole"


FULL_DISK = """
import resource, sys
from hpcml.cli import hpcml
from hpcml.errors import InputError
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
for words in sys.argv[1:]:
    try:
        hpcml.main([*words.split(), "-o", "out"], standalone_mode=False)
    except InputError as error:
        print(error)
"""


def test_a_full_disk_names_the_users_file_and_leaves_the_old_one(here):
    (here / "out").write_text("old")
    assert python("-c", FULL_DISK, *WRITERS).stdout.splitlines() == ["out: File too large"] * 10
    assert (here / "out").read_text() == "old" and not list(here.glob(".hpcml-*"))


def test_a_folder_of_files_is_whole_or_absent(here, monkeypatch):
    monkeypatch.setattr(export, "document_counts", lambda *_: os.stat("no such file"))
    with pytest.raises(InputError):
        run("lda", "export", "lda", "--format", "lightlda", "-o", "out")
    assert not list((here / "out").iterdir())


def test_the_report_has_no_paths_of_the_users_machine(here):
    shutil.copy("texts.txt", "more.txt")
    package.LDA(topics=4, sweeps=2, run="two").fit([here / "texts.txt", here / "more.txt"])
    run("lda", "report", "two", "-o", "page.html")
    page = (here / "page.html").read_text()
    assert "texts.txt:" in page and str(here.parent) not in page


WHILE_READING = """
import os, signal, sys
from hpcml import cli
from hpcml.data.files import TextFile
blocks, number = TextFile.blocks, signal.Signals[sys.argv.pop(1)]
def signalled(*arguments, **options):
    if cli.launch.launched()[0] == 1:
        os.kill(os.getpid(), number)
    return blocks(*arguments, **options)
TextFile.blocks = signalled
cli.main()
"""
READERS = [
    "corpus build texts.txt",
    "lda infer lda texts.txt",
    "trees predict trees rows.csv",
    "word2vec train texts.txt",
    "linear train rows.csv --loss logistic",
]


@pytest.mark.parametrize(
    ("words", "name"), [*zip(READERS, ["SIGINT", "SIGTERM", *["SIGUSR1"] * 3], strict=True)]
)
def test_a_signal_to_one_rank_that_is_reading_stops_all(here, words, name):
    before = set(os.listdir())
    errors = python(
        "-c", WHILE_READING, name, *words.split(), "-o", "out", ranks=2, status=75
    ).stderr
    assert errors.count(f"Stopped by {name}") == 1 and "Traceback" not in errors
    assert set(os.listdir()) == before


@pytest.mark.parametrize("words", READERS[::2])
def test_a_rank_that_stalls_while_reading_ends_any_command(here, words):
    options = ["-o", "out", "--stall-seconds", 1]
    job = python(
        "-c", WHILE_READING, "SIGSTOP", *words.split(), *options, ranks=2, status=None, timeout=60
    )
    assert job.returncode and "s for rank 1 on" in job.stderr and not os.path.isfile("out")


@every_learner
def test_a_signal_before_training_ends_a_fit_and_keeps_the_old_model(
    tmp_path, learner, monkeypatch
):
    model = learner.made(run=tmp_path, overwrite=True).fit(*learner.data())
    monkeypatch.setattr("hpcml.runs.loop.Clock", lambda *_: signal.raise_signal(signal.SIGUSR1))
    with pytest.raises(SystemExit, match="75"):
        model.fit(*learner.data(slice(50)))
    learner.assert_learned(package.load(tmp_path))
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


def test_bad_input_in_the_middle_of_a_stream_gives_one_message(tmp_path):
    rows = [f"{i % 2},{i % 13}\n" for i in range(200_000)]
    rows[150_001] = ",3\n"
    (path := tmp_path / "rows.csv").write_text("label,x\n" + "".join(rows))
    words = [
        "linear",
        "train",
        path,
        "-o",
        tmp_path / "run",
        "--loss",
        "logistic",
        "--solver",
        "ftrl",
    ]
    errors = hpcml(*words, ranks=3, status=2).stderr
    assert errors.count("Error") == 1 and "line 150,003" in errors and "bort" not in errors
