"""Training from start to end: what the command line and the estimator both call."""

from pathlib import Path

from hpcml.data.tabular.inputs import TableInput
from hpcml.parallel.world import World
from hpcml.pca.learner import PcaLearner
from hpcml.pca.settings import PcaSettings
from hpcml.runs import loop
from hpcml.runs.folder import train_in
from hpcml.runs.on_tables import TableJob


def train(given: TableInput, run: Path, settings: PcaSettings, world: World) -> str | None:
    """Collective. Returns why, if it stopped early."""
    with train_in(run, "pca", settings, world) as training:
        job = TableJob(training, given, settings, None, world)
        return loop.train(
            lambda _: PcaLearner(job, settings),
            settings.steps,
            training,
            settings,
            world,
            converges=True,
        )
