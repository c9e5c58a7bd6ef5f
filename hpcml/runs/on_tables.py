"""A run that learns from tables. It keeps their encoding and fingerprint, and not their rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from hpcml.data.tabular.encoding import Encoding
from hpcml.data.tabular.inputs import Piece, TableInput
from hpcml.data.tabular.records import Layout, Records, Task, tell
from hpcml.data.tabular.rows import Examples
from hpcml.data.tabular.settings import ColumnSettings, FeatureSettings
from hpcml.data.tabular.survey import Survey, check
from hpcml.errors import InputError
from hpcml.parallel import resources
from hpcml.parallel.world import World
from hpcml.runs.folder import Training
from hpcml.runs.saved import Saved
from hpcml.runs.settings import RunSettings

T = TypeVar("T")

MAX_LEVELS, _AUTO_LEVELS = 2_000_000, 100_000  # of all categorical columns together


def task_of(loss: str) -> Task:
    return "regression" if loss == "squared" else "classification"


class SavedOfTable(Saved):
    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.from_saved(self.run.manifest["encoding"])


class TableJob:
    """Reads a job's rows. Its calls are collective unless they say otherwise."""

    encoding: Encoding  # from `load` or `settle_encoding` on

    def __init__(
        self, training: Training, given: TableInput, settings: RunSettings, task: Task, world: World
    ) -> None:
        assert isinstance(settings, ColumnSettings)
        self.training, self.given, self.task, self.world = training, given, task, world
        self.threads = resources.usable_threads(settings.threads, world)
        self.budget = resources.memory_budget(settings.memory, world)
        self._features = settings if isinstance(settings, FeatureSettings) else None
        fingerprint = given.fingerprint(world, self.threads) if training.is_kept else ""
        size = sum(given.sizes) if given.files else sum(world.allgather(sum(given.sizes)))
        training.take_data(fingerprint, f"{size:,} bytes, whose checksum differs.", {})
        self.layout = world.on_root(partial(self._find_layout, settings))

    def _find_layout(self, settings: ColumnSettings) -> Layout:
        layout = self.given.sources[0].layout(settings, self.task)
        layout.hash_bits = self._features.hash_bits if self._features else 0
        return layout

    def load(self) -> list[Records]:
        """This rank's rows, in memory."""
        loaded: list[Records] = []
        self.settle_encoding(self.given.own_pieces(self.world, self.threads), loaded)
        return loaded

    def settle_encoding(
        self, pieces: list[Piece], kept: list[Records] | None, hashed: bool = False
    ) -> None:
        """From the pieces that the ranks name. With `hashed`, `auto` hashes the categories."""
        categories = self._features.categories if self._features else "one-hot"
        most = {"one-hot": MAX_LEVELS, "auto": 0 if hashed else _AUTO_LEVELS, "hash": 0}[categories]
        with self.world.together():
            own = Survey.join(self._surveys(pieces, kept, most), most)
        self._adopt(Survey.join(self.world.allgather(own), most), most, is_whole=True)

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
            if survey.n_levels > most == MAX_LEVELS:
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

    def _surveys(
        self, pieces: list[Piece], kept: list[Records] | None, most: int
    ) -> Iterator[Survey]:
        def surveyed(records: Records) -> tuple[Records, Survey]:
            return records, Survey.of(records, self.layout, self.task, most)

        held = 0
        for records, survey in self.given.read(
            pieces, self.layout, surveyed, self.world, self.threads
        ):
            if kept is not None and survey.rows:
                kept.append(records)
                self.need_memory(held := held + records.nbytes, "a rank's rows")
            yield survey

    def need_memory(self, size: int, what: str) -> None:
        """Local."""
        if size > self.budget:
            raise resources.too_little(self.budget, what, size, "use more hosts")

    def validation(self, given: TableInput) -> list[Records]:
        """This rank's share of other labelled rows, in memory."""

        def checked(records: Records) -> Records:
            check(records, self.layout)
            return records

        with self.world.together():
            pieces = given.own_pieces(self.world, self.threads)
            loaded = list(
                given.read(pieces, self.encoding.layout, checked, self.world, self.threads)
            )
        rows = sum(self.world.allgather(sum(records.numbers.rows for records in loaded)))
        with self.world.together():
            if not rows:
                raise InputError("The validation data has no rows.")
        return loaded

    def convert(self, loaded: list[Records], convert: Callable[[Records], T]) -> list[T]:
        """On the threads. `loaded` is emptied as it goes, so that its memory can be freed."""

        def tasks() -> Iterable[Callable[[], tuple[T, Counter[str]]]]:
            while loaded:
                yield partial(lambda records: (convert(records), records.remarks), loaded.pop(0))

        with self.world.together():
            done = list(self.world.ahead(tasks(), self.threads))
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
