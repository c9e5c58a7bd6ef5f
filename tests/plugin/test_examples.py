import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest

from hpcml import LDA, InputError, load
from tests.helpers import THEMES, hpcml, python, themed_texts

EXAMPLES = Path(__file__).parents[2] / "examples"


def figures(*words, ranks=1):
    found = re.findall(r"\d\.\d{3,4}", python(*words, ranks=ranks, OMP_NUM_THREADS="1").stdout)
    assert len(found) == ranks
    return list(map(float, found))


def test_factorisation_comes_near_the_noise():
    assert max(figures(EXAMPLES / "factorise.py", ranks=3)) < 0.12


def test_an_own_sampler_passes_the_check_and_trains(text_file, tmp_path):
    assert figures(EXAMPLES / "own_sampler.py")[0] < 0.025
    own = [
        "--sampler",
        f"{EXAMPLES}/own_sampler.py:PlainGibbs",
        "--schedule",
        f"{EXAMPLES}/own_sampler.py:Ring",
    ]
    hpcml(
        "lda",
        "train",
        text_file,
        "-o",
        tmp_path,
        "--topics",
        4,
        "--sweeps",
        30,
        *own,
        "--slow-rank",
        2,
        ranks=2,
    )
    model = load(tmp_path)
    assert sorted(map(sorted, model.top_words(7))) == sorted(map(sorted, THEMES))
    assert (model.sampler, model.schedule) == ("auto", "random")


def test_a_run_cannot_make_hpcml_import_anything(text_file, tmp_path, monkeypatch):
    import hpcml as package
    from hpcml.runs.manifest import write_manifest

    (tmp_path / "planted.py").write_text("raise RuntimeError('imported')")
    package.LDA(topics=2, sweeps=1, run=tmp_path / "run").fit(text_file)
    manifest = json.loads((path := tmp_path / "run/hpcml-run.json").read_text())
    del manifest["crc32"]
    for part in ("settings", "chosen"):
        manifest[part] |= dict.fromkeys(["sampler", "schedule"], f"{tmp_path}/planted.py:Class")
    write_manifest(path, manifest)
    assert load(tmp_path / "run").set_params(sweeps=1).fit(text_file).n_iter_ == 1
    assert package.LDA(topics=2, sweeps=2, run=tmp_path / "run").fit(text_file).n_iter_ == 2
    with pytest.raises(package.InputError, match="no Sampler: it lacks documents, sample"):
        package.LDA(sampler="json:JSONEncoder").fit(text_file)


LEAVER = """
import sys, numpy, hpcml
job = hpcml.Distributed([numpy.zeros(3)], mode="ssp", stall_seconds=1)
for epoch in job.epochs(3):
    if job.rank in {ranks}:
        sys.exit()
"""


def test_a_rank_that_leaves_alone_ends_the_job():
    python("-c", LEAVER.format(ranks=[0, 1]), ranks=2)
    left = python("-c", LEAVER.format(ranks=[1]), ranks=2, status=None)
    assert left.returncode != 0 and "Rank 1 has left early" in left.stderr


def test_a_slow_rank_holds_the_others_up(text_file, tmp_path):
    options = ["--topics", 4, "--sweeps", 9, "--sync", "bsp", "--slow-rank", 50, "--eval-every", 0]
    hpcml("lda", "train", text_file, "-o", tmp_path, *options, ranks=2)
    fast, slow = load(tmp_path)._model.snapshot.manifest["metrics"]["ranks"]
    assert slow["compute"] > fast["compute"] and fast["wait"] > slow["wait"]


@pytest.mark.torch
@pytest.mark.parametrize("mode", ["allreduce", "asp"])
def test_the_cnn_learns_and_resumes_on_other_ranks(tmp_path, mode):
    random = np.random.default_rng(0)
    shapes = random.integers(200, size=(10, 784))
    for part, rows in (("train", 3001), ("t10k", 200)):
        labels = random.integers(10, size=rows).astype(np.uint8)
        images = (shapes[labels] + random.integers(50, size=(rows, 784))).astype(np.uint8)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(bytes(16) + images.tobytes())
        )
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(bytes(8) + labels.tobytes())
        )
    words = [EXAMPLES / "cnn.py", "--data", tmp_path, "--mode", mode, "--run", tmp_path / "run"]
    figures(*words, "--epochs", 1, ranks=3)
    assert min(figures(*words, "--epochs", 3, ranks=2)) > 0.95
    assert "step 3, from 2 rank(s)" in hpcml("info", tmp_path / "run").stdout


@pytest.mark.torch
def test_the_lstm_learns(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(themed_texts(700)))
    assert max(figures(EXAMPLES / "lstm.py", tmp_path / "text.txt", "--mode", "ssp", ranks=2)) < 1.5


@pytest.mark.torch
def test_torch_loops_on_three_ranks():
    path = Path(__file__).with_name("torch_loops.py")
    output = python(
        "-m",
        "mpi4py",
        "-m",
        "pytest",
        "-x",
        "-q",
        "--with-mpi",
        "-p",
        "no:cacheprovider",
        path,
        ranks=3,
    ).stdout
    assert re.findall(r"(\d+) passed", output) == ["12"] * 3


LOADER = """
import os, signal, sys, torch, hpcml
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
job = hpcml.Distributed(model, optimizer, run=sys.argv[1])
loader = torch.utils.data.DataLoader(torch.ones(200, 2), num_workers=2, persistent_workers=True)
for epoch in job.epochs(3):
    for step, x in enumerate(job.batches(loader)):
        if step == 9:
            os.system(f"kill -TERM -{os.getpgid(0)} & wait")  # all its processes, as Slurm does
        model(x).sum().backward()
        optimizer.step()
"""


@pytest.mark.torch
def test_term_to_a_loaders_workers_still_ends_in_a_snapshot(tmp_path):
    python("-c", "import os; os.setsid()" + LOADER, tmp_path, status=75, timeout=60)
    assert "step 1," in hpcml("info", tmp_path).stdout


WRONG_SAMPLER = """
import numba
from hpcml.sampling import *
@numba.njit
def sweep(task, documents, counts, fault):
    for word in range(len(task.row_of)):
        add_row(task, word, 1, counts.sums)
        for token in slots_of(task, word):
            move_token(task, documents, counts, token, 10**9 if fault == 0 else 1)
            if fault == 1:
                task.tokens.topics[token] = 0
        if fault != 2:
            emit_deltas(task, word, counts)
class Mine:
    documents = DocumentHashes
    def sample(self, task, documents, mh_steps):
        sweep(task, documents, Tally.zeros(len(task.totals)), mh_steps - 1)
"""


@pytest.mark.parametrize(("fault", "cause"), [*enumerate(["outside 0 to 3", "totals", "deltas"])])
def test_impossible_counts_name_the_sampler(text_file, fault, cause):
    (file := text_file.with_name("wrong.py")).write_text(WRONG_SAMPLER)
    with pytest.raises(InputError, match=f"wrong.py:Mine has made impossible counts.*{cause}"):
        LDA(topics=4, sweeps=1, sampler=f"{file}:Mine", mh_steps=1 + fault).fit(text_file)


def test_two_samplers_in_files_of_one_name_stay_apart(text_file, tmp_path, monkeypatch, capsys):
    for name in ("first", "second"):
        (folder := tmp_path / name).mkdir()
        (folder / "mine.py").write_text(
            "from hpcml.lda.samplers import SAMPLERS\nclass Mine:\n"
            "    documents = SAMPLERS['gibbs'].documents\n"
            f"    def sample(self, *task): print('{name}'); SAMPLERS['gibbs'].sample(*task)\n"
        )
        monkeypatch.chdir(folder)
        for sampler in ("mine.py:Mine", "mine:Mine"):
            LDA(topics=2, sweeps=1, sampler=sampler).fit(text_file)
            assert set(capsys.readouterr().out.split()) == {name}
    model = LDA(topics=2, sweeps=1, sampler="mine:Mine", run=tmp_path / "run").fit(text_file)
    monkeypatch.chdir(tmp_path / "first")
    with pytest.raises(InputError, match="other code for --sampler"):
        model.set_params(sweeps=2).fit(text_file)
