""".npy and HDF5 files: a matrix with its labels beside it, or named vectors."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcml.data.header import listed, named
from hpcml.data.tabular.arrays import ArraySource, Beside
from hpcml.data.tabular.records import Source
from hpcml.data.tabular.settings import FileSettings
from hpcml.errors import InputError


def open_npy(path: Path, settings: FileSettings) -> Source:
    array, size = _mapped(path), path.stat().st_size
    if array.dtype.names:
        return _columns(path, {name: array[name] for name in array.dtype.names})
    names = (getattr(settings, name, None) for name in ("label", "weight"))
    beside = Beside(*(name and _mapped(Path(name)) for name in names))
    return ArraySource(str(path), size, array, beside)


def open_hdf5(path: Path, settings: FileSettings) -> Source:
    try:
        file, names = h5py.File(path, "r", locking=False), list[str]()
        file.visit(names.append)
    except OSError as error:
        raise InputError(f"{path} cannot be read as HDF5: {error}") from None
    arrays = {name: file[name] for name in names if getattr(file[name], "shape", None)}
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if not matrices and len({len(array) for array in arrays.values()}) == 1:
        return _columns(path, arrays)
    matrices = named(matrices, "x", "features", "data") or matrices
    if len(matrices) != 1 or "pandas_type" in file[matrices[0]].parent.attrs:
        raise InputError(
            f"{path} must hold one matrix, or vectors of one length, but has {listed(names)}."
        )

    def vector(option: str, *usual: str) -> Any:
        given = getattr(settings, option, None)
        found = named(list(arrays), given) if given else named(list(arrays), *usual)
        if given and not found:
            raise InputError(f"{path} has no dataset {given!r}. It has {listed(list(arrays))}.")
        return arrays[found[0]] if len(found) == 1 else None

    beside = Beside(vector("label", "y", "label", "labels", "target"), vector("weight"))
    return ArraySource(str(path), path.stat().st_size, arrays[matrices[0]], beside)


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise InputError(f"{path} is missing. A .npy file's labels are in another one.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a whole .npy file of plain values: {error}") from None


def _columns(path: Path, vectors: dict[str, Any]) -> Source:
    from hpcml.data.tabular.columnar import Columns

    for name, vector in vectors.items():
        if isinstance(vector, h5py.Dataset) and h5py.check_string_dtype(vector.dtype):
            vectors[name] = vector.asstr(errors="replace")
    return Columns(str(path), path.stat().st_size, vectors, Beside())
