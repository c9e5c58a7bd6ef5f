"""A setting is declared once, and serves the command line, the estimator and the run's manifest."""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, NamedTuple, Self

from hpcml.errors import InputError

_UNITS = "KMGT"
STALL_SECONDS = 900.0  # the default of every command and call that waits for other ranks


class Size(int):
    """A number of bytes, written as 4G, 512M or 1.5GiB."""

    def __new__(cls, value: Any) -> Self:
        match = re.fullmatch(rf"(\d+\.?\d*) *(?:([{_UNITS}])I?)?B?", str(value).upper())
        if not match:
            raise ValueError(f"{value!r} is not a size")
        power = _UNITS.index(match[2]) + 1 if match[2] else 0
        return super().__new__(cls, float(match[1]) * 1024**power)

    def __str__(self) -> str:
        """Rounded up to whole mebibytes."""
        return f"{math.ceil(self / 2**20)}M"


class Names(list[str]):
    """Given as a list, or as one text with commas."""

    def __init__(self, value: Any) -> None:
        items = value.split(",") if isinstance(value, str) else value
        super().__init__(filter(None, (str(item).strip() for item in items)))


class Numbers(list[float]):
    """Given as one number, as a list, or as one text with commas."""

    def __init__(self, value: Any) -> None:
        super().__init__(map(float, [value] if isinstance(value, Real) else Names(value)))
        if not self or not all(map(math.isfinite, self)):
            raise ValueError(f"{value!r} has no numbers")


_KINDS: dict[type, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool, "True or False"),
    str: ((str, PathLike), "text"),
    Size: ((str, Integral), "a size such as 4G or 512M"),
    Names: (Iterable, "a list of names"),
    Numbers: ((Iterable, Real), "one or more numbers"),
}


class Rule(NamedTuple):
    """What a setting takes. A `fixed` one defines the model, so a resumed run cannot change it."""

    kind: type
    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    fixed: bool = False
    metavar: str | None = None
    or_class: bool = False  # whether module:Class may stand in place of the choices

    def convert(self, name: str, value: Any) -> Any:
        accepted, wanted = _KINDS[self.kind]
        if self.choices:
            wanted = "one of " + ", ".join(self.choices) + ", or module:Class" * self.or_class
        elif self.high < math.inf:
            wanted += f" from {self.low:,} to {self.high:,}"
        elif self.low > -math.inf:
            wanted += f", at least {self.low:,}"
        refusal = InputError(f"{flag(name)} must be {wanted}, not {value!r}")
        if not isinstance(value, accepted):
            raise refusal
        try:
            value = self.kind(fspath(value) if isinstance(value, PathLike) else value)
        except ValueError:
            raise refusal from None
        numbers: Any = value if self.kind is Numbers else [value] if isinstance(value, Real) else []
        in_range = all(self.low <= number <= self.high for number in numbers)
        if not in_range or (
            self.choices and value not in self.choices and not self.names_class(value)
        ):
            raise refusal
        return value

    def names_class(self, value: Any) -> bool:
        return self.or_class and ":" in str(value)


def setting(default: Any, kind: type, help: str, **limits: Any) -> Any:
    """A field of a `Settings` dataclass. One whose default is None may be left out."""
    return dataclasses.field(default=default, metadata={"rule": Rule(kind, help, **limits)})


def restricted(settings: type["Settings"], name: str, *choices: str) -> Any:
    """An inherited setting, with fewer choices. The first is the default."""
    [rule] = (rule for other, _, rule in settings.rules() if other == name)
    return dataclasses.field(default=choices[0], metadata={"rule": rule._replace(choices=choices)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Settings:
    """Holds its values as given, as scikit-learn asks; `of` makes the checked copy."""

    @classmethod
    def rules(cls) -> Iterator[tuple[str, Any, Rule]]:
        """Each setting's name, default and rule."""
        for field in dataclasses.fields(cls):
            if "rule" in field.metadata:
                yield field.name, field.default, field.metadata["rule"]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """The settings among `values`, checked and converted."""
        checked = {}
        for name, default, rule in cls.rules():
            value = values.get(name, default)
            checked[name] = None if value is None and default is None else rule.convert(name, value)
        return cls(**checked)

    def fixed(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name, _, rule in self.rules() if rule.fixed}
