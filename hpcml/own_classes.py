"""Classes that a user names in a setting. A name that was read from a run never gets here."""

import hashlib
import sys
from importlib import import_module, machinery, util
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from hpcml.errors import InputError


def import_class(name: str, protocol: type) -> Any:
    """`module:Class`, where the module may be in the current folder, or `path/to/file.py:Class`."""
    try:
        found = getattr(_module_of(name), name.rpartition(":")[2])
    except AttributeError as error:
        raise InputError(f"{name} cannot be imported: {error}") from None
    members = {*vars(protocol), *protocol.__annotations__}
    if missing := sorted(each for each in members if each[0] != "_" and not hasattr(found, each)):
        raise InputError(f"{name} is no {protocol.__name__}: it lacks {', '.join(missing)}.")
    return found


def source_checksum(name: str) -> str:
    """Of the file that defines a class, named as for `import_class`. Empty if there is none."""
    file = getattr(_module_of(name), "__file__", None)
    is_program = name.startswith("__main__:")  # which is edited between jobs, as to raise `sweeps`
    return (
        "" if is_program or not file else hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]
    )


def _module_of(name: str) -> ModuleType:
    place = name.rpartition(":")[0]
    file = Path(place if place.endswith(".py") else f"{place}.py")
    is_file = place.endswith(".py") or (place.isidentifier() and file.is_file())
    folder = str(file.parent.resolve() if is_file else Path.cwd())
    sys.path.insert(0, folder)
    try:
        return _import_file(file.resolve()) if is_file else import_module(place)
    except (ImportError, OSError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be imported: {error}") from None
    finally:
        sys.path.remove(folder)


def _import_file(file: Path) -> ModuleType:
    """Under a name made of its place and its text, so that files of one name stay apart."""
    if getattr(imported := sys.modules.get(file.stem), "__file__", None) == str(file):
        return cast(ModuleType, imported)  # by the program itself
    text = file.read_bytes()
    name = f"{file.stem}_{hashlib.sha256(bytes(file) + text).hexdigest()[:12]}"
    if name not in sys.modules:
        module = util.module_from_spec(machinery.ModuleSpec(name, None, origin=str(file)))
        module.__file__, sys.modules[name] = str(file), module
        try:
            exec(compile(text, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
