"""Running the figures' jobs. What has been measured is kept, and not measured again."""

import inspect
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hpcml import __version__
from hpcml.errors import InputError, log
from hpcml.figures.kit.settings import SCALES, FigureSettings
from hpcml.figures.kit.sources import Sources, digest_of
from hpcml.kernels.compile import cache_folders
from hpcml.lda.samplers import SAMPLERS, Sampler
from hpcml.own_classes import import_class
from hpcml.parallel import launch, resources
from hpcml.parallel.world import World
from hpcml.runs.folder import Run
from hpcml.runs.manifest import read_manifest, write_manifest

T = TypeVar("T")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_PLAINLY = "--threads 1 --eval-every 0"
_SHORT_JOB = 300  # seconds, within which compiling would show


class History(NamedTuple):
    """Of a run: the metrics of its steps, and what `auto` chose."""

    steps: list[dict[str, float]]
    chosen: dict[str, Any]

    def later(self, *names: str) -> float:
        """These metrics' sum in a step, as a mean over the later half of the steps."""
        rows = self.steps[len(self.steps) // 2 :]
        return sum(row[name] for row in rows for name in names) / len(rows)

    def points(self, x: str, y: str) -> list[tuple[float, float]]:
        return [(row[x], row[y]) for row in self.steps if y in row]


class Lab:
    def __init__(self, settings: FigureSettings, work: Path) -> None:
        self.settings, self.scale, self.seed = settings, SCALES[settings.scale], settings.seed
        self.cores = min(len(resources.cores()), int(os.environ.get("SLURM_NTASKS", sys.maxsize)))
        if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) > 1:
            raise InputError("The figures are measured on one machine. Give sbatch --nodes=1.")
        if self.cores < 2:
            raise InputError("The figures compare one core with more, so they need at least two.")
        self.samplers = {name: name for name in SAMPLERS}  # by their names in a picture
        self._own_code = ""
        if settings.sampler:
            own = import_class(settings.sampler, Sampler)
            self.samplers[f"{own.__name__.lstrip('_')} (your own)"] = settings.sampler
            self._own_code = Path(inspect.getfile(own)).read_text()
        self.sources, self._work = Sources(settings, work), work
        self._batch = os.environ.get("SLURM_JOB_ID") or uuid.uuid4().hex  # the same after a requeue
        self.date = ""  # of the figure's latest measurement

    def begin_figure(self) -> None:
        self.date = ""
        self.sources.used.clear()

    def ranks_up_to(self, most: int) -> list[int]:
        """Powers of two and `most` itself, as far as the cores or the scale allow."""
        most = min(most, max(self.cores, self.scale.crowd))
        return sorted({most, *(2**power for power in range(most.bit_length()))})

    def once(self, measure: Callable[..., T], *arguments: Any) -> T:
        """`measure(self, *arguments)`, or what it gave before. It must give what JSON holds."""
        name = f"{measure.__module__}.{measure.__name__}{arguments}"
        own_code = self._own_code if self._own_code and str(self.settings.sampler) in name else ""
        key = name, own_code, self.seed, self.scale, __version__, resources.hardware(self.cores)
        path = self._work / "measured" / f"{digest_of(key)}.json"
        if not path.exists() or (
            self.settings.overwrite and read_manifest(path)["batch"] != self._batch
        ):
            record = {"value": measure(self, *arguments), "date": time.strftime("%Y-%m-%d")}
            path.parent.mkdir(parents=True, exist_ok=True)
            write_manifest(path, record | {"batch": self._batch}, "hpcml measurement")
        record = read_manifest(path)
        self.date = max(self.date, str(record["date"]))
        return record["value"]  # type: ignore[return-value]

    def train(self, learner: str, *words: Any, ranks: int = 1) -> History:
        """`hpcml LEARNER train WORDS`, by default on one thread and with no evaluation."""
        return History(*self.once(_history, learner, words, ranks))

    @contextmanager
    def trained(self, learner: str, *words: Any, ranks: int = 1) -> Iterator[Path]:
        """Likewise, but it gives the run, and always trains."""
        with self.scratch() as run:
            command = "-m", "hpcml", learner, "train", *_PLAINLY.split()
            own = "--seed", self.seed, "-o", run, "--overwrite"
            self.python(*command, *words, *own, ranks=ranks)
            yield run

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that all ranks see."""
        self._work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._work) as folder:
            yield Path(folder).resolve()

    def job(self, name: str, *arguments: Any, ranks: int) -> Any:
        """The result of a program in jobs.py."""
        words = "-m", "hpcml.figures.kit.jobs", name, *map(json.dumps, arguments)
        return json.loads(self.python(*words, ranks=ranks))

    def python(self, *words: Any, ranks: int = 1) -> str:
        """Returns its output. A short job that had to compile kernels is run again."""
        command = [*_launcher(ranks), sys.executable, *map(str, words)]
        shown = [word.name if isinstance(word, Path) else str(word) for word in words]
        brief = shlex.join(shown).removeprefix("-m ").replace(f" {_PLAINLY}", "")
        log.info(f"  {ranks} x {brief.partition(' --seed')[0]}")
        compiled, began = _compiled(), time.monotonic()
        output = _output_of(command, ranks > self.cores)
        if _compiled() != compiled and time.monotonic() - began < _SHORT_JOB:
            output = _output_of(command, ranks > self.cores)
        return output


def history_of(run: Path) -> History:
    opened = Run(run)
    snapshot = opened.snapshot(World())
    snapshot.close()
    return History(snapshot.manifest["metrics"]["steps"], opened.manifest["chosen"])


def _history(lab: Lab, learner: str, words: tuple[Any, ...], ranks: int) -> History:
    with lab.trained(learner, *words, ranks=ranks) as run:
        return history_of(run)


def _compiled() -> int:
    return sum(1 for folder in cache_folders() for _ in folder.rglob("*.nbc"))


def _launcher(ranks: int) -> list[str]:
    if ranks == 1:
        return []
    mpirun = shutil.which("mpirun", path=Path(sys.executable).parent) or shutil.which("mpirun")
    if mpirun is None:
        raise InputError("No mpirun is on the PATH. Load your MPI module, or `pip install mpich`.")
    return [mpirun, "-n", str(ranks)]


def _output_of(command: list[str], is_crowded: bool) -> str:
    environment = os.environ | _ONE_THREAD | (launch.CROWDED if is_crowded else launch.UNBOUND)
    job = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if job.returncode and "Stopped by --max-seconds" not in job.stderr:
        raise InputError(f"This job failed: {shlex.join(command)}\n{job.stderr.strip()[-2000:]}")
    return job.stdout
