"""Test data, and running hpcml as a user would."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from hpcml.data.build import as_corpus
from hpcml.data.inputs import find_input
from hpcml.data.settings import CorpusSettings
from hpcml.lda.saved import SavedTopics
from hpcml.lda.settings import LdaSettings
from hpcml.lda.train import train
from hpcml.parallel.launch import CROWDED
from hpcml.parallel.world import World
from hpcml.runs.own_corpus import corpus_of

THEMES = [
    ["apple", "pear", "plum", "cherry", "mango", "lemon", "melon"],
    ["violin", "cello", "flute", "oboe", "piano", "harp", "tuba"],
    ["tiger", "zebra", "otter", "moose", "llama", "bison", "hyena"],
    ["granite", "basalt", "marble", "slate", "quartz", "flint", "chalk"],
]

ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    # Tests start more ranks than there are cores, and may run as root.
    **CROWDED,
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
MPIRUN = shutil.which("mpirun", path=ENVIRONMENT["PATH"])


def themed_texts(documents, seed=0):
    """Document d is about theme d % 4."""
    random = np.random.default_rng(seed)
    return [
        " ".join(random.choice(THEMES[d % 4], random.integers(5, 40))) for d in range(documents)
    ]


def zipf_documents(documents, words=300, length=40, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 2 * length, documents)
    return [[f"w{word % words}" for word in random.zipf(1.2, n)] for n in lengths]


def write_documents(path, documents):
    path.write_text("".join(" ".join(document) + "\n" for document in documents))
    return path


def python(*words, ranks=1, status=0, timeout=300, **environment):
    with started(*words, ranks=ranks, **environment) as process:
        output, errors = process.communicate(timeout=timeout)
    assert status is None or process.returncode == status, output + errors
    return subprocess.CompletedProcess(words, process.returncode, output, errors)


def hpcml(*words, **how):
    return python("-m", "hpcml", *words, **how)


@contextmanager
def started(*words, ranks=1, **environment):
    """Python with these arguments. Nothing of it outlives the block."""
    command = [*([MPIRUN, "-n", ranks] if ranks > 1 else []), sys.executable, *words]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | ENVIRONMENT | environment
    with subprocess.Popen(list(map(str, command)), env=env, text=True, **streams) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    each.kill()


def rank_processes(process):
    """By rank."""
    children = psutil.Process(process.pid).children(recursive=True)
    ranks = [child for child in children if child.cmdline()[:1] == [sys.executable]]

    def rank_of(child):
        return int(child.environ().get("PMI_RANK") or child.environ()["OMPI_COMM_WORLD_RANK"])

    return sorted(ranks, key=rank_of) or [psutil.Process(process.pid)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def rows_of(starts, items):
    return [list(items[start:end]) for start, end in pairwise(starts)]


def contents(corpus):
    """Each document's id and words."""
    words, everything = np.array(corpus.vocabulary().tolist(), object), range(corpus.n_documents)
    documents = [
        row
        for chunk in corpus.chunks(everything)
        for row in rows_of(chunk.starts, words[chunk.words])
    ]
    return list(zip(corpus.ids(everything).tolist(), documents, strict=True))


def read(data, world=None, **settings):
    world = world or World()
    with as_corpus(find_input(data, CorpusSettings.of(settings), world), world) as corpus:
        return contents(corpus)


def fit(data, run, world=None, pretokenized=True, **settings):
    world = world or World()
    given = find_input(data, CorpusSettings(pretokenized=pretokenized), world)
    train(given, run, LdaSettings.of(settings), world)
    return SavedTopics(run, world, whole=True)


def dense(rows, width):
    matrix = np.zeros((len(rows.starts) - 1, width), np.int32)
    rows.add_to(matrix, np.arange(len(matrix)))
    return matrix


def word_topic_counts(model):
    return dense(model.rows(np.arange(len(model.word_counts))), model.n_topics)


def assert_counts_match_topics(model):
    recount = np.zeros((len(model.word_counts), model.n_topics), np.int32)
    with closing(corpus_of(model.run)) as corpus:
        for chunk, topics in model.trained(corpus, range(corpus.n_documents)):
            np.add.at(recount, (chunk.words, topics), 1)
    assert recount.any()
    np.testing.assert_array_equal(word_topic_counts(model), recount)
    np.testing.assert_array_equal(model.totals, recount.sum(axis=0))


def own_rows(rows, world):
    """Unequal runs of rows. Of three ranks or more, the second has none."""
    shares = np.array(
        [0 if rank == 1 and world.size > 2 else rank + 2 for rank in range(world.size)]
    )
    ends = np.cumsum([0, *shares]) * rows // shares.sum()
    return slice(ends[world.rank], ends[world.rank + 1])


def awkward_table(rows=1009, seed=0):
    """float32 features on unlike scales, with a constant and two far from zero; sorted labels."""
    random = np.random.default_rng(seed)
    standard = random.normal(size=(rows, 7))
    standard[:, 1] += standard[:, 0]
    quantities = standard @ [1, -2, 0.5, 0, 1, -1, 0.2] + 2 * random.normal(size=rows)
    features = standard * [1, 1, 100, 0, 1, 0.01, 3] + [0, 0, 0, 0.1, 1e4, 100, 0]
    order = np.argsort(quantities)
    return features[order].astype(np.float32), quantities[order]


def conformity(estimator):
    """The names of scikit-learn's checks that fail, with why."""
    from sklearn.utils.estimator_checks import check_estimator

    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    return {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
