"""Nested lists and dictionaries of arrays, such as an optimiser's state, without pickle."""

import json
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcml.errors import InputError

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


def mapped(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """With `function` applied to all that is of that kind."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return type(value)({key: mapped(each, kind, function) for key, each in value.items()})
    if isinstance(value, list | tuple):
        return type(value)(mapped(each, kind, function) for each in value)
    return value


def as_bytes(value: Any) -> tuple[np.ndarray, list[np.ndarray]]:
    """An outline in JSON, and the arrays' bytes."""
    arrays: list[np.ndarray] = []

    def outline(value: Any) -> Any:
        name = type(value).__name__
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            arrays.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            return ["array", value.dtype.str, value.shape]
        if name in _SEQUENCES or name in _MAPPINGS:
            return [name, *map(outline, value.items() if name in _MAPPINGS else value)]
        if isinstance(value, np.generic | int | float | str | None):
            return value.item() if isinstance(value, np.generic) else value
        raise InputError(f"The state has a {name}, which a snapshot cannot hold without pickle.")

    return np.frombuffer(json.dumps(outline(value)).encode(), np.uint8), arrays


def from_bytes(text: np.ndarray, data: np.ndarray) -> Any:
    end = 0

    def built(outline: Any) -> Any:
        nonlocal end
        if not isinstance(outline, list):
            return outline
        name, *parts = outline
        if name == "array":
            array = np.frombuffer(data, parts[0], int(np.prod(parts[1])), end).reshape(parts[1])
            end += array.nbytes
            return array.copy()
        items = list(map(built, parts))
        return _SEQUENCES[name](items) if name in _SEQUENCES else _MAPPINGS[name](dict(items))

    return built(json.loads(text.tobytes()))
