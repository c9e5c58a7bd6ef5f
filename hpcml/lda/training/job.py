"""What a training job settles before it starts: its documents, its sampler and its plan."""

from dataclasses import replace
from functools import partial

import numpy as np

from hpcml.data.corpus import CHUNK_TOKENS, Corpus, CorpusShape
from hpcml.data.inputs import Input
from hpcml.errors import InputError
from hpcml.lda.analysis.inference import TOKEN_BYTES
from hpcml.lda.polya import Histogram
from hpcml.lda.samplers import SAMPLERS, Sampler, sampler_named
from hpcml.lda.samplers.entries import entry_dtype
from hpcml.lda.settings import LdaSettings
from hpcml.lda.tokens import topic_dtype
from hpcml.lda.training.documents import Documents
from hpcml.lda.training.plan import Load, ModelSize, least_budget, make_plan
from hpcml.parallel import resources
from hpcml.parallel.world import World

# A Gibbs draw costs in proportion to the topics in its document, yet it has measured better than
# LightLDA's cheap steps up to documents of 50,000 tokens. Far past that, one sweep takes too long.
_LIGHT_FROM = 200_000
_TOKENS_A_THREAD = 25_000  # fewer are sampled in less time than it takes to hand them over


class Job:
    """Making one is collective. `sampler` is what `auto` chose before, if the run goes on."""

    def __init__(
        self, corpus: Corpus, settings: LdaSettings, world: World, sampler: str | None = None
    ) -> None:
        self.corpus, self.settings, self.word_counts = corpus, settings, corpus.word_counts()
        span = corpus.part(world.rank, world.size)
        self.documents = Documents(corpus, span, settings.holdout, settings.topics)
        self.lengths = Histogram.join(world.allgather(self.documents.length_histogram()))
        self.longest = int(self.lengths.counts[-1])
        is_settled = settings.sampler == "auto" and sampler in SAMPLERS
        self.sampler_name = (
            sampler if sampler and is_settled else choose_sampler(settings, self.lengths)
        )
        with world.together():
            self.sampler = sampler_named(self.sampler_name)
        self.threads = threads_for(corpus.n_tokens, settings, world)

        own = load_of(
            self.sampler, corpus.tokens_in(span), len(span), settings.topics, self.longest
        )
        load = Load(*map(max, zip(*world.allgather(own), strict=True)))
        if settings.holdout:
            load = load._replace(scoring_bytes=_scoring_bytes(world.on_root(corpus.shape)))
        budget = resources.memory_budget(settings.memory, world)
        with world.together():
            _check_holdout(self.lengths, corpus, settings.holdout)
            self.plan = make_plan(
                budget, load, self.word_counts, settings.topics, self.threads, world.size
            )
        blocks, padding = self.plan.blocks, load.padding
        self.parts = [self.documents.part(index, blocks, padding) for index in range(blocks)]

    def own_words(self, world: World) -> np.ndarray:
        """For each word, whether this rank's documents may have it. Local."""
        if world.size == 1:
            return self.word_counts > 0
        is_present = np.zeros(self.corpus.n_words, bool)
        world.compute([partial(part.mark_words, is_present) for part in self.parts], self.threads)
        return is_present


def threads_for(tokens: int, settings: LdaSettings, world: World) -> int:
    """Collective. By default the rank's cores, as far as the corpus keeps them busy."""
    threads = resources.usable_threads(settings.threads, world)
    busy = max(tokens // (world.size * _TOKENS_A_THREAD), 1)
    return threads if settings.threads else min(threads, busy)


def with_need_of_training(given: Input, settings: LdaSettings, world: World) -> Input:
    """So that if the input's words do not fit in memory, the refusal covers the training too."""

    def need(shape: CorpusShape) -> int:
        """Collective."""
        threads = threads_for(shape.tokens, settings, world)
        tokens = min(shape.tokens // world.size + shape.longest, shape.tokens) or 1
        documents = shape.documents // world.size + 1
        lengths = Histogram.of(np.array([shape.longest]))
        with world.together():
            sampler = sampler_named(choose_sampler(settings, lengths))
        load = load_of(sampler, tokens, documents, settings.topics, shape.longest)
        load = load._replace(scoring_bytes=_scoring_bytes(shape) * bool(settings.holdout))
        model = ModelSize.at_most(shape, settings.topics, world.size)
        return least_budget(load, model, threads, world.size)

    return replace(given, need_after=need)


def _scoring_bytes(shape: CorpusShape) -> int:
    """FIXED_BYTES has room for a usual chunk, but a long document is a chunk of its own."""
    return TOKEN_BYTES * max(shape.longest - CHUNK_TOKENS, 0)


def load_of(sampler: Sampler, tokens: int, documents: int, n_topics: int, longest: int) -> Load:
    topic_bytes = np.dtype(topic_dtype(n_topics)).itemsize
    entry_bytes = np.dtype(entry_dtype(n_topics, longest)).itemsize
    per_token, per_document = sampler.documents.bytes_per(entry_bytes, topic_bytes)
    per_token += topic_bytes
    size = tokens * per_token + documents * per_document
    return Load(tokens, size, longest * per_token, per_document // per_token)


def choose_sampler(settings: LdaSettings, lengths: Histogram) -> str:
    if settings.sampler != "auto":
        return settings.sampler
    tokens = lengths.counts * lengths.repeats
    topics_in_document = np.minimum(lengths.counts, settings.topics) @ (
        tokens / max(tokens.sum(), 1)
    )
    return "light" if topics_in_document >= _LIGHT_FROM else "gibbs"


def _check_holdout(lengths: Histogram, corpus: Corpus, holdout: float) -> None:
    trained = lengths.counts @ lengths.repeats
    if holdout and trained in (0, corpus.n_tokens):
        side = "to train on" if trained == 0 else "held out"
        raise InputError(f"--holdout {holdout} leaves no words {side}. Give another share.")
