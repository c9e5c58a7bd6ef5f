"""The shipped scripts under a real Slurm, which .ci/slurm starts."""

import os
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.helpers import ENVIRONMENT, hpcml, wait_until
from tests.runs.test_faults import Job

pytestmark = pytest.mark.slurm
SCRIPTS = Path(__file__).parents[2] / "slurm"


def slurm(*words):
    command, env = list(map(str, words)), os.environ | ENVIRONMENT
    return subprocess.run(
        command, env=env, capture_output=True, text=True, check=True, timeout=60
    ).stdout.strip()


class Submitted:
    def __init__(self, log, *words):
        self._log, self.id = log, slurm("sbatch", "--parsable", "--output", log, *words)

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def state(self):
        return slurm("squeue", "--states=all", "--noheader", "--jobs", self.id, "--format=%T")

    def await_sweeps(self):
        """Since the job last started."""
        wait_until(
            lambda: (
                "\nsweep " in self.log().rpartition("Corpus:")[2]
                and "Stopped" not in self.log().rpartition("Corpus:")[2]
            )
        )

    def restart(self):
        """Slurm holds a requeued job back for a while, which a test need not sit out."""
        wait_until(lambda: self.state() == "PENDING")
        starts = self.log().count("Corpus:")
        time.sleep(2)  # a node refuses a job in the second in which it revoked its credential
        slurm("scontrol", "update", f"JobId={self.id}", "StartTime=now")
        wait_until(lambda: self.log().count("Corpus:") > starts)


def test_a_job_is_signalled_preempted_and_finishes(tmp_path):
    job = Job(tmp_path, documents=5003)
    text, corpus = job.words[2], tmp_path / "my corpus.h5"
    build = Submitted(
        tmp_path / "build.log", "-n", 2, SCRIPTS / "build-corpus.sbatch", text, "-o", corpus
    )
    wait_until(lambda: build.state() in ("COMPLETED", "FAILED"))
    assert "5,003 documents" in build.log()

    words = ["lda", "train", corpus, "-o", job.run, "--topics", 9, "--sweeps", 1000, "--overwrite"]
    training = Submitted(tmp_path / "train.log", "-n", 2, SCRIPTS / "train.sbatch", *words)
    training.await_sweeps()
    slurm("scancel", "--signal=USR1", training.id)
    training.restart()
    training.await_sweeps()
    slurm("scontrol", "requeue", training.id)
    training.restart()
    wait_until(lambda: training.state() in ("COMPLETED", "FAILED"))
    log = training.log()
    assert training.state() == "COMPLETED" and job.step() == 1000, log
    assert (
        "Stopped by SIGUSR1" in log and "Stopped by SIGTERM" in log and log.count("Going on") == 2
    ), log
    job.check()


def test_a_stalled_job_requeues_and_a_cancelled_one_does_not(tmp_path):
    job = Job(tmp_path)
    options = ["--stall-seconds", 3, "--snapshot-every", 0.2]
    training = Submitted(tmp_path / "log", "-n", 2, SCRIPTS / "train.sbatch", *job.words, *options)
    wait_until(job.step)
    commands = ((each, each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"]))
    ranks = [each for each, words in commands if str(job.run) in words and "python" in words[0]]
    ranks[-1].suspend()
    training.restart()
    training.await_sweeps()
    slurm("scancel", training.id)
    wait_until(lambda: training.state() not in ("RUNNING", "COMPLETING"))
    assert training.state() == "CANCELLED" and "The job ends now" in training.log()
    job.check()


def test_one_rank_a_node_gets_its_cores_as_threads(tmp_path):
    job, layout = Job(tmp_path), ["--ntasks-per-node=1", "--cpus-per-task=2"]
    training = Submitted(
        tmp_path / "log", *layout, SCRIPTS / "train.sbatch", *job.words, "--sweeps", 5
    )
    wait_until(lambda: training.state() in ("COMPLETED", "FAILED"))
    assert "--threads 2" in hpcml("info", job.run).stdout and job.step() == 5


def test_a_figure_and_a_script_of_ones_own(tmp_path):
    words = ["--scale", "quick", "--corpus", Job(tmp_path).words[2], "-o", tmp_path / "out"]
    figure = Submitted(tmp_path / "log", "-n", 2, SCRIPTS / "reproduce.sbatch", 3, *words)
    (script := tmp_path / "mine.py").write_text(
        "import hpcml\nprint('ranks', hpcml.Table(1).ranks)"
    )
    own = Submitted(tmp_path / "own.log", "-n", 2, SCRIPTS / "train.sbatch", script)
    wait_until(lambda: {figure.state(), own.state()} <= {"COMPLETED", "FAILED"}, seconds=240)
    assert figure.state() == "COMPLETED" and (tmp_path / "out/figures/03-scaling.png").exists(), (
        figure.log()
    )
    assert own.log().count("ranks 2") == 2, own.log()


def test_bad_settings_are_not_requeued(tmp_path):
    words = [SCRIPTS / "train.sbatch", *Job(tmp_path).words, "--memory", "1M"]
    training = Submitted(tmp_path / "log", "-n", 3, *words)
    wait_until(lambda: training.state() == "FAILED", seconds=60)
    assert training.log().count("too little") == 1


def test_srun_without_a_plugin_is_refused(tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        slurm("srun", "--mpi=none", "-n", 2, "hpcml", *Job(tmp_path).words)
    assert "each sees only itself" in failure.value.stderr and not (tmp_path / "run").exists()
