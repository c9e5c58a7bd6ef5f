"""No job hangs: an error on one rank reaches all, and a stall is told from work."""

import time

import numpy as np
import pytest

import hpcml
from hpcml.errors import InputError
from hpcml.parallel.exchange import open_exchange
from hpcml.parallel.guard import guarded
from tests.helpers import python


def ask_the_last_rank(world, fail):
    with open_exchange(world, 4) as exchange:
        echo = exchange.serve(lambda arrays, respond: respond(arrays))
        fail()
        exchange.collect([exchange.ask(world.size - 1, echo, [np.zeros(10**6)])])


WAITS = {
    "nothing": lambda world, fail: fail(),
    "sum": lambda world, fail: (fail(), world.sum(np.zeros(10**6))),
    "alltoall": lambda world, fail: (fail(), world.alltoall([np.zeros(10**5)] * world.size)),
    "on_root": lambda world, fail: (fail(), world.on_root(list)),
    "exchange": ask_the_last_rank,
}


def failing_on_the_last_rank(world, error):
    def fail():
        if world.rank == world.size - 1:
            time.sleep(0.02)
            raise error

    return fail


@pytest.mark.mpi
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_an_error_reaches_ranks_that_wait_for_anything(world, wait):
    with pytest.raises(InputError, match="bad row"), guarded(world):
        wait(world, failing_on_the_last_rank(world, InputError("bad row")))
    with pytest.raises((RuntimeError, KeyError), match="a bug"), guarded(world):
        wait(world, failing_on_the_last_rank(world, KeyError("a bug")))
    assert world.comm.allreduce(1) == world.size


@pytest.mark.mpi
@pytest.mark.parametrize("sync", ["ssp", "bsp"])
def test_one_ranks_bad_keys_end_a_table_on_all(world, sync):
    with pytest.raises(InputError, match="Keys must be"), hpcml.Table(5, sync=sync) as table:
        for step in range(9):
            table.add([5 * (world.rank == world.size - 1 and step == 3)], [1])
            table.clock()
    with hpcml.Table(5) as table:
        table.add([0], [1])
        table.barrier()
        assert table.get([0]) == world.size


@pytest.mark.mpi
@pytest.mark.parametrize("mode", ["allreduce", "ssp"])
def test_one_ranks_bad_gradients_end_a_loop_on_all(world, mode):
    job = hpcml.Distributed([np.zeros(3)], mode=mode, every=1)
    with pytest.raises(InputError, match="of the same shape"):
        for _ in job.epochs(2):
            for step in job.batches(range(9)):
                with job.update([np.ones(3 + (world.rank == world.size - 1 and step == 3))]):
                    pass


ONE_RANK_IS_SLOW = """
import ctypes, os, signal, sys, time, numpy, hpcml
from hpcml.parallel import guard, launch, world
world = world.World(launch.whole_job())
if sys.argv[1] == "apart":
    world.hosts = ["a", "b"]

def spin():
    end = time.monotonic() + 2.5
    while time.monotonic() < end: pass

def hold_the_gil():
    began = time.thread_time()
    sum(range(10**7))
    sum(range(int(2.5e7 / (time.thread_time() - began))))

def stop(): os.kill(os.getpid(), signal.SIGSTOP)
def sleep(): time.sleep(99)
def on_a_thread(): world.compute([spin])
def blocked_thread(): world.compute([sleep])
def pause():
    if world.rank == 1: globals()[sys.argv[2]]()

if sys.argv[1] == "table":
    with hpcml.Table(9, stall_seconds=1): pause()
elif sys.argv[1] == "loop":
    for _ in hpcml.Distributed([numpy.zeros(1)], mode="ssp", stall_seconds=1).epochs(1): pause()
else:
    with guard.guarded(world, 1): pause()
"""


@pytest.mark.parametrize(
    "case", ["apart spin", "apart on_a_thread", "together hold_the_gil", "table spin"]
)
def test_a_busy_rank_is_no_stall(case):
    python("-c", ONE_RANK_IS_SLOW, *case.split(), ranks=2)


@pytest.mark.parametrize(
    "case", ["apart stop", "together sleep", "together blocked_thread", "table stop", "loop sleep"]
)
def test_a_stalled_rank_is_named_and_ends_the_job(case):
    result = python("-c", ONE_RANK_IS_SLOW, *case.split(), ranks=2, status=None, timeout=60)
    assert result.returncode and "s for rank 1 on" in result.stderr
    assert "The job ends now" in result.stderr
