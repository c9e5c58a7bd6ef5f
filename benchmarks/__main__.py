"""python -m benchmarks NAME...: run benchmarks, and write their tables to results/NAME.md."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.datasets import CACHE
from benchmarks.measure import RESULTS, heading

NAMES = (
    "learners",
    "commands",
    "simulation",
    "peers",
    "ranks",
    "cores",
    "footprint",
    "memory",
    "samplers",
    "out_of_core",
    "network",
    "slow_link",
    "traffic",
    "limits",
    "linear",
    "trees",
    "prediction",
    "word2vec",
    "plugin",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="+", choices=NAMES)
CACHE.mkdir(parents=True, exist_ok=True)
for name in parser.parse_args().names:
    module = import_module(f"benchmarks.{name}")
    lines = [heading(name, module.__doc__.splitlines()[0].removesuffix("."))]
    print(lines[0])
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        for line in module.measure(Path(folder)):
            print(line, flush=True)
            lines.append(line)
    (RESULTS / f"{name}.md").write_text("\n".join(lines) + "\n")
