"""Training from start to end: what the command line and the estimators both call."""

from pathlib import Path

from hpcml.data.tabular.inputs import TableInput
from hpcml.parallel.world import World
from hpcml.runs import loop
from hpcml.runs.on_tables import TableJob, task_of
from hpcml.runs.training import train_in
from hpcml.trees.learner import TreeLearner
from hpcml.trees.settings import TreeSettings


def train(
    given: TableInput,
    validation: TableInput | None,
    run: Path,
    settings: TreeSettings,
    world: World,
) -> loop.Outcome:
    """Collective. Train the run in this folder, or resume it."""
    with train_in(run, "trees", settings, world) as training:
        job = TableJob(training, given, settings, task_of(settings.loss), world)
        job.take_validation(validation)
        return loop.train(
            lambda _: TreeLearner(job, settings, validation),
            settings.trees,
            training,
            settings,
            world,
        )
