"""Real jobs that are signalled, killed, paused and starved of disk."""

import os
import random
import signal
import time

import pytest

from hpcml.lda.saved import SavedTopics
from hpcml.parallel.world import World
from hpcml.runs.snapshots import snapshot_folders
from tests.helpers import (
    assert_counts_match_topics,
    hpcml,
    python,
    rank_processes,
    started,
    wait_until,
    write_documents,
    zipf_documents,
)

KILLS = int(os.environ.get("HPCML_TEST_KILLS", 5))


class Job:
    def __init__(self, folder, documents=401):
        self.run = folder / "run"
        text = write_documents(folder / "text.txt", zipf_documents(documents))
        self.words = [
            "lda",
            "train",
            text,
            "--pretokenized",
            "-o",
            self.run,
            "--topics",
            9,
            "--sweeps",
            10**6,
        ]

    def start(self, *options, ranks):
        return started("-m", "hpcml", *self.words, *options, ranks=ranks)

    def step(self):
        return next((int(path.name[9:]) for path in snapshot_folders(self.run)), 0)

    def await_snapshot(self, process):
        before = self.step()
        wait_until(lambda: self.step() > before or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()

    def check(self):
        assert_counts_match_topics(SavedTopics(self.run, World(), whole=True))


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize(
    ("name", "sync"), [("SIGINT", "ssp"), ("SIGTERM", "asp"), ("SIGUSR1", "bsp")]
)
def test_a_signal_to_one_rank_stops_the_job_at_a_snapshot(job, name, sync):
    with job.start("--sync", sync, ranks=3) as process:
        assert any(line.startswith("sweep 1/") for line in process.stderr)
        rank_processes(process)[2].send_signal(signal.Signals[name])
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 75 and f"Stopped by {name} at step {job.step()}." in errors
    job.check()


def test_the_launcher_passes_usr1_on(job):
    with job.start(ranks=2) as process:
        assert any(line.startswith("sweep 1/") for line in process.stderr)
        process.send_signal(signal.SIGUSR1)
        assert process.wait(60) == 75
    job.check()


def test_max_seconds_stops_at_a_snapshot(job):
    hpcml(*job.words, "--max-seconds", 0.3, ranks=2, status=75)
    job.check()


def test_every_restart_works_after_a_kill(tmp_path):
    """A snapshot follows every sweep, so that many kills fall inside one."""
    job, chance = Job(tmp_path, documents=20_011), random.Random(0)
    one_thread = ["--threads", 1]  # the least budget for more would hold a rank's share of two
    refusal = hpcml(*job.words, *one_thread, "--memory", "300M", status=2).stderr
    least = refusal.split("--memory ")[1].split(",")[0]
    through_disk = 0
    for kill in range(KILLS):
        tight = [*one_thread, "--memory", least] if kill % 3 == 1 else []
        options = ["--snapshot-every", 0, "--sync", chance.choice(["ssp", "asp", "bsp"]), *tight]
        with job.start(*options, ranks=1 + kill % 4) as process:
            if kill % 5 == 4:
                time.sleep(0.5)  # still starting
            else:
                job.await_snapshot(process)
            time.sleep(chance.uniform(0, 0.3))
            reached = job.step()
            chance.choice(rank_processes(process)).kill()
            errors = process.communicate(timeout=60)[1]
        assert process.returncode != 0 and job.step() >= reached and "Going back" not in errors
        through_disk += "blocks of documents under" in errors
        job.check()
    assert through_disk >= max(KILLS // 10, 1)


ON_A_SLOW_LINK = """
import time
from hpcml.cli import main
from hpcml.parallel import transport, world

def slowly(*arguments, encoded=transport._encoded):
    time.sleep(0.02)
    return encoded(*arguments)

transport._encoded, transport._QUICK_BYTES = slowly, 0
world.World.hosts.func = lambda self: [f"host{rank}" for rank in range(self.size)]
main()
"""


def test_copies_that_lag_lose_no_count_across_a_kill(job):
    options = ["--snapshot-every", 0, "--eval-every", 3]
    for victim, ranks in enumerate((3, 2)):
        with started("-c", ON_A_SLOW_LINK, *job.words, *options, ranks=ranks) as process:
            for _ in range(6):
                job.await_snapshot(process)
            rank_processes(process)[victim].kill()
            process.communicate(timeout=60)
        job.check()
    steps = SavedTopics(job.run, World()).snapshot.manifest["metrics"]["steps"]
    assert any(step.get("extra_passes") for step in steps)


@pytest.mark.long
def test_sixty_four_ranks_keep_the_counts(job):
    hpcml(*job.words, "--sweeps", 3, "--memory", "1G", ranks=64)
    job.check()


def test_a_second_job_is_refused_and_readers_are_not(job):
    with job.start("--snapshot-every", 0, ranks=2) as process:
        job.await_snapshot(process)
        assert "Another job is training" in hpcml(*job.words, "--overwrite", status=2).stderr
        for _ in range(20):
            assert SavedTopics(job.run, World()).totals.sum() > 0
        assert len(hpcml("lda", "export", job.run, "--format", "shares").stdout.splitlines()) == 402
        assert process.poll() is None


def test_a_stalled_rank_is_named_and_the_job_ends(job):
    with job.start("--snapshot-every", 0.1, "--stall-seconds", 3, ranks=3) as process:
        job.await_snapshot(process)
        rank_processes(process)[1].suspend()
        errors = process.communicate(timeout=60)[1]
    assert process.returncode != 0 and "s for rank 1 on " in errors and "The job ends now" in errors
    assert "for rank 0" not in errors and "rank 2 on" not in errors
    job.check()


FULL_DISK = """
import resource, sys
from hpcml.cli import main
from hpcml.parallel import launch
if launch.whole_job().rank == int(sys.argv.pop(1)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
main()
"""


@pytest.mark.parametrize("rank", [0, 1])
def test_a_full_disk_leaves_the_last_snapshot(job, rank):
    hpcml(*job.words, "--sweeps", 2, ranks=2)
    errors = python("-c", FULL_DISK, rank, *job.words, "--sweeps", 3, ranks=2, status=2).stderr
    assert errors.count("Error") == 1 and "File too large" in errors and str(job.run) in errors
    assert job.step() == 2 and not list(job.run.glob(".hpcml-*"))
    job.check()


CRASH = """
from hpcml.cli import main
from hpcml.lda.training import learner
from hpcml.lda import samplers
from hpcml.parallel import launch
if launch.whole_job().rank == 1:
    samplers.SAMPLERS["gibbs"] = samplers.SAMPLERS["gibbs"]._replace(function=lambda *_: 1 / 0)
main()
"""


def test_an_error_on_one_rank_ends_the_whole_job(job):
    result = python("-c", CRASH, *job.words, ranks=3, status=None, timeout=120)
    assert result.returncode != 0 and "ZeroDivisionError" in result.stderr
