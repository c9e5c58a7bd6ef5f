"""Tables with named columns, by way of Arrow: which column is what, and their records."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hpcml.data.header import listed, named
from hpcml.data.tabular.records import Layout, Records, Task, other_kind
from hpcml.data.tabular.settings import ColumnSettings
from hpcml.data.tabular.vectors import as_categories, as_numbers, as_texts, is_numeric
from hpcml.errors import InputError, log
from hpcml.kernels.matrix import Matrix, narrowed

LABEL_NAMES = ("label", "target", "y", "class", "click")
UNNAMED = " unnamed "  # starts the name of a column after the last that the header names
_NUMBER = re.compile(r"[-+(\u2212$€£ ]*\.?\d[\d.,'/: ]*([eE][-+]?\d+)?[%)$€£ ]*")


class NamedSource:
    """A subclass gives `sample`, and reads Arrow tables for `records`."""

    name: str
    always_categorical: Sequence[str] = ()
    has_own_labels = False  # which are then not among the columns

    @property
    def sample(self) -> pa.Table:
        """The first rows, or none if the types do not depend on them."""
        raise NotImplementedError

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys(self.sample.column_names)

    def layout(self, settings: ColumnSettings, task: Task) -> Layout:
        names, layout = self.sample.column_names, Layout("named")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{self.name} has more than one column {repeated[0]!r}. Rename them.")
        left_out = [self.column(name, "--ignore") for name in settings.ignore or ()]
        if self.has_own_labels:
            layout.label = "y" if task else None
        elif task:
            layout.label = self._label(getattr(settings, "label", None))
            kind = self.sample.schema.field(layout.label).type
            layout.label_is_text = task == "classification" and (
                kind == pa.bool_() or not is_numeric(kind)
            )
            left_out.append(layout.label)
        elif labels := named(names, *LABEL_NAMES[:2]):
            log.info(f"{self.name}: the column {labels[0]!r} is left out, as a label.")
            left_out += labels
        if weight := getattr(settings, "weight", None):
            layout.weight = self.column(weight, "--weight")
        layout.id = self.id_column(settings.id_column, layout.label)
        left_out += [*self._index_columns(), layout.weight or "", layout.id or ""]
        left_out += [name for name in names if name.startswith(UNNAMED)]

        crossed = [
            name for cross in getattr(settings, "crosses", None) or () for name in cross.split("*")
        ]
        categories = {self.column(name, "--crosses") for name in crossed}
        categories |= {self.column(name, "--categorical") for name in settings.categorical or ()}
        for column in self.sample.schema:
            if column.name in left_out:
                continue
            if column.name in categories or column.name in self.always_categorical:
                layout.categorical.append(column.name)
            elif is_numeric(column.type):
                layout.numeric.append(column.name)
            else:
                self._check_text(column.name)
                layout.categorical.append(column.name)
        layout.width = len(layout.numeric)
        layout.order = [name for name in names if name not in left_out]
        if not (layout.numeric or layout.categorical):
            raise InputError(f"{self.name} has no column to learn from. It has {listed(names)}.")
        return layout

    def adapted(self, layout: Layout) -> Layout:
        """Columns are matched by name. A model of a matrix takes them in their order."""
        if layout.kind in ("libsvm", "vw"):
            raise other_kind(self.name, "named", layout)
        own = replace(layout, id=self.id_column(layout.id, layout.label))
        if layout.label and not self.has_own_labels:
            own.label = self.column(layout.label, "--label")
        if layout.weight:
            own.weight = next(iter(named(self.sample.column_names, layout.weight)), None)
        if layout.kind == "matrix":
            others = [own.id, *named(self.sample.column_names, *LABEL_NAMES[:2])]
            own.numeric = [name for name in self.sample.column_names if name not in others]
            if len(own.numeric) != layout.width:
                raise InputError(
                    f"{self.name} has {len(own.numeric)} features, and the model {layout.width}."
                )
        else:
            own.numeric = [self.column(name) for name in layout.numeric]
            own.categorical = [self.column(name) for name in layout.categorical]
        return own

    def column(self, wanted: str, option: str | None = None) -> str:
        found = [wanted] if wanted in self._names else named(list(self._names), wanted.strip())
        if len(found) != 1:
            asker = f"{option} names" if option else "the model needs"
            raise InputError(
                f"{self.name} has no one column {wanted!r}, which {asker}. "
                f"It has {listed(self.sample.column_names)}."
            )
        return found[0]

    def id_column(self, given: str | None, label: str | None) -> str | None:
        if given:
            return self.column(given, "--id-column")
        found = [*named(self.sample.column_names, "id"), *self._index_columns()]
        return next((name for name in found if name != label), None)

    def _index_columns(self) -> list[str]:
        """Those that pandas wrote for its index."""
        stated = (self.sample.schema.pandas_metadata or {}).get("index_columns", [])
        return [name for name in self._names if name in ("", "Unnamed: 0") or name in stated]

    def _label(self, given: str | None) -> str:
        found = (
            [self.column(given, "--label")]
            if given
            else named(self.sample.column_names, *LABEL_NAMES)
        )
        if len(found) != 1:
            raise InputError(
                f"{self.name} has no clear column to predict. It has "
                f"{listed(self.sample.column_names)}. Name one with --label."
            )
        return found[0]

    def _check_text(self, name: str) -> None:
        """Numbers that are spelled oddly must not turn into categories unnoticed."""
        column = self.sample[name]
        if pa.types.is_nested(column.type):
            raise InputError(f"{self.name}: {name!r} holds {column.type}. Give --ignore {name}.")
        texts = [text for text in as_categories(column).levels.tolist() if text]
        numbers = [text for text in texts if _NUMBER.fullmatch(text)]
        if len(numbers) > max(0.8 * len(texts), 4):
            odd = next(
                (text for text in texts if not re.fullmatch(r"-?\d*\.?\d+([eE][-+]?\d+)?", text)),
                texts[0],
            )
            raise InputError(
                f"{self.name}: {name!r} looks like numbers or dates, but {odd!r:.40} is not read "
                f"as one. Write them as 1234.5 or 2020-12-31, or give --categorical {name}."
            )


def wanted_columns(layout: Layout) -> list[str]:
    others = [name for name in (layout.label, layout.weight, layout.id) if name is not None]
    return list(dict.fromkeys([*layout.numeric, *layout.categorical, *others]))


def records_of(table: pa.Table, layout: Layout, where: Callable[[int], str]) -> Records:
    def numbers(name: str) -> np.ndarray:
        try:
            return as_numbers(table[name])
        except pa.ArrowException as error:
            raise InputError(f"{where(0)} on: {name!r} must hold numbers ({error}).") from None

    by_column = np.empty((len(layout.numeric), len(table)))
    for values, name in zip(by_column, layout.numeric, strict=True):
        values[:] = numbers(name)
    records = Records(Matrix.dense(narrowed(by_column.T)), where)
    records.categories = [as_categories(table[name]) for name in layout.categorical]
    if layout.label is not None:
        is_text = layout.label_is_text
        records.labels = as_categories(table[layout.label]) if is_text else numbers(layout.label)
    if layout.weight:
        records.weights = numbers(layout.weight)
    if layout.id is not None:
        ids = as_texts(table[layout.id], {})
        records.ids = ids.levels.take(ids.codes)
    return records
