"""What every learner must stand: odd shares of the data, a kill, and bad input."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

import hpcml
from hpcml.settings import flag
from tests.helpers import THEMES, own_rows, python, themed_texts
from tests.helpers import hpcml as command

STORED = Path(__file__).with_name("stored")
TEXTS = themed_texts(211)
# The stored runs need these very bits, and numpy's powers depend on the CPU.
ROWS = np.random.default_rng(0).normal(size=(503, 200)) * [0.97**power for power in range(200)]
LABELS = (ROWS[:, 0] > 0).astype(int)


class Learner(NamedTuple):
    command: str
    estimator: str
    settings: dict[str, Any]

    @property
    def reads_text(self):
        return self.command in ("lda", "word2vec")

    def made(self, **more):
        return getattr(hpcml, self.estimator)(**self.settings | more)

    def data(self, rows=slice(None)):
        return (TEXTS[rows],) if self.reads_text else (ROWS[rows], LABELS[rows])

    def words(self, folder):
        """Of its command, with its data in a file."""
        if self.reads_text:
            (path := folder / "texts.txt").write_text("\n".join(TEXTS))
        else:
            columns = np.column_stack([ROWS, LABELS][: 1 if self.command == "pca" else 2])
            names = [*(f"x{i}" for i in range(ROWS.shape[1])), "label"][: columns.shape[1]]
            np.savetxt(
                path := folder / "rows.csv",
                columns,
                delimiter=",",
                header=",".join(names),
                comments="",
            )
        options = (word for name, value in self.settings.items() for word in (flag(name), value))
        return [self.command, "train", path, "-o", folder / "run", *options]

    def assert_learned(self, model):
        if self.command == "lda":
            assert sorted(map(sorted, model.top_words(7))) == sorted(map(sorted, THEMES))
        elif self.command == "word2vec":
            for first, *others in THEMES:
                assert {word for word, _ in model.similar(first, top=6)} == set(others)
        elif self.command == "pca":
            variances = np.linalg.eigvalsh(np.cov(ROWS.T))[:-4:-1]
            np.testing.assert_allclose(model.explained_variance_, variances, rtol=1e-6)
        else:
            assert np.mean(model.predict(ROWS) == LABELS) > 0.85


_VECTORS = {"dim": 16, "subsample": 0, "epochs": 8, "threads": 1}
_LINEAR, _TREES = {"loss": "logistic", "l2": 5}, {"loss": "logistic", "trees": 8, "leaves": 4}
LEARNERS = {
    "lda": Learner("lda", "LDA", {"topics": 4, "sweeps": 40}),
    "word2vec": Learner("word2vec", "Word2Vec", _VECTORS),
    "lbfgs": Learner("linear", "LogisticRegression", _LINEAR),
    "ftrl": Learner("linear", "LogisticRegression", _LINEAR | {"solver": "ftrl", "passes": 3}),
    "pca": Learner("pca", "PCA", {"components": 3, "method": "krylov"}),
    "trees": Learner("trees", "GradientBoostingClassifier", _TREES),
}
every_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)


@pytest.mark.mpi
@every_learner
def test_unequal_shares_and_an_empty_rank(world, learner):
    own = own_rows(len(learner.data()[0]), world)
    learner.assert_learned(learner.made(comm=world.comm).fit(*learner.data(own)))


@pytest.mark.mpi
@every_learner
def test_more_ranks_than_rows(world, learner):
    """The last two ranks have a row each. Ranks that make no random choices match one rank."""
    first = int(np.flatnonzero(np.diff(LABELS))[0])
    begin, end = (first + max(rank + 2 - world.size, 0) for rank in (world.rank, world.rank + 1))
    own = slice(begin if world.rank else first, end)
    shorter = {"pca": {"components": 1}, "lda": {"sweeps": 2}, "word2vec": {"epochs": 1}}
    settings = shorter.get(learner.command, {})
    model = learner.made(comm=world.comm, **settings).fit(*learner.data(own))
    alone = learner.made(**settings).fit(*learner.data(slice(first, first + 2)))
    if learner.reads_text:
        assert model.vocabulary_ == alone.vocabulary_
        assert np.isfinite(model.transform(TEXTS[:3])).all()
    elif learner.command == "pca":
        np.testing.assert_allclose(model.components_, alone.components_, atol=1e-6)
    else:
        rows = ROWS[first : first + 2]
        np.testing.assert_array_equal(model.predict(rows), alone.predict(rows))


@pytest.mark.mpi
@every_learner
def test_bad_input_is_refused_on_all_ranks_and_leaves_nothing(world, folder, learner):
    def write():
        (folder / "empty.csv").touch()
        (folder / "picture.csv").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))

    world.on_root(write)
    model = learner.made(comm=world.comm, run=folder / "run")
    for name in ("missing.csv", "empty.csv", "picture.csv"):
        with pytest.raises(hpcml.InputError, match=f"{name}|no words|no rows"):
            model.fit(folder / name)
    with pytest.raises(hpcml.InputError, match=r"no words|no rows|0 sample"):
        model.fit(*learner.data(slice(0)))
    with pytest.raises(hpcml.InputError, match="--seed must be"):
        model.set_params(seed=-1 if world.rank == world.size - 1 else 0).fit(*learner.data())
    world.barrier()
    assert not (folder / "run").exists()


KILLED_IN_ITS_SECOND_SNAPSHOT = """
import os, signal
from hpcml import cli
from hpcml.runs import training
write, calls = training.write_rank_file, []
def write_and_die(*arguments):
    calls.append(write(*arguments))
    if len(calls) == 2 and cli.launch.launched()[0] == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return calls[-1]
training.write_rank_file = write_and_die
cli.main()
"""


@every_learner
def test_a_killed_run_goes_on_with_other_ranks(tmp_path, learner):
    words = learner.words(tmp_path)
    killed = python(
        "-c", KILLED_IN_ITS_SECOND_SNAPSHOT, *words, "--snapshot-every", 0, ranks=2, status=None
    )
    assert killed.returncode and len(list((tmp_path / "run").glob("snapshot-*"))) == 1
    assert "Going on" in command(*words, ranks=3).stderr
    learner.assert_learned(hpcml.load(tmp_path / "run"))


@pytest.mark.parametrize(
    "run", sorted(STORED.glob("*/*")), ids=lambda run: "/".join(run.parts[-2:])
)
def test_a_run_of_every_format_version_opens_and_resumes(run, tmp_path, notes):
    """Each was trained on the data above, on two ranks. They are never made again."""
    copy = shutil.copytree(run, tmp_path / "run")
    if run.name == "table":
        return assert_the_stored_table_resumes(copy)
    learner, stored = LEARNERS[run.name], hpcml.load(run)
    learner.assert_learned(stored)
    longer = {"lda": {"sweeps": 42}, "trees": {"trees": 10}, "ftrl": {"passes": 17}}.get(
        run.name, {}
    )
    resumed = learner.made(run=copy, **longer).fit(learner.words(tmp_path)[2])
    assert ("Going on" if longer else "nothing to do") in notes.text
    assert (resumed.n_iter_ > stored.n_iter_) == bool(longer)
    learner.assert_learned(hpcml.load(copy))


def assert_the_stored_table_resumes(folder):
    with hpcml.Table(5, 2) as table:
        for saves in range(3):
            assert table.restore(folder) and table.clocks == 1
            assert table.get([0, 3]).tolist() == [[2 + saves, 4], [0, 0]]
            table.add([0], [[1, 0]])
            table.save(folder)
    assert len(list(folder.glob("snapshot-*"))) == 2
