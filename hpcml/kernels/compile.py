"""The two decorators that compile hpcml's loops, and the cache that keeps the machine code.

numba's own cache notices a change only in the file of the cached function, and mixes up the
entries of concurrent writers. So the folder is keyed on every kernel source and on the CPU, and
one process at a time compiles: the first rank does the work and the others load its result.
"""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

# Without its runtime numba cannot allocate, and counts no references inside a loop.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def inline(function: Function) -> Function:
    """A named step of a kernel. It costs no call, and cannot be called from Python."""
    # A function may not return a view without the runtime, so numba must paste in such a one.
    when = "always" if function.__annotations__.get("return") is np.ndarray else "never"
    compiled = numba.njit(forceinline=True, inline=when, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, compiled(function))


def kernel(function: Function) -> Function:
    """A loop that Python calls. It releases the GIL, and works in arrays that it is given."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compile_or_load = compiled.compile

    @global_compiler_lock
    def take_turns(signature: Any) -> Any:
        if signature in compiled.overloads:  # another thread was first
            return compiled.overloads[signature].entry_point
        folder = cache_folder()
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        compiled.enable_caching()
        numba.config.CACHE_DIR = users_folder
        # numba's public way to load first readies its whole compiler, which takes 0.4 s.
        if loaded := compiled._cache._load_overload(signature, compiled.targetctx):
            compiled.add_overload(loaded)
            return loaded.entry_point
        with open(folder / "lock", "a") as lock:
            with suppress(OSError):  # some cluster file systems have no locks
                fcntl.lockf(lock, fcntl.LOCK_EX)
            return compile_or_load(signature)

    compiled.compile = take_turns
    return cast(Function, compiled)


@cache
def cache_folder() -> Path:
    """Under $HPCML_CACHE or the user's cache; for this process alone if that is read-only."""
    cpu = numba.config.CPU_NAME or binding.get_host_cpu_name()
    key = hashlib.sha256(f"{numba.__version__} {cpu} {numba.config.CPU_FEATURES}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"numba" in source or b"hpcml.kernels.compile" in source:
            key.update(source)
    users_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("HPCML_CACHE") or users_cache / "hpcml") / key.hexdigest()[:16]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="hpcml-"))
