"""What a researcher's own LDA sampler is built from. docs/own-algorithms.md shows how."""

from hpcml.kernels.random import bits, uniform
from hpcml.kernels.tally import Tally
from hpcml.lda.chain import posterior_distance
from hpcml.lda.samplers import Sampler
from hpcml.lda.samplers.checked import move_token
from hpcml.lda.samplers.hashes import DocumentHashes, document_count
from hpcml.lda.samplers.word import Task, add_row, emit_deltas, slots_of, word_factor

__all__ = [
    "DocumentHashes",
    "Sampler",
    "Tally",
    "Task",
    "add_row",
    "bits",
    "document_count",
    "emit_deltas",
    "move_token",
    "posterior_distance",
    "slots_of",
    "uniform",
    "word_factor",
]
