"""One rank's part in training by FTRL: rows pass through, and the state is in the table."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcml.data.files import is_packed
from hpcml.data.tabular.extent import Extent
from hpcml.data.tabular.inputs import TableInput
from hpcml.data.tabular.projection import Projection
from hpcml.data.tabular.records import Records, tell
from hpcml.data.tabular.rows import Examples
from hpcml.data.tabular.survey import check
from hpcml.errors import InputError
from hpcml.kernels.rows import DenseRows
from hpcml.linear import ftrl
from hpcml.linear.grid import Grid
from hpcml.linear.itinerary import Itinerary
from hpcml.linear.objective import diverged
from hpcml.linear.scaling import Scaling
from hpcml.linear.settings import LinearSettings
from hpcml.parallel.exchange import Exchange
from hpcml.parallel.ownership import Shard
from hpcml.parallel.stores import DenseStore
from hpcml.parallel.table import Table
from hpcml.runs.on_tables import TableJob
from hpcml.runs.snapshots import Snapshot, Stream, replicated

_SAMPLE_BYTES, _SAMPLE_PLACES = 2**18, 4
_RUN_ROWS = 100
_SCAN_CELLS = 2**19  # features times models, at a time
_SCALING = tuple(f"scaling_{name}" for name in Scaling._fields)
_HOPELESS = 10  # a mean loss, in the scaled units, in which predicting zero costs 1 or less


class _Prepared(NamedTuple):
    keys: np.ndarray  # of the batch's columns, and then the intercept's
    batch: Examples
    remarks: Counter[str]


class StreamLearner:
    """Making one is collective."""

    step_name = "batch"
    item_name = "bytes"

    def __init__(
        self,
        job: TableJob,
        settings: LinearSettings,
        other: TableInput | None,
        itinerary: Itinerary,
        exchange: Exchange,
    ) -> None:
        self._job = job
        self._world = job.world
        self._settings = settings
        self._itinerary = itinerary
        world, resumed = job.world, job.training.resumed
        self.items_per_step = world.size * max(
            piece.end - piece.begin for piece in itinerary.pieces
        )
        sample = self._settle_encoding()
        self._grid = Grid.of(vars(settings), job.encoding.classes)
        validation = job.validation(other)
        self._require_memory(sample)
        self._validation = job.convert(validation, job.examples)
        self._scan_rows = _SCAN_CELLS // self._grid.size + 1
        self._scaling = Scaling(*map(resumed.read, _SCALING)) if resumed else self._measure(sample)
        self._rules = ftrl.rules_of(self._grid, settings.step_size * self._scaling.rate)

        self._intercept_key = np.array([job.encoding.width])
        shard, width = Shard(job.encoding.width + 1, world.rank, world.size), 2 * self._grid.size
        self._store = DenseStore(shard.size, width, np.float32)
        self._table = Table(exchange, shard, self._store, settings.lockstep)
        # Each model's loss on rows before it saw them, and those rows' weight.
        self._progress, self._step = np.zeros(self._grid.size + 1), 0
        if resumed:
            self._restore(resumed)
        self._remarks = Counter[str]()
        self._unmixed = set[float]()  # classes that have had a batch to themselves
        self._batches = job.given.read(
            itinerary.own(), job.encoding.layout, self._prepare, world, job.threads
        )

    def _settle_encoding(self) -> list[Records]:
        """From a sample, unless only a pass of its own can tell. Returns this rank's sample."""
        job, world, sample = self._job, self._world, list[Records]()
        places = np.linspace(0, len(self._itinerary.pieces) - 1, _SAMPLE_PLACES).astype(int)
        # To reach a later place in a compressed file would take as long as a pass.
        places = places[:1] if any(is_packed(path) for path in job.given.files) else places
        pieces = [self._itinerary.pieces[place] for place in np.unique(places)]
        pieces = [
            piece._replace(end=min(piece.end, piece.begin + _SAMPLE_BYTES)) for piece in pieces
        ]
        job.reading(job.given)
        with world.together():
            if world.is_root or not job.given.files:
                sample += job.read(job.given, pieces, lambda records: records)
        is_enough = job.layout.kind != "libsvm" and self._settings.categories != "one-hot"
        if not (is_enough and job.try_encoding(sample)):
            job.settle_encoding(None, hashed=True)
        return sample

    def _require_memory(self, sample: list[Records]) -> None:
        """For the rank's share of the state, the validation rows, and the batches on their way.

        A batch's size is part of the model, so it cannot follow the budget.
        """
        job, encoding, models = self._job, self._job.encoding, self._grid.size
        reading, seen = job.reading(job.given), Extent()
        for records in sample:
            seen.add(records)
        cells_a_row = max(self._world.allgather(seen.encoded_cells(encoding) / max(seen.rows, 1)))
        piece_bytes = max(piece.end - piece.begin for piece in self._itinerary.pieces)
        rows = max(
            (each.rows * max(each.grain, piece_bytes) for each in reading.densities), default=0
        )

        def features_in(cells: float) -> float:
            return min(cells or encoding.width, encoding.width)

        copies = 3 if self._world.size == 1 else 6  # of a batch's state, with its deltas
        held = 8 * models * (encoding.width // self._world.size + 1)
        held += int(features_in(rows * cells_a_row) * (64 + 8 * copies * models))
        if (validation := job.validation_extent).rows:
            cells = validation.encoded_cells(encoding)
            held += validation.encoded_bytes(encoding) + 16 * cells
            held += int(features_in(cells) * 8 * (1 + models))
        what = f"{models:,} model(s) of {encoding.width:,} slots"
        job.require(held, what, reading.working_bytes(piece_bytes))

    def _measure(self, sample: list[Records]) -> Scaling:
        job, settings = self._job, self._settings
        with self._world.together():
            own = [job.examples(records) for records in sample if records.numbers.rows]
        is_dense = all(records.numbers.is_dense for records in sample)
        batches = [batch for some in self._world.gather(own) for batch in some]
        numeric = job.encoding.layout.width * is_dense
        return self._world.on_root(
            lambda: Scaling.of(batches, numeric, self._grid.loss, settings.intercept)
        )

    def _prepare(self, records: Records) -> _Prepared:
        check(records, self._job.layout)
        batch = self._job.examples(records)
        features, matrix = batch.matrix.compacted()
        batch = self._scaling.scaled(batch._replace(matrix=matrix), features)
        return _Prepared(np.append(features, self._intercept_key), batch, records.remarks)

    def step(self, step: int) -> None:
        keys = np.zeros(0, np.int64)
        deltas = np.zeros((0, self._store.width), np.float32)
        self._step = step
        self._job.budget.trim()
        if prepared := next(self._batches, None):
            keys, batch, remarks = prepared
            self._check_order(batch.targets)
            state, ranks = self._table.get(keys).values, self._itinerary.busy_ranks(step)
            learn = partial(ftrl.learn, batch, state, self._rules, self._settings.intercept, ranks)
            [(deltas, losses)] = self._world.compute([learn])
            if self._itinerary.is_first_pass(step):
                self._progress += [*losses, batch.weights.sum()]
                self._remarks += remarks
        self._table.add(keys, DenseRows(deltas))

    def _check_order(self, targets: np.ndarray) -> None:
        """A stream that is sorted by its classes would leave a model of the last one."""
        if self._job.encoding.classes and len(targets) >= _RUN_ROWS and not np.ptp(targets):
            self._unmixed.add(targets[0])
            if len(self._unmixed) > 1:
                raise InputError(
                    "The rows come in long runs of one class, from which ftrl cannot learn. "
                    "Shuffle them, or give --solver lbfgs."
                )

    def evaluate(self) -> dict[str, float]:
        name = "validation_loss" if self._has_validation() else "progressive_loss"
        return {name: float(self._losses().min())}

    def state(self) -> Mapping[str, Stream]:
        if self._step == self._itinerary.steps:
            tell(self._remarks, self._world)
        whole = {"validation_losses": (losses := self._losses()), "objectives": losses * np.nan}
        whole |= {
            "intercepts": self._intercepts(),
            "progress": self._world.sum(self._progress.copy()),
        }
        whole |= dict(zip(_SCALING, self._scaling, strict=True))
        whole["pieces_done"] = np.array([self._itinerary.done_after(self._step)])
        self._world.barrier()
        touched = sum(len(rows) for rows in self._touched())
        values, shard = self._store.values, self._table.shard
        weights = (self._plain(shard.keys_of(rows), values[rows]) for rows in self._touched())
        return replicated(whole, self._world) | {
            "features": Stream((touched,), np.int64, map(shard.keys_of, self._touched())),
            "weights": Stream((touched, self._grid.size), np.float64, weights),
            "state": Stream(
                (touched, self._store.width), np.float32, map(values.__getitem__, self._touched())
            ),
        }

    def _restore(self, snapshot: Snapshot) -> None:
        """Each rank reads some of the files, and sends the rows to their new owners."""
        world = self._world
        if world.is_root:
            self._progress = snapshot.read("progress")
        total = snapshot.rows("features")
        for first in range(0, total, self._scan_rows * world.size):
            begin = min(first + world.rank * self._scan_rows, total)
            parts = [
                snapshot.read(name, begin, min(begin + self._scan_rows, total))
                for name in ("features", "state")
            ]
            self._table.add(parts[0], DenseRows(parts[1]))

    def _touched(self) -> Iterator[np.ndarray]:
        """The local numbers of the rows that have learned anything, in batches."""
        for first in range(0, len(self._store.values), self._scan_rows):
            pairs = self._store.values[first : first + self._scan_rows].view(np.uint64)
            yield first + np.flatnonzero(pairs[:, 0] if pairs.shape[1] == 1 else pairs.any(axis=1))

    def _plain(self, keys: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The weights of the features as they are given. The intercept is saved apart."""
        factors = self._scaling.units[1] / self._scaling.of_features(keys)[1]
        return (
            ftrl.weights_of(state, self._rules) * (factors * (keys != self._intercept_key))[:, None]
        )

    def _weights(self, keys: np.ndarray) -> np.ndarray:
        weights = np.empty((len(keys), self._grid.size))
        for first in range(0, len(keys), self._scan_rows):
            some = keys[first : first + self._scan_rows]
            weights[first : first + len(some)] = self._plain(some, self._table.get(some).values)
        return weights

    def _intercepts(self) -> np.ndarray:
        scaling, (centre, unit, *_) = self._scaling, self._scaling.units
        [own] = ftrl.weights_of(
            self._table.get(self._intercept_key).values, self._rules, penalised=False
        )
        centres = scaling.centre_and_excess[:, 0]
        return (
            centre
            + unit * own
            - centres[centres != 0] @ self._weights(scaling.features[centres != 0])
        )

    def _has_validation(self) -> bool:
        return any(self._world.allgather(bool(self._validation)))

    def _losses(self) -> np.ndarray:
        """For each pair of penalties: on the validation rows, or on rows before they were seen."""
        *sums, weight = self._world.sum(self._progress.copy())
        scaled = np.array(sums) / (weight or 1)
        with self._world.together():
            if not (scaled < _HOPELESS).all():
                raise diverged()
        if not self._has_validation():
            return self._grid.by_pair(scaled) * self._scaling.units[1] ** 2
        used = [batch.matrix.compacted()[0] for batch in self._validation]
        keys = np.unique(np.concatenate([self._intercept_key, *used]))
        keys = keys[(keys >= 0) & (keys < self._intercept_key)]
        projection = Projection([(keys, self._weights(keys))], self._intercepts())
        return self._grid.mean_losses(projection, self._validation, self._world)
