"""python table_job.py dense|sparse: on two ranks, rank 0 prints how fast the table is."""

import sys
import time

import numpy as np

import hpcml


def dense() -> float:
    """The bits a second that rank 0 gets from the other rank, or adds to it if that is less."""
    from hpcml.parallel.ownership import owners_of

    with hpcml.Table(2**16, 256, sync="asp") as table:
        blocks = np.array_split(np.flatnonzero(owners_of(np.arange(2**16), 2) == 1), 8) * 8
        size, seconds = 32 * 256 * sum(map(len, blocks)), [1.0]
        if table.rank == 0:
            began = time.perf_counter()
            for _, rows in table.stream(blocks, lambda keys: keys):
                assert not rows[0, 0]
            seconds, began = [time.perf_counter() - began], time.perf_counter()
            for keys in blocks:
                table.add(keys, np.ones((len(keys), 256), np.float32))
            table.clock()
            seconds.append(time.perf_counter() - began)
    return size / max(seconds)


def sparse() -> float:
    """Both ranks' updates a second together, over those of numpy.add.at in one process."""
    with hpcml.Table(10**7, sync="asp") as table:
        batches = np.random.default_rng(table.rank).integers(10**7, size=(100, 200_000))
        values, local = np.ones(200_000, np.float32), np.ones(10**7, np.float32)
        for _ in range(2):
            table.barrier()
            began = time.perf_counter()
            for keys in batches:
                table.add(keys, values)
            table.barrier()
            shared = time.perf_counter() - began
        began = time.perf_counter()
        for keys in batches if table.rank == 0 else ():
            np.add.at(local, keys, values)
        return 2 * (time.perf_counter() - began) / shared


figure = {"dense": dense, "sparse": sparse}[sys.argv[1]]()
with hpcml.Table(1) as any_table:
    if any_table.rank == 0:
        print(figure)
