"""A stream is cut into pieces that do not depend on the ranks. In a step each takes the next."""

from collections.abc import Iterator

import numpy as np

from hpcml.data.tabular.inputs import Piece
from hpcml.runs.on_tables import TableJob

_PIECE_BYTES, _FEWEST_PIECES = 2**21, 64


class Itinerary:
    """Which pieces are left, and who takes which. Making one is collective."""

    def __init__(self, job: TableJob, passes: int) -> None:
        world, resumed, self._shared = job.world, job.training.resumed, bool(job.given.files)
        self.pieces = job.given.all_pieces(
            min(_PIECE_BYTES, sum(job.given.sizes) // _FEWEST_PIECES + 1)
        )
        self._rank, self._ranks = (world.rank, world.size) if self._shared else (0, 1)
        self._first_step = resumed.step if resumed else 0
        self._first = int(resumed.read("pieces_done")[0]) if resumed else 0
        self._end = passes * len(self.pieces)
        own = len(range(self._first + self._rank, self._end, self._ranks))
        self._lengths = self._first_step + np.array(world.allgather(own))
        self.steps = int(self._lengths.max())

    def own(self) -> Iterator[Piece]:
        places = range(self._first + self._rank, self._end, self._ranks)
        return (self.pieces[place % len(self.pieces)] for place in places)

    def busy_ranks(self, step: int) -> int:
        return int((self._lengths >= step).sum())

    def done_after(self, step: int) -> int:
        done = self._first + (step - self._first_step) * self._ranks
        return min(done, self._end) if self._shared else done

    def is_first_pass(self, step: int) -> bool:
        return self.done_after(step - 1) + self._rank < len(self.pieces)
