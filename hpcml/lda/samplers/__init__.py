"""The ways to draw a token's topic. A sampler knows nothing of ranks, files or the table."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from hpcml.lda.samplers import alias, gibbs, light, sparse, standard
from hpcml.lda.samplers.checked import Checked
from hpcml.lda.samplers.hashes import DocumentHashes
from hpcml.lda.samplers.lists import DocumentLists
from hpcml.lda.samplers.word import Task
from hpcml.own_classes import import_class


class Sampler(Protocol):
    """One is made as Class(), and serves all of a rank's threads."""

    @property
    def documents(self) -> type[DocumentLists] | type[DocumentHashes]:
        """How it keeps a block's n_dk."""

    def sample(self, task: Task, documents: Any, mh_steps: int, /) -> None:
        """Draw the topics of the task's tokens anew, and keep the block's `documents` in step."""


class _BuiltIn(NamedTuple):
    documents: type[DocumentLists] | type[DocumentHashes]
    function: Callable[[Task, Any, int], None]

    def sample(self, task: Task, documents: Any, mh_steps: int, /) -> None:
        self.function(task, documents, mh_steps)


SAMPLERS: dict[str, Sampler] = {
    "gibbs": _BuiltIn(DocumentLists, gibbs.sample),
    "standard": _BuiltIn(DocumentLists, standard.sample),
    "sparse": _BuiltIn(DocumentLists, sparse.sample),
    "alias": _BuiltIn(DocumentLists, alias.sample),
    "light": _BuiltIn(DocumentHashes, light.sample),
}
FORWARD: Sampler = _BuiltIn(DocumentLists, gibbs.sample_forward)


def sampler_named(name: str) -> Sampler:
    return SAMPLERS[name] if name in SAMPLERS else Checked(name, import_class(name, Sampler)())
