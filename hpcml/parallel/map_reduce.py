"""Map, combine and reduce over the ranks. A key is a text, and belongs to a rank by its hash."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hpcml.errors import InputError
from hpcml.kernels.strings import Numbering, Strings
from hpcml.parallel.guard import guarded
from hpcml.parallel.ownership import group_by_owner
from hpcml.parallel.world import World, world_of

_BATCH_PAIRS = 2**18


class Keyed(NamedTuple):
    keys: Strings
    columns: Sequence[np.ndarray]  # each with a row for every key

    def take(self, rows: np.ndarray) -> "Keyed":
        return Keyed(self.keys.take(rows), [column[rows] for column in self.columns])


def combined(parts: Sequence[Keyed], operations: Sequence[np.ufunc]) -> Keyed:
    """With each key once. `operations` has one for each column."""
    parts = [part for part in parts if part.keys.size()] or parts[:1]
    numbering, columns = Numbering(), []
    numbers = numbering.add(Strings.join([part.keys for part in parts]).spans())
    is_first = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    for index, operation in enumerate(operations):
        values = np.concatenate([part.columns[index] for part in parts])
        columns.append(values[is_first])
        operation.at(columns[-1], numbers[~is_first], values[~is_first])
    return Keyed(numbering.strings(), columns)


def reduce_by_key(own: Keyed, operations: Sequence[np.ufunc], world: World) -> Keyed:
    """Collective. The keys that fall to this rank, combined over all ranks."""
    groups = group_by_owner(
        (own.keys.spans().hashes() >> np.uint64(32)).astype(np.int64), world.size
    )
    parts = [own.take(groups.get(rank, np.zeros(0, np.int64))) for rank in range(world.size)]
    return combined(world.alltoall(parts), operations)


def map_reduce(
    items: Iterable[Any],
    mapper: Callable[[Any], Iterable[tuple[str, Any]]],
    combine: np.ufunc = np.add,
    *,
    everywhere: bool = False,
    comm: Any = None,
) -> dict[str, Any]:
    """Collective. Each rank gives its own items, and `mapper` makes (text, value) pairs of one.

    A value is a number, or an array of one shape. Those of a key are joined by `combine`, such as
    numpy.maximum. A rank gets its own share of the keys, or with `everywhere` all of them.
    """
    with guarded(world_of(comm), runs_users_code=True) as world:
        with world.together():
            own = _combined_pairs((pair for item in items for pair in mapper(item)), combine)
        result = reduce_by_key(own, [combine], world)
        shares = world.allgather(result) if everywhere else [result]
    return {
        key: value
        for keys, [values] in shares
        for key, value in zip(
            keys.tolist(), values.tolist() if values.ndim == 1 else values, strict=True
        )
    }


def _combined_pairs(pairs: Iterator[tuple[str, Any]], combine: np.ufunc) -> Keyed:
    if not isinstance(combine, np.ufunc):
        raise InputError("`combine` must be a numpy function such as numpy.add or numpy.maximum.")
    own = Keyed(Strings.of([]), [np.zeros(0)])
    while batch := list(islice(pairs, max(_BATCH_PAIRS, own.keys.size()))):
        keys, values = zip(*batch, strict=True)
        try:
            array = np.array(values)
        except ValueError:  # unequal shapes
            array = np.array(None)
        if set(map(type, keys)) - {str, np.str_} or array.dtype.kind not in "biuf":
            raise InputError(
                "The mapper must give pairs of a text and a number, or an array of one shape."
            )
        wide = array.astype(float if array.dtype.kind == "f" else np.int64)
        own = combined([own, Keyed(Strings.of(keys), [wide])], [combine])
    return own
