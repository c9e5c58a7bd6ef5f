"""A run that learns from tables. It keeps their encoding and fingerprint, and not their rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

import numpy as np
import xxhash

from hpcml.data.distinct import DistinctCounter
from hpcml.data.tabular.encoding import Encoding
from hpcml.data.tabular.extent import Extent
from hpcml.data.tabular.inputs import Piece, Reading, TableInput
from hpcml.data.tabular.records import Layout, Records, Task, tell
from hpcml.data.tabular.rows import Examples, Rows
from hpcml.data.tabular.settings import ColumnSettings, FeatureSettings
from hpcml.data.tabular.survey import Survey, check
from hpcml.errors import InputError
from hpcml.parallel import resources
from hpcml.parallel.budget import Budget, need_for, release_freed_memory
from hpcml.parallel.world import World
from hpcml.runs.saved import Saved
from hpcml.runs.settings import RunSettings
from hpcml.runs.training import Training

T = TypeVar("T")

_LOSSES = {"loss", "objective", "progressive_loss"}
MAX_LEVELS, _AUTO_LEVELS = 2_000_000, 100_000  # of all categorical columns together
_USUAL_BUFFERS = 2**25  # of a reader, for which FIXED_BYTES has room


def task_of(loss: str) -> Task:
    return "regression" if loss == "squared" else "classification"


class SavedOfTable(Saved):
    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.from_saved(self.run.manifest["encoding"])

    def require_memory(self, model_bytes: int, memory: int | None, world: World) -> None:
        """Collective. For a command that holds the model, and reads no table."""
        Budget(memory, world).require(need_for(self.encoding.nbytes + model_bytes), "this model")


class TableJob:
    """Reads a job's rows. Its calls are collective unless they say otherwise.

    Rows that outgrow the memory are let go, and the rest are only counted. So a learner must call
    `require` before it uses any, and can then name the need of the whole job.
    """

    encoding: Encoding  # from `load` or `settle_encoding` on

    def __init__(
        self, training: Training, given: TableInput, settings: RunSettings, task: Task, world: World
    ) -> None:
        assert isinstance(settings, ColumnSettings)
        self.training, self.given, self.task, self.world = training, given, task, world
        self.threads = resources.usable_threads(settings.threads, world)
        self.budget = Budget(settings.memory, world)
        self.extent, self.validation_extent = Extent(), Extent()  # of this rank's rows
        self._kept: list[list[Records]] = []
        self._readings: dict[int, Reading] = {}
        self._least_working, self._unread_columns = 0.0, 0
        self._n_levels, self._level_bytes = 0, 0.0
        self._features = settings if isinstance(settings, FeatureSettings) else None
        fingerprint = given.fingerprint(world, self.threads) if training.is_kept else ""
        size = sum(given.sizes) if given.files else sum(world.allgather(sum(given.sizes)))
        training.take_data(fingerprint, f"{size:,} bytes, whose checksum differs.", {})
        self.layout = world.on_root(partial(self._find_layout, settings))
        training.take_fingerprint("data", self._checksum_of(given.form))
        if training.old:
            self._refuse_other_columns(Layout(**training.old["encoding"]["layout"]))

    def take_validation(self, given: TableInput | None) -> None:
        """Refuse other validation data than the run's, since that decides which model is kept."""
        training, fingerprint = self.training, None
        if given and training.is_kept:
            fingerprint = [
                given.fingerprint(self.world, self.threads),
                self._checksum_of(given.form),
            ]
        if training.old and training.resumed and training.old["version"] == 1:
            # It has no such fingerprint, but its metrics show whether it had any such data.
            steps = training.resumed.manifest["metrics"]["steps"]
            was_scored = any(len(row.keys() & _LOSSES) for row in steps)
            if was_scored and not any("validation_loss" in row for row in steps):
                training.old["fingerprints"]["validation data"] = None
        training.take_fingerprint("validation data", fingerprint)

    def _checksum_of(self, own: str) -> str:
        """Of all ranks' texts. Ranks that read files have none."""
        return xxhash.xxh3_64_hexdigest("".join(self.world.allgather(own)).encode())

    def _refuse_other_columns(self, old: Layout) -> None:
        """The same files can be read otherwise, as with another --header or --id-column."""
        with self.world.together():
            if (old.kind, old.order, old.label) != (
                self.layout.kind,
                self.layout.order,
                self.layout.label,
            ):
                raise self.training.refusal("other columns")

    def _find_layout(self, settings: ColumnSettings) -> Layout:
        layout = self.given.sources[0].layout(settings, self.task)
        layout.hash_bits = self._features.hash_bits if self._features else 0
        return layout

    def load(self) -> list[Records]:
        """This rank's rows, in memory."""
        self._kept.append(loaded := list[Records]())
        self.settle_encoding(loaded)
        return loaded

    def reading(self, given: TableInput) -> Reading:
        """How this rank reads its share of the training or the validation rows.

        Parquet's reader holds pages of every column. If those alone do not fit, the job will be
        refused, and from then on `read` gives only the first of the numeric columns.
        """
        if id(given) not in self._readings:
            reading = given.own_pieces(self.budget, self.world, self.threads)
            self._readings[id(given)] = reading
            self._least_working = max(self._least_working, reading.working_bytes())
            buffers = max((density.buffers for density in reading.densities), default=0)
            if not self.budget.fits(need_for(0, buffers) if buffers > _USUAL_BUFFERS else 0):
                self._unread_columns = len(self.layout.numeric[1:])
        return self._readings[id(given)]

    def read(
        self, given: TableInput, pieces: list[Piece], then: Callable[[Records], T]
    ) -> Iterator[T]:
        """Local. See `reading`, which must have been called."""
        layout = self.encoding.layout if given is not self.given else self.layout
        if self._unread_columns:
            layout = replace(layout, numeric=layout.numeric[:1])
        for result in given.read(pieces, layout, then, self.world, self.threads):
            yield result
            self.budget.trim()

    def settle_encoding(self, kept: list[Records] | None, hashed: bool = False) -> None:
        """In one pass over the input. With `hashed`, `auto` hashes the categories."""
        categories = self._features.categories if self._features else "one-hot"
        most = {"one-hot": MAX_LEVELS, "auto": 0 if hashed else _AUTO_LEVELS, "hash": 0}[categories]
        surveys = self._surveys(self.reading(self.given), kept, most)
        with self.world.together():
            own = Survey.join(islice(surveys, 1), most)
        self._level_bytes = max(self.world.allgather(own.level_bytes(self.world.size)))
        room = self.budget.bytes - need_for(0) - self.budget.working
        fitting = min(most, max(int(room / self._level_bytes), _AUTO_LEVELS))
        with self.world.together():
            for survey in surveys:
                own.add(survey, fitting)
                self._n_levels = own.n_levels
        whole = Survey.join(self.world.allgather(own), fitting)
        self._n_levels = whole.n_levels
        if fitting < min(whole.n_levels, most):  # the job will be refused: this says by how much
            self._n_levels = max(self._count_levels(), whole.n_levels)
        self._adopt(whole, most, is_whole=True)

    def try_encoding(self, sample: list[Records]) -> bool:
        """With hashed categories, from a sample that has two classes or needs none."""
        with self.world.together():
            own = [Survey.of(records, self.layout, self.task, 0) for records in sample]
        survey = Survey.join(self.world.allgather(Survey.join(own, 0)), 0)
        is_telling = survey.rows > 0 and len(survey.classes) in (0, 2)
        if is_telling:
            self._adopt(survey, 0, is_whole=False)
        return is_telling

    def _adopt(self, survey: Survey, most: int, is_whole: bool) -> None:
        with self.world.together():
            if self._n_levels > most == MAX_LEVELS:
                widest = self.layout.categorical[np.argmax(list(map(len, survey.levels)))]
                mend = " or --categories hash" if self._features else ""
                raise InputError(
                    f"There are over {most:,} categories. Give --ignore {widest}{mend}."
                )
            crosses = list((self._features and self._features.crosses) or ())
            is_hashed = not most or survey.n_levels > most
            self.encoding = Encoding.of(self.layout, survey, self.task, crosses, is_hashed)
        # Another number of ranks would round the means otherwise.
        if self.training.resumed and self.training.old:
            self.encoding = Encoding.from_saved(self.training.old["encoding"])
        self.training.manifest["encoding"] = self.encoding.saved()
        summary = self._summary(f"{survey.rows:,} rows" if is_whole else "streamed rows")
        self.training.manifest["data"]["summary"] = summary
        self.world.note(f"Table: {summary}")

    def _surveys(self, reading: Reading, kept: list[Records] | None, most: int) -> Iterator[Survey]:
        def surveyed(records: Records) -> tuple[Records, Survey]:
            return records, Survey.of(records, self.layout, self.task, most)

        for records, survey in self.read(self.given, reading.pieces, surveyed):
            if kept is not None and survey.rows:
                self._keep(records, kept, self.extent)
            yield survey

    def _keep(self, records: Records, kept: list[Records], extent: Extent) -> None:
        """Local."""
        extent.add(records, self._unread_columns)
        kept.append(records)
        if self.need(0) > self.budget.bytes:
            for each in self._kept:
                each.clear()

    def validation(self, given: TableInput | None) -> list[Records]:
        """This rank's share of other labelled rows, in memory."""

        def checked(records: Records) -> Records:
            check(records, self.layout)
            return records

        if given is None:
            return []
        self._kept.append(loaded := list[Records]())
        pieces = self.reading(given).pieces
        with self.world.together():
            for records in self.read(given, pieces, checked):
                self._keep(records, loaded, self.validation_extent)
        rows = sum(self.world.allgather(self.validation_extent.rows))
        with self.world.together():
            if not rows:
                raise InputError("The validation data has no rows.")
        return loaded

    def need(self, held: float, working: float = 0) -> int:
        """Local. The budget for a learner that holds so many bytes at its peak, with its rows."""
        held = max(held, self.extent.bytes + self.validation_extent.bytes)
        return need_for(
            held + self._n_levels * self._level_bytes, max(working, self._least_working)
        )

    def fits(self, held: float) -> bool:
        return self.budget.fits(self.need(held))

    def require(self, held: float, what: str, working: float = 0) -> None:
        self.budget.require(self.need(held, working), what, "use more hosts")

    def require_for_examples(
        self, model_bytes: Callable[[int, bool], float], width: int = 0
    ) -> None:
        """For a learner that holds its `Rows`, and `model_bytes(features, is_dense)` beside them.

        Call it before they are made, and again with their `width`. Sparse rows' features are not
        known before, and are counted in a pass of their own only if a refusal is certain.
        """
        encoding = self.encoding
        cells = max(self.world.allgather(self.extent.encoded_cells(encoding)))
        rows = sum(each.encoded_bytes(encoding) for each in (self.extent, self.validation_extent))

        def held(features: int) -> float:
            finding = Rows.bytes_to_make(encoding.width, cells)
            return rows + max(model_bytes(features, not cells), model_bytes(0, True) + finding)

        features = width or (0 if cells else encoding.width)
        if not (features or self.fits(held(0))):
            features = self._count_features()
        self.require(held(features), f"the rows and a model of {features:,} features")

    def _count_features(self) -> int:
        """Those that any row has. Categories that the survey had no room for count too."""
        known = sum(map(len, self.encoding.levels or ()))
        unknown = self._n_levels - known if self.encoding.levels else 0
        return (
            self._unread_columns
            + unknown
            + self._count_distinct(lambda records: [self.encoding.matrix(records).columns])
        )

    def _count_levels(self) -> int:
        def hashes(records: Records) -> list[np.ndarray]:
            columns = enumerate(records.categories)
            return [coded.levels.spans().hashes() + np.uint64(number) for number, coded in columns]

        return self._count_distinct(hashes)

    def _count_distinct(self, values_of: Callable[[Records], list[np.ndarray]]) -> int:
        """In a further pass over the input, for a job that will be refused."""
        for kept in self._kept:
            kept.clear()
        counter, pieces = DistinctCounter(), self.reading(self.given).pieces
        with self.world.together():
            for arrays in self.read(self.given, pieces, values_of):
                for values in arrays:
                    counter.add(values)
        return counter.count_on_all(self.world)

    def convert(self, loaded: list[Records], convert: Callable[[Records], T]) -> list[T]:
        """On the threads. `loaded` is emptied as it goes, so that its memory can be freed."""

        def tasks() -> Iterable[Callable[[], tuple[T, Counter[str]]]]:
            while loaded:
                self.budget.trim()
                yield partial(lambda records: (convert(records), records.remarks), loaded.pop(0))

        with self.world.together():
            done = list(self.world.ahead(tasks(), self.threads))
        release_freed_memory()
        tell(sum((remarks for _, remarks in done), Counter()), self.world)
        return [result for result, _ in done]

    def examples(self, records: Records) -> Examples:
        """Local."""
        rows = records.numbers.rows
        targets = self.encoding.targets(records) if self.task else np.zeros(rows)
        weights = np.ones(rows) if records.weights is None else records.weights
        return Examples(self.encoding.matrix(records), targets, weights)

    def _summary(self, rows: str) -> str:
        layout, classes = self.encoding.layout, self.encoding.classes
        columns = "hashed features" if layout.kind == "vw" else f"{layout.width:,} numeric columns"
        parts = [rows, columns]
        if layout.categorical:
            shown = ", ".join(layout.categorical[:5] + ["..."] * (len(layout.categorical) > 5))
            how = "hashed" if self.encoding.levels is None else "categorical"
            parts.append(f"{len(layout.categorical):,} {how} ({shown!r:.100})")
        if classes:
            parts.append(
                f"classes {classes!r:.60}" if len(classes) < 6 else f"{len(classes)} classes"
            )
        return ", ".join(parts) + "."
