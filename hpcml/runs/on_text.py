"""A run that learns from text. It keeps its own copy of the corpus."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hpcml.data.build import as_corpus, build_corpus, summary
from hpcml.data.corpus import Chunk, Corpus
from hpcml.data.inputs import Input, find_input
from hpcml.data.output import draft_for
from hpcml.data.settings import CorpusSettings, ReadingSettings
from hpcml.errors import InputError
from hpcml.kernels.strings import MISSING, Numbering, Strings
from hpcml.parallel.world import World
from hpcml.runs.folder import Run, Training, train_in
from hpcml.runs.saved import Saved
from hpcml.runs.settings import RunSettings
from hpcml.runs.snapshots import Snapshot
from hpcml.settings import flag

_CORPUS = "hpcml-corpus.h5"


def corpus_of(run: Run) -> Corpus:
    corpus = Corpus(run.path / _CORPUS)
    if corpus.fingerprint != run.manifest["data"]["fingerprint"]:
        raise InputError(f"{corpus.path} is not the corpus of its run. Put that one back.")
    return corpus


@contextmanager
def train_on_text(
    path: Path, learner: str, settings: RunSettings, given: Input, world: World
) -> Iterator[tuple[Training, Corpus]]:
    """Collective. The run's own corpus is used again if the input has not changed."""
    with train_in(path, learner, settings, world) as training:
        training.manifest["stamp"], own = given.stamp, path / _CORPUS
        file = world.on_root(
            lambda: own if _is_unchanged(given, training.old) and own.exists() else draft_for(own)
        )
        if file != own:
            training.drafts[own] = file
            if given.corpus:  # not a link, which would change with the user's file
                world.on_root(partial(_copy_checked, given.corpus, file))
            else:
                build_corpus(given, file, world, settings.memory)
        with world.together():
            corpus = Corpus(file)
            if world.is_root and file == own:
                corpus.check()
        with closing(corpus):
            training.take_data(corpus.fingerprint, summary(corpus), corpus.about["settings"])
            world.note(f"Corpus: {summary(corpus)}")
            yield training, corpus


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


class NewDocuments:
    """This rank's share of a corpus, in a model's word ids."""

    def __init__(self, corpus: Corpus, vocabulary: Strings, world: World) -> None:
        self.corpus, self._span = corpus, corpus.part(world.rank, world.size, padding=1)
        self._word_ids = Numbering(vocabulary).find(corpus.vocabulary().spans())
        self.known_tokens = int(corpus.word_counts()[self._word_ids != MISSING].sum())
        self.all_tokens = corpus.n_tokens + sum(corpus.about["dropped"].values())

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.corpus.chunks(self._span):
            words = self._word_ids[chunk.words]
            yield chunk._replace(words=words).keeping(words != MISSING)


class SavedOfText(Saved):
    def _read(self, snapshot: Snapshot) -> None:
        with closing(corpus_of(self.run)) as corpus:
            self.vocabulary, self.word_counts = corpus.vocabulary(), corpus.word_counts()
            self._words_were_given = corpus.about["words_were_given"]

    @contextmanager
    def reading(
        self,
        data: Any,
        options: ReadingSettings,
        world: World,
        near: Path | None = None,
        memory: Any = None,
        need_after: Any = None,
    ) -> Iterator[NewDocuments]:
        """Collective. Other documents, tokenised as the run's own were. See `find_input`.

        `memory` and `need_after` are for building their corpus: see `Input`.
        """
        trained = self.run.manifest["data"]["reading"]
        tokenising = {name: value or trained[name] for name, value in options.fixed().items()}
        given = find_input(
            data, CorpusSettings.of(vars(options) | tokenising), world, self._columns
        )
        given.words, given.need_after = self.vocabulary, need_after
        with as_corpus(given, world, near, memory) as corpus:
            yield NewDocuments(corpus, self.vocabulary, world)

    def _columns(self) -> Strings:
        if not self._words_were_given:
            raise InputError(
                "This model chose the order of its words, so X's columns may be in another. Give "
                "the documents' words, or name the columns with set_params(vocabulary=FILE)."
            )
        return self.vocabulary
