"""A run that learns from text keeps its own copy of the corpus."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hpcml.data.build import build_corpus, summary
from hpcml.data.corpus import Corpus
from hpcml.data.inputs import Input
from hpcml.data.settings import CorpusSettings
from hpcml.errors import InputError
from hpcml.parallel.world import World
from hpcml.runs.folder import CORPUS, Run
from hpcml.runs.settings import RunSettings
from hpcml.runs.training import Training, train_in
from hpcml.settings import flag


def corpus_of(run: Run) -> Corpus:
    corpus = Corpus(run.corpus_file())
    if corpus.fingerprint != run.manifest["data"]["fingerprint"]:
        raise InputError(f"{corpus.path} is not the corpus of its run. Put that one back.")
    return corpus


@contextmanager
def train_on_text(
    path: Path, learner: str, settings: RunSettings, given: Input, world: World
) -> Iterator[tuple[Training, Corpus]]:
    """Collective. The run's own corpus is used again if the input has not changed."""
    with train_in(path, learner, settings, world) as training:
        training.manifest["stamp"], own = given.stamp, path / CORPUS
        file = world.on_root(partial(_file_for, given, own, training))
        if file != own and given.corpus:  # not a link, which would change with the user's file
            world.on_root(partial(_copy_checked, given.corpus, file))
        elif file != own:
            build_corpus(given, file, world, settings.memory)
        with world.together():
            corpus = Corpus(file)
            if world.is_root and file == own:
                corpus.check()
        with closing(corpus):
            training.take_data(corpus.fingerprint, summary(corpus), corpus.about["settings"])
            world.note(f"Corpus: {summary(corpus)}")
            yield training, corpus


def _file_for(given: Input, own: Path, training: Training) -> Path:
    """The run's corpus as it is, or a draft to replace it."""
    if _is_unchanged(given, training.old) and own.exists():
        with closing(Corpus(own)) as corpus:  # a copy that is half synced may hold another's
            if training.old and corpus.fingerprint == training.old["data"]["fingerprint"]:
                return own
    is_the_input = given.corpus and own.exists() and own.samefile(given.corpus)
    if own.exists() and not (training.old or training.manifest["replaces_corpus"] or is_the_input):
        raise InputError(f"{own} is no run's corpus, and would be overwritten. Give another -o.")
    return training.corpus_draft()


def _copy_checked(source: Path, target: Path) -> None:
    with closing(Corpus(source)) as corpus:
        corpus.check()
    shutil.copyfile(source, target)


def _is_unchanged(given: Input, old: dict[str, Any] | None) -> bool:
    if given.corpus is None:
        return bool(old and given.stamp and old["stamp"] == given.stamp)
    with closing(Corpus(given.corpus)) as corpus:
        for name, value in given.settings.fixed().items():
            if value not in (getattr(CorpusSettings, name), corpus.about["settings"].get(name)):
                raise InputError(
                    f"{given.corpus} is already built, so {flag(name)} cannot apply. "
                    "Give it to `hpcml corpus build`."
                )
        return bool(old and old["data"]["fingerprint"] == corpus.fingerprint)
