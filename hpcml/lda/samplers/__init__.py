"""The ways to draw a token's topic. A sampler knows nothing of ranks, files or the table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hpcml.lda.samplers import alias, gibbs, light, sparse, standard
from hpcml.lda.samplers.hashes import DocumentHashes
from hpcml.lda.samplers.lists import DocumentLists
from hpcml.lda.samplers.word import Task


class Sampler(NamedTuple):
    documents: type[DocumentLists] | type[DocumentHashes]  # how it keeps a block's n_dk
    sample: Callable[[Task, Any, int], None]  # given the task, those counts, and --mh-steps


SAMPLERS = {
    "gibbs": Sampler(DocumentLists, gibbs.sample),
    "standard": Sampler(DocumentLists, standard.sample),
    "sparse": Sampler(DocumentLists, sparse.sample),
    "alias": Sampler(DocumentLists, alias.sample),
    "light": Sampler(DocumentHashes, light.sample),
}
FORWARD = Sampler(DocumentLists, gibbs.sample_forward)
