"""Training from start to end: what the command line and the estimators both call."""

from functools import partial
from pathlib import Path

import numpy as np

from hpcml.data.tabular.extent import Extent
from hpcml.data.tabular.inputs import TableInput
from hpcml.errors import InputError
from hpcml.linear.itinerary import Itinerary
from hpcml.linear.learner import BatchLearner, load_within_memory
from hpcml.linear.settings import LinearSettings
from hpcml.linear.streaming import StreamLearner
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.resources import TooLittleMemory, blas_threads
from hpcml.parallel.world import World
from hpcml.runs import loop
from hpcml.runs.on_tables import TableJob, task_of
from hpcml.runs.training import train_in

_STREAM_FROM_BITS = 27


def train(
    given: TableInput,
    validation: TableInput | None,
    run: Path,
    settings: LinearSettings,
    world: World,
) -> loop.Outcome:
    """Collective. Train the run in this folder, or resume it."""
    with world.together():
        _check(settings)
    with train_in(run, "linear", settings, world) as training:
        job = TableJob(training, given, settings, task_of(settings.loss), world)
        job.take_validation(validation)
        if training.chosen.get("solver", _streaming_solver(job, settings)) == "ftrl":
            training.chosen["solver"], itinerary = "ftrl", Itinerary(job, settings.passes)
            start = partial(_start_stream, job, settings, validation, itinerary)
            return loop.train(start, itinerary.steps, training, settings, world, settings)
        with blas_threads(1):
            return loop.train(
                lambda _: BatchLearner(job, settings, validation),
                settings.steps,
                training,
                settings,
                world,
                converges=settings.solver != "average",
            )


def _check(settings: LinearSettings) -> None:
    if settings.solver == "exact" and (settings.loss != "squared" or np.any(settings.l1)):
        raise InputError("--solver exact needs --loss squared and no --l1. Use --solver lbfgs.")
    if settings.solver == "ftrl" and settings.holdout:
        raise InputError("ftrl scores each row before it learns from it, so leave --holdout out.")


def _streaming_solver(job: TableJob, settings: LinearSettings) -> str | None:
    """`auto` streams what memory cannot hold."""
    if settings.solver != "auto" or not job.given.files or settings.holdout:
        return settings.solver
    if not _is_too_large(job, settings, job.budget.bytes):
        return None
    job.world.note("Memory may not hold the rows or the model, so they are streamed by ftrl.")
    return "ftrl"


def _is_too_large(job: TableJob, settings: LinearSettings, budget: int) -> bool:
    is_long = sum(job.given.sizes) > budget * job.world.size / 2
    return is_long or settings.hash_bits >= _STREAM_FROM_BITS


def _start_stream(
    job: TableJob,
    settings: LinearSettings,
    validation: TableInput | None,
    itinerary: Itinerary,
    exchange: Exchange,
) -> StreamLearner:
    try:
        return StreamLearner(job, settings, validation, itinerary, exchange)
    except TooLittleMemory as refusal:
        is_chosen = settings.solver == "auto" and not job.training.resumed
        if not is_chosen or _is_too_large(job, settings, refusal.least):
            raise
        # With the budget that this names `auto` would hold the rows, which may take more still.
        del job.training.chosen["solver"]
        job.validation_extent = Extent()
        try:
            load_within_memory(job, settings, validation)
        except TooLittleMemory as other:
            raise max(refusal, other, key=lambda each: each.least) from None
        raise
