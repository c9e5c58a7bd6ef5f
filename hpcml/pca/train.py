"""Training from start to end: what the command line and the estimator both call."""

from pathlib import Path

from hpcml.data.tabular.inputs import TableInput
from hpcml.parallel.world import World
from hpcml.pca.learner import PcaLearner
from hpcml.pca.settings import PcaSettings
from hpcml.runs import loop
from hpcml.runs.on_tables import TableJob
from hpcml.runs.training import train_in


def train(given: TableInput, run: Path, settings: PcaSettings, world: World) -> loop.Outcome:
    """Collective. Train the run in this folder, or resume it."""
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
