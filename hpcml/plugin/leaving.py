"""A rank that leaves a collective loop alone must end the job, or the others wait for ever."""

import atexit
import time
from collections.abc import Callable
from typing import Any

from hpcml.errors import log
from hpcml.parallel import launch
from hpcml.parallel.world import World

_NOTICE_SECONDS = 5


def guard_against_leaving(world: World, patience: float) -> Callable[[bool], None]:
    """Collective. Call the result on leaving, with whether that is early.

    It cannot wait then, since an error may be on its way up. So it waits when the program ends.
    """
    world.barrier()
    comm = world.comm.Dup()

    def wait_for_others(request: Any) -> None:
        for seconds in (_NOTICE_SECONDS, patience):
            deadline = time.monotonic() + min(seconds, patience)
            while time.monotonic() < deadline:
                if request.Test():
                    return
                time.sleep(0.01)
            log.warning(
                f"Rank {world.rank} has left early, and the others have not. "
                f"The job ends if they stay for {patience:g} s."
            )
        launch.abort(1)

    def leave(is_early: bool) -> None:
        if is_early and world.size > 1:
            atexit.register(wait_for_others, comm.Ibarrier())
        else:
            comm.Free()

    return leave
