"""Starting MPI, checking the launcher, and ending the whole job when one rank fails."""

import os
import sys
import threading
import time
from functools import cache
from typing import Any, NoReturn

from hpcml.errors import InputError

# How launchers say what they started. SLURM_NTASKS is no sign: a batch script sees it too.
_RANK_VARIABLE_BY_SIZE_VARIABLE = {
    "PMI_SIZE": "PMI_RANK",
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}
# What lets any number of ranks start, and then what keeps more ranks than cores from spinning.
UNBOUND = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
CROWDED = UNBOUND | {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


def launched() -> tuple[int, int]:
    """This process's rank and the job's size as the launcher gives them, without starting MPI."""
    for size, rank in _RANK_VARIABLE_BY_SIZE_VARIABLE.items():
        if size in os.environ:
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    return 0, 1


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


def whole_job() -> Any:
    """The communicator of all ranks, once it is certain that they see one another."""
    comm, (_, size) = mpi().COMM_WORLD, launched()
    if comm.size == 1 and size > 1:
        raise _on_every_rank(
            f"the launcher started {size} processes, but each sees only itself: it does not match "
            f"the MPI library ({mpi().get_vendor()[0]}). Use that library's own mpirun, or "
            "`srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI."
        )
    return comm


def wait_for_root() -> None:
    """Collective. Ranks that cannot reach one another give the root a moment."""
    try:
        whole_job().Barrier()
    except InputError:
        time.sleep(2 if launched()[0] else 0)


def abort(status: int) -> NoReturn:
    """End every rank now."""
    sys.stdout.flush()
    sys.stderr.flush()
    mpi().COMM_WORLD.Abort(status)
    raise SystemExit(status)


@cache
def abort_on_uncaught_errors() -> None:
    """Otherwise the other ranks would wait for the failed one for ever."""

    def then_abort(report: Any) -> Any:
        def hook(*failure: Any) -> None:
            report(*failure)
            abort(1)

        return hook

    sys.excepthook = then_abort(sys.excepthook)
    threading.excepthook = then_abort(threading.excepthook)


def _on_every_rank(message: str) -> InputError:
    error = InputError(message)
    error.shared = True
    return error
