"""The two decorators that compile hpcml's loops, and the cache that keeps the machine code.

numba's own cache notices a change only in the file of the cached function, and mixes up the
entries of concurrent writers. So the folder is keyed on every kernel source and on the CPU, and
one process at a time compiles: the first rank does the work and the others load its result. Where
the user's cache is read-only or over its quota, new code goes to the host's temporary folder.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

from hpcml.locks import try_lock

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
    compile_anew = compiled.compile

    @global_compiler_lock
    def take_turns(signature: Any) -> Any:
        if signature in compiled.overloads:  # another thread was first
            return compiled.overloads[signature].entry_point
        caches = [_cache_in(folder, function) for folder in cache_folders()]
        if found := _load(compiled, caches, signature):
            return found
        with _turn_to_compile():
            if found := _load(compiled, caches, signature):
                return found
            entry_point = compile_anew(signature)
            for each in caches:
                with suppress(OSError):  # read-only, or full
                    each.save_overload(signature, compiled.overloads[tuple(signature)])
                    break
            return entry_point

    compiled.compile = take_turns
    return cast(Function, compiled)


def _load(compiled: Any, caches: list[Any], signature: Any) -> Any:
    for each in caches:
        # numba's public way to load first readies its whole compiler, which takes 0.4 s.
        with suppress(OSError):
            if loaded := each._load_overload(signature, compiled.targetctx):
                compiled.add_overload(loaded)
                return loaded.entry_point
    return None


def _cache_in(folder: Path, function: Callable[..., Any]) -> Any:
    """numba's cache of one function, in a folder that need not be writable."""

    class Locator(caching.UserProvidedCacheLocator):
        @classmethod
        def from_function(cls, *source: Any) -> Any:
            return cls(*source)

        def get_cache_path(self) -> str:
            return str(folder / function.__module__)

    class Entries(caching.CompileResultCacheImpl):
        _locator_classes = (Locator,)

    class Cache(caching.FunctionCache):
        _impl_class = Entries

    return Cache(function)


@contextmanager
def _turn_to_compile() -> Iterator[None]:
    """It polls, so that a rank that waits here is not taken for a stalled one."""
    with ExitStack() as stack:
        for folder in cache_folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(open(folder / "lock", "a"))
                while try_lock(lock) is False:
                    time.sleep(0.001)
                break
        yield


@cache
def cache_folders() -> list[Path]:
    """Under $HPCML_CACHE or the user's cache, and then under the host's temporary folder."""
    cpu = numba.config.CPU_NAME or binding.get_host_cpu_name()
    key = hashlib.sha256(f"{numba.__version__} {cpu} {numba.config.CPU_FEATURES}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"numba" in source or b"hpcml.kernels.compile" in source:
            key.update(source)
    users_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    roots = [Path(os.environ.get("HPCML_CACHE") or users_cache / "hpcml")]
    with suppress(OSError):
        spare = Path(tempfile.gettempdir(), f"hpcml-cache-{os.getuid()}")
        spare.mkdir(0o700, exist_ok=True)
        status = spare.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # its code will be run
            roots.append(spare)
    return [root / key.hexdigest()[:16] for root in roots]
