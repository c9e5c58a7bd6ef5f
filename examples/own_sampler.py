"""A sampler and a schedule of one's own.

python examples/own_sampler.py
mpirun -n 2 hpcml lda train texts.txt -o run --topics 20 \\
    --sampler examples/own_sampler.py:PlainGibbs --schedule examples/own_sampler.py:Ring
"""

import numba
import numpy as np

from hpcml.sampling import (
    DocumentHashes,
    Tally,
    add_row,
    bits,
    document_count,
    emit_deltas,
    move_token,
    posterior_distance,
    slots_of,
    uniform,
    word_factor,
)


class PlainGibbs:
    documents = DocumentHashes

    def sample(self, task, documents, mh_steps):
        sweep(task, documents, Tally.zeros(len(task.totals)))


@numba.njit(nogil=True)
def sweep(task, documents, counts):
    sums = np.empty(len(task.totals))
    for word in range(len(task.row_of)):
        add_row(task, word, 1, counts.sums)
        for token in slots_of(task, word):
            total = 0.0
            for topic in range(len(sums)):
                own = topic == task.tokens.topics[token]
                in_document = document_count(documents, token, topic) - own + task.alpha[topic]
                total += in_document * word_factor(task, counts, topic, own)
                sums[topic] = total
            new = np.searchsorted(sums, uniform(bits(task.key, token)) * total)
            move_token(task, documents, counts, token, new)
        emit_deltas(task, word, counts)


class Ring:
    """Each rank turns to those after it, in order."""

    def __init__(self, rank, ranks):
        self.last, self.ranks = rank, ranks

    def next_peer(self, wanted):
        self.last = min(wanted, key=lambda peer: (peer - self.last - 1) % self.ranks)
        return self.last


if __name__ == "__main__":
    print(f"distance from the posterior {posterior_distance(PlainGibbs()):.4f}")
