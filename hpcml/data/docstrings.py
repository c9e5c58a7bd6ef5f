"""Real text that every installation has: the docstrings of Python and of hpcml's dependencies."""

import ast
import re
import sysconfig
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("numpy", "scipy", "sklearn", "numba", "h5py", "click")
_NOT_PROSE = {"test", "tests", "site-packages", "idlelib", "lib2to3", "encodings", "pydoc_data"}
_MIN_WORDS = 25


def source_files() -> list[Path]:
    specs = filter(None, map(find_spec, _PACKAGES))
    roots = [
        Path(sysconfig.get_path("stdlib")),
        *(Path(spec.origin or "").parent for spec in specs),
    ]
    return [
        path
        for root in roots
        for entry in sorted(root.iterdir())
        if entry.name not in _NOT_PROSE
        for path in (sorted(entry.rglob("*.py")) if entry.is_dir() else [entry])
        if path.suffix == ".py" and _NOT_PROSE.isdisjoint(path.relative_to(root).parts)
    ]


def docstrings(path: Path) -> Iterator[str]:
    """The longer ones in a Python file, each as one line, without examples and markup."""
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(path.read_bytes())
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    for node in (module, *module.body, *(member for each in classes for member in each.body)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            text = re.split(r">>>|\n(?:Examples|References)\n", ast.get_docstring(node) or "")[0]
            prose = re.sub(
                r"^.*\n-{3,}$|^\S.* : .*$|`+[^`]*`+|:\w+:|\.\. \w+::", " ", text, flags=re.M
            )
            if len(words := prose.split()) >= _MIN_WORDS:
                yield " ".join(words)
