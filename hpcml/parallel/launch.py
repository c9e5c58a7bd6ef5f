"""Starting MPI if the job has several ranks, checking the launcher, and ending the whole job."""

import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from hpcml.errors import InputError, shared_error

# How launchers say what they started. SLURM_NTASKS is no sign: a batch script sees it too.
_RANK_VARIABLE_BY_SIZE_VARIABLE = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}
_MPIRUN_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
# With one of these and no size, only MPI can tell how many ranks there are.
_OTHER_LAUNCHERS = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE", "MPIRUN_RANK")
# What lets any number of ranks start, and then what keeps more ranks than cores from spinning.
UNBOUND = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
CROWDED = UNBOUND | {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}

MPI_CALLS = threading.RLock()  # held for every call, so MPI_THREAD_SERIALIZED is enough


def launched() -> tuple[int, int]:
    """This process's rank and the job's size as the launcher gives them, without starting MPI.

    A process that has only inherited the launcher's variables is a job of its own.
    """
    for size, rank in _RANK_VARIABLE_BY_SIZE_VARIABLE.items():
        if size in os.environ:
            if int(os.environ[size]) > 1 and not _has_inherited(size):
                return int(os.environ.get(rank, 0)), int(os.environ[size])
            break
    return 0, 1


def _has_inherited(variable: str) -> bool:
    """Whether this is a rank's child, or a command in the shell of `srun --pty`."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process()
        if "SLURM_PTY_PORT" in os.environ and os.environ.keys().isdisjoint(_MPIRUN_VARIABLES):
            # A step that is started from that shell has the variable too, but no terminal.
            names = [parent.name() for parent in process.parents()]
            if "slurmstepd" not in names or (names[0] != "slurmstepd" and process.terminal()):
                return True
        while (parent := process.parent()) and variable in parent.environ():
            # Otherwise the parent is a wrapper, such as a shell script.
            if any("/mpi4py/" in each.path for each in getattr(parent, "memory_maps", list)()):
                return True
            process = parent
    workers = sys.modules.get("multiprocessing")
    return bool(workers and workers.parent_process())


@cache
def mpi() -> Any:
    """mpi4py's MPI module, started."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise _on_every_rank(
            f"no MPI library could be loaded ({str(error).splitlines()[0]}). "
            "Load your cluster's MPI module, or run `pip install mpich`."
        ) from None
    return MPI


def ask_for_threads(level: str) -> None:
    """Before MPI starts. Asked for MPI_THREAD_MULTIPLE, Open MPI may give up a fast network."""
    import mpi4py

    mpi4py.rc.thread_level = level


def allows_threads(level: str) -> bool:
    """Whether MPI was started with this level of thread support, such as "MULTIPLE", or more."""
    return mpi().Query_thread() >= getattr(mpi(), f"THREAD_{level}")


def whole_job() -> Any:
    """The communicator of all ranks, once it is certain that they see one another.

    A single process gets None, and starts no MPI.
    """
    _, size = launched()
    has_size = not os.environ.keys().isdisjoint(_RANK_VARIABLE_BY_SIZE_VARIABLE)
    if size == 1 and (has_size or os.environ.keys().isdisjoint(_OTHER_LAUNCHERS)):
        started = sys.modules.get("mpi4py.MPI")  # by the program, under a launcher unknown here
        if has_size or not (started and started.Is_initialized()):
            return None
    comm = mpi().COMM_WORLD
    if comm.size == 1 and size > 1:
        raise _on_every_rank(
            f"the launcher started {size} processes, but each sees only itself: it does not match "
            f"the MPI library ({mpi().get_vendor()[0]}). Use that library's own mpirun, or "
            '`srun --mpi="$(hpcml doctor --srun-mpi)"`.'
        )
    return comm


def wait_for_root() -> None:
    """Collective. Ranks that cannot reach one another give the root a moment."""
    try:
        if comm := whole_job():
            comm.Barrier()
    except InputError:
        time.sleep(2 if launched()[0] else 0)


def abort(status: int) -> NoReturn:
    """End every rank now."""
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # or the launcher may end before it has passed on what was printed
    with MPI_CALLS:
        mpi().COMM_WORLD.Abort(status)
    raise SystemExit(status)


@cache
def abort_on_uncaught_errors() -> None:
    """Otherwise the other ranks would wait for the failed one for ever."""
    report = sys.excepthook

    def report_and_abort(*failure: Any) -> None:
        report(*failure)
        abort(1)

    sys.excepthook = report_and_abort


def _on_every_rank(message: str) -> InputError:
    return shared_error(InputError(message))
