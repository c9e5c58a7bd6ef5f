import csv
import io
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import hpcml as package
from tests.helpers import ENVIRONMENT, MPIRUN, THEMES, hpcml, python, themed_texts


def test_topics_are_the_themes(trained):
    lines = [
        line.split("\t")
        for line in hpcml("lda", "topics", trained, "--words", 7, ranks=2).stdout.splitlines()
    ]
    assert sorted(sorted(line[2].split()) for line in lines) == sorted(map(sorted, THEMES))
    assert sum(float(line[1].rstrip("%")) for line in lines) == pytest.approx(100, abs=0.05)


@pytest.mark.parametrize("ranks", [1, 3])
def test_infer_and_evaluate_agree_with_the_estimator(trained, tmp_path, ranks):
    texts = ["Apple, PEAR!", "", "nothing known", *themed_texts(8, seed=5)]
    (new := tmp_path / "new.txt").write_text("\n".join(texts))
    hpcml("lda", "infer", trained, new, "-o", tmp_path / "shares.csv", ranks=ranks)
    header, *rows = csv.reader(io.StringIO((tmp_path / "shares.csv").read_text()))
    model = package.load(trained)
    assert header == ["id", "topic_0", "topic_1", "topic_2", "topic_3"]
    assert [row[0] for row in rows] == [str(line) for line in range(1, 12)]
    np.testing.assert_array_equal(np.float32([row[1:] for row in rows]), model.transform(texts))
    figures = dict(
        map(str.split, hpcml("lda", "evaluate", trained, new, ranks=ranks).stdout.splitlines())
    )
    assert float(figures["perplexity"]) == pytest.approx(model.perplexity(texts), abs=0.05)
    assert float(figures["perplexity"]) == pytest.approx(7, abs=0.3)  # a theme has seven words
    assert float(figures["npmi"]) == pytest.approx(model.coherence(texts).mean(), abs=1e-4)


def test_the_run_cannot_be_overwritten_and_foreign_words_are_refused(trained, tmp_path):
    export = ["lda", "export", trained, "--format", "shares", "-o", trained / "hpcml-corpus.h5"]
    assert "would be overwritten" in hpcml(*export, status=2).stderr
    (new := tmp_path / "new.txt").write_text("nothing known")
    assert "knows none" in hpcml("lda", "infer", trained, new, status=2).stderr


def test_held_out_documents_keep_their_rows(trained):
    _, *rows = csv.reader(io.StringIO(hpcml("lda", "export", trained, "--format", "shares").stdout))
    best = np.float32([row[1:] for row in rows]).argmax(axis=1)
    assert len(best) == 211 and (best[4:] == best[:-4]).all() and len(set(best)) == 4


def test_info_gives_the_metrics(trained):
    assert "step 40, from 2 rank(s)" in hpcml("info", trained).stdout
    rows = list(csv.DictReader(io.StringIO(hpcml("info", trained, "--csv").stdout)))
    assert [row["step"] for row in rows if row["perplexity"]] == ["20", "40"]
    assert len(rows) == 41 and all(int(row["bytes_sent"]) > 0 for row in rows)


def test_a_built_corpus_says_what_was_dropped_and_can_be_trained_on(tmp_path):
    (text := tmp_path / "text.txt").write_text("The 3 cats\nand the dogs\n")
    note = hpcml("corpus", "build", text, "-o", tmp_path / "c.h5", ranks=3).stderr
    assert "2 documents, 2 tokens, 2 words. Tokens dropped: 3 stop words; 1 numbers." in note
    train = [
        "lda",
        "train",
        tmp_path / "c.h5",
        "-o",
        tmp_path / "run",
        "--topics",
        2,
        "--sweeps",
        3,
    ]
    assert "--min-count cannot apply" in hpcml(*train, "--min-count", 2, status=2).stderr
    result = hpcml(*train)
    assert (
        "sweep 3/3, 00:00 left" in result.stderr and "\r" not in result.stderr and not result.stdout
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lda", "train", "{text}", "-o", "{out}"], "Missing option '--topics'"),
        (["lda", "train", "{text}", "-o", "{out}", "--topics", "0"], "--topics must be"),
        (["lda", "train", "none.txt", "-o", "{out}", "--topics", "2"], "none.txt: No such file"),
        (
            ["lda", "train", "{text}", "-o", "{out}", "--topics", "2", "--min-count", "9999"],
            "no words",
        ),
        (
            ["lda", "train", "{text}", "-o", "{out}", "--topics", "2", "--init", "best"],
            "--init must be",
        ),
        (["lda", "topics", "{out}"], "is not a run"),
        (["corpus", "build", "{text}", "-o", "{text}"], "would be overwritten"),
    ],
)
def test_bad_input_gives_one_message_and_leaves_nothing(text_file, tmp_path, words, message):
    words = [word.format(text=text_file, out=tmp_path / "out") for word in words]
    errors = hpcml(*words, ranks=2, status=2).stderr
    assert errors.count("Error:") == errors.count(message) == 1 and "Traceback" not in errors
    assert not list(tmp_path.iterdir())


def test_the_message_is_not_lost_when_the_root_is_the_last_to_start():
    late = "import hpcml.cli as c, time; time.sleep(2 * (c.launch.launched()[0] == 0)); c.main()"
    assert "No such command" in python("-c", late, "train", ranks=2, status=2).stderr


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_launcher_that_does_not_match_is_refused(trained, variable):
    program = f"import os, hpcml.cli as c; c.launch.mpi(); os.environ['{variable}'] = '4'; c.main()"
    assert (
        "each sees only itself" in python("-c", program, "lda", "topics", trained, status=2).stderr
    )
    assert "apple" in hpcml("lda", "topics", trained, SLURM_NTASKS="4").stdout


def test_help_loads_nothing_heavy():
    imports = python("-X", "importtime", "-m", "hpcml", "lda", "train", "--help")
    assert "--topics" in imports.stdout
    assert not any(name in imports.stderr for name in ("numpy", "numba", "mpi4py", "h5py"))


def test_a_terminal_gets_a_bar_even_through_mpirun(text_file, tmp_path):
    reader, writer = pty.openpty()
    train = ["lda", "train", text_file, "-o", tmp_path / "run", "--topics", "2", "--sweeps", "3"]
    command = [MPIRUN, "-n", "2", sys.executable, "-m", "hpcml", *train]
    subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stderr=writer,
        env=os.environ | ENVIRONMENT,
        check=True,
        timeout=120,
    )
    assert "100%|" in os.read(reader, 10_000).decode() or sys.platform != "linux"


def test_the_doctor_lists_ranks_and_finds_crowded_cores():
    assert "No problem found" in hpcml("doctor").stdout
    core = min(os.sched_getaffinity(0))
    crowded = f"import os, hpcml.cli as c; os.sched_setaffinity(0, [{core}]); c.main()"
    report = python("-c", crowded, "doctor", ranks=2, status=1).stdout
    assert "2 on 1 host(s)" in report and "mpirun" in report and "2 ranks share 1 core(s)" in report


def test_the_demo_prints_readable_topics():
    topics = [
        set(line.split("\t")[2].split()) for line in hpcml("demo", ranks=2).stdout.splitlines()
    ]
    assert len(topics) == 30
    assert any(len(words & {"file", "path", "directory", "files"}) >= 3 for words in topics)
