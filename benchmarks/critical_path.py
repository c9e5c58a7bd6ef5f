"""python -m benchmarks.critical_path THREADS WORD...: an hpcml command as if on so many cores.

It runs the tasks of every parallel section in turn, and counts the section as its most loaded
thread. It prints the seconds that the other threads would have saved, and the time, less that
saving, at which each step ends.
"""

import heapq
import json
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from hpcml.cli import main
from hpcml.parallel import resources, world
from hpcml.parallel.clock import Clock

THREADS = int(sys.argv.pop(1))
saved, at_steps = 0.0, []


def in_turn(tasks: Sequence[Callable[[], Any]], threads: int) -> list:
    global saved
    loads, results = [0.0] * threads, []
    for task in tasks:
        began = time.perf_counter()
        results.append(task())
        heapq.heapreplace(loads, loads[0] + time.perf_counter() - began)
    saved += sum(loads) - max(loads)
    return results


def noting_tick(clock: Clock, tick: Callable = Clock.tick, **options: Any) -> bool:
    at_steps.append(time.perf_counter() - saved)
    return tick(clock, **options)


resources.cores_per_rank = lambda _: THREADS
world.World.compute = lambda _, tasks, threads=1: in_turn(tasks, threads)
world.run_on_threads = lambda tasks: in_turn(tasks, len(tasks))
Clock.tick = noting_tick
try:
    main()
finally:
    print(json.dumps({"saved": saved, "at_steps": at_steps}))
