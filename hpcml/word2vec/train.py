"""Training from start to end: what the command line and the estimator both call."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from hpcml.data.inputs import Input
from hpcml.errors import InputError
from hpcml.parallel.world import World
from hpcml.runs import loop
from hpcml.runs.own_corpus import train_on_text
from hpcml.word2vec.by_columns import ByColumns
from hpcml.word2vec.by_rows import ByRows
from hpcml.word2vec.job import Job, least_budget
from hpcml.word2vec.settings import Word2VecSettings


def train(given: Input, run: Path, settings: Word2VecSettings, world: World) -> loop.Outcome:
    """Collective. Train the run in this folder, or resume it."""
    with world.together():
        _check(given, settings)
    if given.corpus is None:  # small words are contexts too, and have vectors of their own
        reading = given.settings
        reading = replace(
            reading, stopwords=reading.stopwords or "none", min_length=reading.min_length or 1
        )
        given = replace(given, settings=reading)
    given = replace(given, need_after=partial(least_budget, settings, world))
    with train_on_text(run, "word2vec", settings, given, world) as (training, corpus):
        job = Job(corpus, training, settings, world)
        with world.together():
            if not any(lengths.max() > 1 for lengths in corpus.lengths()):
                raise InputError("No document has two words, so there are no pairs to learn from.")
            if job.n_rows >= 2**31:
                raise InputError(
                    f"The model would have {job.n_rows:,} vectors, and the limit is 2^31."
                )
        if settings.partition == "columns":
            return loop.train(lambda _: ByColumns(job), job.steps, training, settings, world)
        if job.threads > 1:
            world.note("On several threads, --seed does not repeat a run. With --threads 1 it can.")
        return loop.train(partial(ByRows, job), job.steps, training, settings, world, settings)


def _check(given: Input, settings: Word2VecSettings) -> None:
    if given.are_counts:
        raise InputError("The input is word counts, but word2vec needs the words in their order.")
    chosen = {
        "--partition columns": settings.partition == "columns",
        "--pairs histogram": settings.pairs == "histogram",
        "--senses": settings.senses > 1,
    }
    if sum(chosen.values()) > 1:
        raise InputError(f"{' and '.join(filter(chosen.get, chosen))} do not go together.")
