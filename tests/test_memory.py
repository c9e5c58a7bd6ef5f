"""--memory: refusals that name a budget which works, and input that streams.

benchmarks/memory.py measures the peaks of all commands on large inputs.
"""

import gzip
import json
import re
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcml.cli import hpcml as command_line
from hpcml.data import batch, files
from hpcml.data.build import build_corpus
from hpcml.data.corpus import Corpus
from hpcml.data.distinct import DistinctCounter
from hpcml.data.inputs import find_input
from hpcml.data.settings import CorpusSettings
from hpcml.data.tabular.inputs import find_table
from hpcml.data.tabular.settings import ColumnSettings
from hpcml.data.tabular.survey import Survey
from hpcml.errors import InputError
from hpcml.parallel import resources
from hpcml.parallel.budget import Budget, need_for
from hpcml.parallel.world import World
from tests.helpers import contents, hpcml, python, read, themed_texts

MIB = 2**20
LINEAR, TREES = "linear train --loss logistic", "trees train --loss softmax --trees 1"


def run(command, memory=None):
    """In this process."""
    limit = ["--memory", f"{memory}M"] if memory else []
    assert not command_line.main([*command.split(), *limit], standalone_mode=False)


def least_named(command, memory=1):
    with pytest.raises(InputError, match="too little") as refusal:
        run(command, memory)
    return int(re.search(r"Give at least --memory (\d+)M", str(refusal.value))[1])


def allocated_peak(action):
    """In MiB, of Python's and numpy's allocations."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / MIB
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("memory"), np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(2003, 40)).round(2)).add_prefix("x")
    table = table.assign(label=np.arange(2003) % 7, site=random.choice(list("abcde"), 2003))
    table.to_csv(folder / "t.csv", index=False)
    table.drop(columns="site").to_parquet(folder / "t.parquet")
    rows = random.integers(1, 10**9, (2003, 20))
    lines = [" ".join(f"{index}:1" for index in sorted(row)) for row in rows]
    (folder / "t.libsvm").write_text("".join(f"{n % 2} {line}\n" for n, line in enumerate(lines)))
    (folder / "t.vw").write_text("".join(f"{n % 2} | {line}\n" for n, line in enumerate(lines)))
    (folder / "t.txt").write_text("\n".join(themed_texts(101)))
    (folder / "words.txt").write_text("\n".join(f"a{n} b{n} c{n}" for n in range(30_011)))
    (folder / "questions.txt").write_text("apple pear tiger zebra\n")
    (folder / "count.dat").write_text("1 0:6000000\n")
    return folder


@pytest.fixture
def here(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in inputs.iterdir():
        Path(path.name).symlink_to(path)


@pytest.mark.parametrize(
    "command",
    [
        f"{LINEAR} t.csv --steps 2",
        f"{LINEAR} t.csv --solver admm --steps 1 --l2 1,2 --validation t.csv",
        f"{LINEAR} t.libsvm --solver lbfgs --steps 21 --l2 1,2,3",
        f"{LINEAR} t.libsvm --steps 2 --l2 1,2,3",
        f"{LINEAR} t.vw --solver ftrl --validation t.vw",
        "linear train --loss squared t.parquet --solver exact",
        "pca train t.parquet --components 2",
        "pca train t.libsvm --components 2 --steps 1",
        f"{TREES} t.csv --validation t.csv --leaves 100",
        "lda train t.txt --topics 100000 --sweeps 1",
        "lda train words.txt --pretokenized --topics 100000 --sweeps 1",
        "word2vec train t.txt --epochs 1 --pairs histogram",
        "word2vec train words.txt --pretokenized --epochs 1 --dim 40",
        "corpus build words.txt --pretokenized",
        "corpus build count.dat",
    ],
)
def test_the_least_that_is_named_works_at_once_and_is_nearly_needed(here, command, monkeypatch):
    if "words.txt" in command:  # as if they were millions, which the build cannot hold
        monkeypatch.setattr("hpcml.data.build_memory._WORD_BYTES", 800)
    command += " -o out"
    least = least_named(command)
    assert not Path("out").exists()
    assert least_named(command, int(0.9 * least)) == pytest.approx(least, rel=0.03)
    run(command, least)


@pytest.mark.parametrize(
    ("training", "uses"),
    [
        (f"{LINEAR} t.csv --steps 2", ["predict run t.csv", "weights run"]),
        ("pca train t.csv --components 2", ["transform run t.csv"]),
        (f"{TREES} t.csv", ["predict run t.csv", "export run"]),
        (
            "lda train t.txt --topics 4 --sweeps 1",
            ["topics run", "infer run t.txt", "evaluate run t.txt", "report run"]
            + [f"export run --format {name}" for name in ("shares", "mallet-text")],
        ),
        (
            "word2vec train t.txt --epochs 1",
            ["similar run pear", "evaluate run questions.txt", "export run --format word2vec-text"],
        ),
    ],
    ids=["linear", "pca", "trees", "lda", "word2vec"],
)
def test_commands_that_use_a_model_give_the_same_in_their_least(here, training, uses, capfd):
    run(f"{training} -o run")
    for use in uses:
        command = f"{training.split()[0]} {use}"
        capfd.readouterr()
        run(command)
        usual = capfd.readouterr().out
        run(command, least_named(command))
        assert capfd.readouterr().out == usual != ""


def test_rows_that_do_not_fit_are_let_go_and_the_rest_counted(here):
    Path("long.csv").write_text("label,a,b,c\n" + "0,.1,.2,.3\n1,.3,.1,.2\n" * 500_000)
    least = []
    run(f"{TREES} t.csv -o warm")
    peak = allocated_peak(lambda: least.append(least_named(f"{TREES} long.csv -o run", 335)))
    assert least[0] > 330 + 46  # the rows take that much
    assert peak < 30


def test_a_huge_index_costs_no_memory(here):
    assert allocated_peak(lambda: run(f"{LINEAR} t.libsvm --steps 2 -o run")) < 100


def test_a_huge_count_is_refused_before_its_tokens_are_made(here):
    Path("huge.dat").write_text("1 0:1000000000\n")
    least = []
    assert allocated_peak(lambda: least.append(least_named("corpus build huge.dat -o c", 500))) < 50
    assert 4 * 10**9 < least[0] * MIB < 5 * 10**9


def test_categories_that_do_not_fit_are_counted(here, monkeypatch):
    monkeypatch.setattr("hpcml.runs.on_tables._AUTO_LEVELS", 100)
    Path("c.csv").write_text("label,c\n" + "".join(f"{n % 2},c{n}\n" for n in range(60_000)))
    command = f"{LINEAR} c.csv --solver gd --steps 1 --categories one-hot -o run"
    run(command, least_named(command, 331))
    assert (
        len(json.loads(Path("run/hpcml-run.json").read_text())["encoding"]["levels"][0]) == 60_000
    )


@pytest.mark.mpi
def test_all_ranks_name_the_need_of_the_neediest(world):
    budget = Budget(400 * MIB, world)
    budget.require(400 * MIB, "this")
    with pytest.raises(InputError, match="--memory 510M") as refusal:
        budget.require((500 if world.rank == world.size - 1 else 1) * MIB, "this")
    assert refusal.value.shared


@pytest.mark.parametrize("distinct", [0, 1009, 1_000_003])
def test_distinct_values_are_counted_to_within_the_margin(distinct):
    counter = DistinctCounter()
    for part in np.array_split(np.arange(2 * distinct) % (distinct or 1), 5):
        counter.add(part)
    assert counter.count() == pytest.approx(distinct, rel=0.01 * (distinct > 10**5))


def records_of(path, working):
    """Read with a working space of so many MiB."""
    world, table = World(), find_table([path], ColumnSettings(), World())
    pieces = table.own_pieces(Budget(need_for(7 * working * MIB), world), world, 1).pieces
    layout = table.sources[0].layout(ColumnSettings(), None)
    return table.read(pieces, layout, lambda records: records, world, 1)


def test_pieces_of_a_packed_file_are_cut_by_what_they_unpack_to(tmp_path):
    random = np.random.default_rng(0)
    rows = (f"{random.integers(10**6)}{',0' * 99}\n" for _ in range(100_000))
    header = ",".join(f"x{n}" for n in range(100))
    (path := tmp_path / "t.csv.gz").write_bytes(
        gzip.compress(f"{header}\n{''.join(rows)}".encode())
    )
    sizes = [records.numbers.rows for records in records_of(path, 16)]
    assert sum(sizes) == 100_000
    assert max(sizes) < 20_000


def test_parquet_does_not_keep_what_it_has_read(tmp_path):
    values = np.random.default_rng(0).normal(size=(500_000, 8))
    pd.DataFrame(values).add_prefix("x").to_parquet(tmp_path / "t.parquet", use_dictionary=False)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in records_of(tmp_path / "t.parquet", 16)]
    assert max(held) < values.nbytes / 2


def test_a_long_text_that_recurs_in_parquet_is_read_a_few_rows_at_a_time(here):
    pd.DataFrame({"text": ["lengthy" * 10_000] * 1000}).to_parquet("texts.parquet")
    assert allocated_peak(lambda: run("corpus build texts.parquet -o c.h5")) < 50  # of 67


@pytest.mark.parametrize("learner", [f"{LINEAR} --solver ftrl", TREES, "pca train --components 2"])
def test_parquet_whose_pages_do_not_fit_is_measured_by_one_column(here, learner, monkeypatch):
    command = f"{learner} t.parquet -o run"
    exact = least_named(command)
    monkeypatch.setattr("hpcml.runs.on_tables._USUAL_BUFFERS", 0)
    widths, survey_of = set(), Survey.of
    monkeypatch.setattr(
        Survey, "of", lambda rows, *rest: widths.add(rows.numbers.width) or survey_of(rows, *rest)
    )
    assert least_named(command) == pytest.approx(exact, abs=1)
    assert widths == {1}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_pages_of_a_mapped_file_do_not_pile_up(tmp_path):
    def mapped():
        return int(re.search(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    np.save(tmp_path / "x.npy", np.ones((2**20, 16), np.float32))
    parts = records_of(tmp_path / "x.npy", 16)
    sizes = [(records.numbers.values.sum(), mapped())[1] for records in parts]
    assert len(sizes) > 10
    assert max(sizes) - sizes[0] < 16  # of 64


PIECES = [
    "a",
    "Bc",
    "\u03a3",
    "\u03b1",
    "e",
    "\u0301",
    "\u4e2d",
    "\u3002",
    "\U0001f600",
    "\xad",
    "7",
]
PIECES += [" ", " ", "\t", "\xa0", ",", ".", "'", "|", " | ", "\n", "\r", "\r\n"]


@given(
    text=st.lists(st.sampled_from(PIECES), min_size=30, max_size=150).map("".join),
    size=st.integers(4, 12),
    name=st.sampled_from(["t.txt", "t.txt.gz", "folder/t.txt", "t.jsonl", "mallet"]),
    splitting=st.sampled_from(
        [
            {},
            {"pretokenized": True},
            {"separator": "tab"},
            {"separator": " | "},
            {"separator": "||"},
        ]
    ),
)
def test_text_read_in_parts_gives_the_same_corpus(tmp_path_factory, text, size, name, splitting):
    folder = tmp_path_factory.mktemp("parts")
    (folder / name).parent.mkdir(exist_ok=True)
    text = "name label a " + text
    data = (json.dumps({"text": text}) if name == "t.jsonl" else text).encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    options = {"min_length": 1, "stopwords": "none", "format": name if name == "mallet" else "auto"}

    def built(path):
        found = find_input(
            folder / Path(name).parts[0], CorpusSettings(**options | splitting), World()
        )
        build_corpus(found, path, World(), allow_empty=True)
        with closing(Corpus(path)) as corpus:
            return contents(corpus), corpus.fingerprint

    whole = built(folder / "whole.h5")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK", size)
        patch.setattr(batch, "BATCH_SIZE", size)
        assert built(folder / "parts.h5") == whole


def test_a_document_in_parts_counts_once_towards_a_words_share(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 8)
    monkeypatch.setattr(batch, "BATCH_SIZE", 8)
    (path := tmp_path / "t.txt").write_text("rare " * 50 + "all\nall\nall\n")
    assert read(path, pretokenized=True, max_share=0.5) == [
        ("1", ["rare"] * 50),
        ("2", []),
        ("3", []),
    ]


@pytest.mark.parametrize("name", ["line.txt", "line.txt.gz", "folder/book.txt"])
def test_one_long_line_is_never_held(here, name):
    Path(name).parent.mkdir(exist_ok=True)
    data = b"several longish tokens repeatedly " * 1_000_000
    Path(name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)
    assert allocated_peak(lambda: run(f"corpus build {Path(name).parts[0]} -o c.h5")) < 64
    with closing(Corpus(Path("c.h5"))) as corpus:
        assert corpus.n_documents == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.jsonl", json.dumps({"text": "one more word " * 500_000})), ("u.txt", "a" * 7_000_000)],
    ids=["record", "token"],
)
def test_what_must_be_held_whole_is_refused_if_it_cannot_be(here, name, text):
    Path(name).write_text(text)
    least = least_named(f"corpus build {name} -o c.h5", 280)
    assert least > 270 + 4 * 7  # the fixed part, and several copies of the text
    run(f"corpus build {name} -o c.h5", least)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}),
        (
            "4:cpu,cpuacct:/job\n3:cpuset:/other",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_threads_follow_a_cgroups_cpu_quota(tmp_path, monkeypatch, membership, limits):
    for name, text in (limits | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    quotas = list(resources._cgroup_cpu_quotas(tmp_path / "membership", tmp_path))
    assert quotas == [1.5]
    monkeypatch.setattr(resources, "_cgroup_cpu_quotas", lambda: quotas)
    monkeypatch.setattr(resources, "cores", lambda: frozenset(range(64)))
    assert resources.usable_threads(None, World()) == 2


PEAK = """
import resource, subprocess, sys
status = subprocess.run([sys.executable, "-m", "hpcml", *sys.argv[1:]]).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="others count the peak in bytes")
@pytest.mark.parametrize(
    "learner", [f"{LINEAR} --solver lbfgs --steps 2", TREES, "pca train --components 2"]
)
def test_the_resident_peak_keeps_to_the_budget(here, learner):
    rows = f"0{',0.1' * 10}\n1{',0.3' * 10}\n" * 2_000_000
    Path("x.csv").write_text("label," + ",".join("abcdefghij") + "\n" + rows)
    words = [*learner.split(), "x.csv", "-o", "run", "--memory"]
    refused = python("-c", PEAK, *words, "400M")
    status, peak = map(int, refused.stdout.split())
    assert (status, peak <= 440) == (2, True)
    least = int(re.search(r"--memory (\d+)M", refused.stderr)[1])
    status, peak = map(int, python("-c", PEAK, *words, f"{least}M").stdout.split())
    assert status == 0
    assert 0.6 * least < peak <= 1.1 * least


@pytest.mark.long
def test_the_least_named_on_several_ranks_works_there(here):
    words = [*f"{LINEAR} t.libsvm --solver lbfgs --steps 2 -o run --memory".split()]
    refusal = hpcml(*words, "331M", ranks=3, status=2).stderr
    [least] = re.findall(r"Give at least --memory (\d+M)", refusal)
    hpcml(*words, least, ranks=3)
