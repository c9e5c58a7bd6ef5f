"""When MPI is started, and with what."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hpcml.locks import try_lock
from hpcml.parallel.diagnosis import plugins_to_try
from tests.helpers import python

ALONE = """
import sys, numpy, hpcml
from tests.test_every_learner import LEARNERS
for learner in LEARNERS.values():
    learner.made().fit(*learner.data())
with hpcml.Table(3) as table:
    table.save(sys.argv[1])
list(hpcml.Distributed([numpy.zeros(1)], mode="ssp").epochs(1))
assert hpcml.map_reduce(["a"], lambda key: [(key, 1)]) == {"a": 1}
hpcml.cli.hpcml.main(["lda", "topics", sys.argv[2]], standalone_mode=False)
assert "mpi4py.MPI" not in sys.modules
"""


def test_a_single_process_starts_no_mpi_even_under_srun_pty(trained, tmp_path):
    shell = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}
    program = "import hpcml.cli" + ALONE
    assert "apple" in python("-c", program, tmp_path, trained, **shell).stdout


CHILDREN = """
import subprocess, sys, joblib, hpcml
def ranks():
    with hpcml.Table(1) as table:
        return table.ranks
assert ranks() == 2
assert joblib.Parallel(2)([joblib.delayed(ranks)()]) == [1]
subprocess.run([sys.executable, "-m", "hpcml", "lda", "topics", sys.argv[1]], check=True)
"""


def test_a_ranks_children_are_jobs_of_their_own(trained):
    assert python("-c", CHILDREN, trained, ranks=2).stdout.count("apple") == 2


FEW_THREADS = """
import threading, mpi4py, numpy, hpcml, pytest
mpi4py.rc.thread_level = "funneled"
job = hpcml.Distributed([numpy.zeros(1)])
for _ in job.epochs(1):
    unrelated = threading.Thread(target=lambda: 1 / 0)
    unrelated.start(), unrelated.join()
with pytest.raises(hpcml.InputError, match="MPI_THREAD_MULTIPLE"):
    hpcml.Table(1)
"""


def test_only_a_table_needs_all_thread_support_and_other_threads_may_fail():
    assert "ZeroDivisionError" in python("-c", FEW_THREADS, ranks=2).stderr


def test_commands_ask_for_no_more_thread_support_than_they_need(trained):
    check = "print('multiple', c.launch.allows_threads('MULTIPLE'))"
    program = f"import hpcml.cli as c\ntry: c.main()\nfinally: {check}"
    assert "multiple False" in python("-c", program, "lda", "topics", trained, ranks=2).stdout


@pytest.mark.parametrize(
    ("vendor", "default", "listing", "expected"),
    [
        ("MPICH", "none", "pmix none pmi2", ["pmi2", "pmix"]),
        ("MPICH", "cray_shasta", "cray_shasta none pmi2", ["cray_shasta", "pmi2"]),
        ("Open MPI", "none", "none pmi2", ["pmi2"]),
        ("Open MPI", "pmix_v4", "pmix pmi2", ["pmix_v4", "pmix", "pmi2"]),
        ("Open MPI", "none", "", ["pmix"]),
    ],
)
def test_sruns_plugins_are_tried_from_the_sites_default_on(vendor, default, listing, expected):
    assert plugins_to_try(vendor, default, listing) == expected


def test_a_lock_is_of_the_kind_that_holds_across_hosts(tmp_path, monkeypatch):
    other = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with open(path := tmp_path / "lock", "a") as first:
        assert try_lock(first)
        with open(path, "a") as second:
            assert try_lock(second) is False
        assert "BlockingIOError" in python("-c", other, path, status=1).stderr

        def refuse(*_):
            raise OSError(number, "no locks here")

        monkeypatch.setattr(fcntl, "fcntl", refuse)
        for number in (errno.ENOLCK, 524):  # noqa: B007
            assert try_lock(first) is None


def test_the_package_is_found_from_beside_a_clone_of_its_name(tmp_path):
    (tmp_path / "hpcml").symlink_to(Path(__file__).parents[2])
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-c", "import hpcml; hpcml.InputError"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
