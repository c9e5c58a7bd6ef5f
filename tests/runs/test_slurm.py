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
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
        timeout=60,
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

    def restart(self, sign="Corpus:"):
        """Slurm holds a requeued job back for a while, which a test need not sit out."""
        wait_until(lambda: self.state() == "PENDING")
        starts = self.log().count(sign)
        time.sleep(2)  # a node refuses a job in the second in which it revoked its credential
        slurm("scontrol", "update", f"JobId={self.id}", "StartTime=now")
        wait_until(lambda: self.log().count(sign) > starts)

    def await_end(self):
        wait_until(lambda: self.state() in ("COMPLETED", "FAILED", "TIMEOUT"))
        return self.state()


def ranks_of(run):
    commands = ((each, each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"]))
    return [each for each, words in commands if str(run) in words and "python" in words[0]]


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
    ranks_of(job.run)[-1].suspend()
    training.restart()
    training.await_sweeps()
    slurm("scancel", training.id)
    wait_until(lambda: training.state() not in ("RUNNING", "COMPLETING"))
    assert training.state() == "CANCELLED" and "The job ends now" in training.log()
    job.check()


@pytest.mark.parametrize("layout", [["--ntasks-per-node=1", "--cpus-per-task=2"], ["--mincpus=2"]])
def test_one_rank_a_node_gets_its_cores_as_threads(tmp_path, layout):
    job = Job(tmp_path)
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


def test_a_job_requeued_six_times_survives_a_lost_rank_and_then_gives_up(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCML_MAX_FAILURES", "1")
    job, options = Job(tmp_path), ["-n", 2, "--comment", "my own words"]
    training = Submitted(tmp_path / "log", *options, SCRIPTS / "train.sbatch", *job.words)
    for _ in range(6):
        training.await_sweeps()
        slurm("scancel", "--signal=USR1", training.id)  # as Slurm does before the time limit
        training.restart()
    training.await_sweeps()
    ranks_of(job.run)[0].kill()
    training.restart()
    assert "Comment=my own words hpcml-failures=1" in slurm("scontrol", "show", "job", training.id)
    training.await_sweeps()
    ranks_of(job.run)[0].kill()
    assert training.await_end() == "FAILED" and "gives up" in training.log()
    job.check()


@pytest.mark.parametrize("script", ["train.sbatch", "build-corpus.sbatch"])
def test_usr1_while_the_corpus_is_built_requeues(tmp_path, script):
    job, output = Job(tmp_path), tmp_path / "out" / "result"
    (text := tmp_path / "long.txt").write_text(job.words[2].read_text() * 1500)
    words = ["lda", "train", "--topics", 2, "--sweeps", 1] * (script == "train.sbatch")
    building = Submitted(tmp_path / "log", "-n", 2, SCRIPTS / script, *words, text, "-o", output)
    wait_until(lambda: any(output.parent.rglob(".hpcml-????????????")))
    slurm("scancel", "--signal=USR1", building.id)
    building.restart("documents")
    assert building.await_end() == "COMPLETED" and "nothing new saved" in building.log()


CLEAN_STOP = """
import os, signal, sys, time, numpy, hpcml
job = hpcml.Distributed([numpy.zeros(3)], run=sys.argv[1])
try:
    for epoch in job.epochs(2):
        print("epoch", epoch, flush=True)
        if (epoch, job.rank) == (0, 0):
            os.kill(os.getpid(), signal.SIGUSR1)
except SystemExit:
    import mpi4py.MPI
    mpi4py.MPI.Finalize()
    time.sleep(3 * job.rank)  # so srun ends this rank, once the other has left
    raise
"""


def test_a_scripts_clean_stop_requeues(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCML_MAX_FAILURES", "0")
    (script := tmp_path / "mine.py").write_text(CLEAN_STOP)
    own = Submitted(tmp_path / "log", "-n", 2, SCRIPTS / "train.sbatch", script, tmp_path / "run")
    wait_until(lambda: "epoch 0" in own.log())
    own.restart("epoch 1")
    assert own.await_end() == "COMPLETED" and own.log().count("epoch 0") == 2


def test_a_step_that_outlasts_the_time_limit_requeues(tmp_path):
    (script := tmp_path / "mine.py").write_text("import time; time.sleep(600)")
    words = ["--time=1", "--signal=CONT@1", SCRIPTS / "train.sbatch", script]
    own = Submitted(tmp_path / "log", *words)
    wait_until(lambda: "TIME LIMIT" in own.log(), seconds=200)
    wait_until(lambda: own.state() == "PENDING", seconds=30)
    wait_until(lambda: "hpcml-failures=1" in slurm("scontrol", "show", "job", own.id), seconds=9)
    slurm("scancel", own.id)


def test_the_users_threads_stand_and_the_sites_plugin_is_tried_first(tmp_path):
    job, layout = Job(tmp_path), ["--ntasks-per-node=1", "--cpus-per-task=2"]
    words = [SCRIPTS / "train.sbatch", *job.words, "--sweeps", 5, "--threads", 1]
    assert Submitted(tmp_path / "log", *layout, *words).await_end() == "COMPLETED"
    assert "--threads 1" in hpcml("info", job.run).stdout
    # A site's default that does not work with this MPI library is passed over.
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho MpiDefault = cray_shasta")
    (tmp_path / "scontrol").chmod(0o755)
    doctor = f"PATH={tmp_path}:$PATH hpcml doctor --srun-mpi"
    assert slurm("sh", "-c", doctor) == "cray_shasta"
    assert slurm("salloc", "--quiet", "-n", 2, "sh", "-c", doctor) == "pmi2"


@pytest.mark.parametrize("plugin", ["none", "pmi2"])
def test_commands_work_in_an_interactive_shell_and_in_its_steps(trained, tmp_path, plugin):
    (script := tmp_path / "session").write_text(
        f"test $SLURM_PROCID = 0 || exit 0\nhpcml lda topics {trained}\n"
        "srun --overlap --mpi=pmi2 -n 2 hpcml doctor\n"
    )
    terminal = slurm("script", "-qc", f"srun --pty --mpi={plugin} -n 2 bash {script}", "/dev/null")
    assert "apple" in terminal and "2 on 1 host(s)" in terminal
