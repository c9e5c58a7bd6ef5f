"""Classes that a user names in a setting. A name that was read from a run never gets here."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from hpcml.errors import InputError


def import_class(name: str, protocol: type) -> Any:
    """`module:Class`, where the module may be in the current folder, or `path/to/file.py:Class`."""
    place, _, attribute = name.rpartition(":")
    is_file = place.endswith(".py")
    folder, module = (Path(place).parent, Path(place).stem) if is_file else (Path(), place)
    sys.path.insert(0, str(folder.resolve()))
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be imported: {error}") from None
    finally:
        sys.path.remove(str(folder.resolve()))
    members = {*vars(protocol), *protocol.__annotations__}
    if missing := sorted(each for each in members if each[0] != "_" and not hasattr(found, each)):
        raise InputError(f"{name} is no {protocol.__name__}: it lacks {', '.join(missing)}.")
    return found
