"""What the trained models of text share: their vocabulary, and reading other documents by it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hpcml.data.build import as_corpus
from hpcml.data.corpus import Chunk, Corpus
from hpcml.data.inputs import find_input
from hpcml.data.settings import CorpusSettings, ReadingSettings
from hpcml.errors import InputError
from hpcml.kernels.strings import MISSING, Numbering, Strings
from hpcml.parallel.world import World
from hpcml.runs.own_corpus import corpus_of
from hpcml.runs.saved import Saved
from hpcml.runs.snapshots import Snapshot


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
