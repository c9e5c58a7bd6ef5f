"""Counter-based random numbers: a draw is a function of a key and an index, and has no state.

So a draw does not depend on which rank or thread makes it, and a snapshot stores no generator.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from hpcml.kernels.compile import inline


@register_jitable(forceinline=True)
def bits(key: Any, index: Any) -> Any:
    """64 random bits, which may serve as a further key: SplitMix64, on scalars or arrays."""
    x = np.uint64(key) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def key_of(*indices: Any) -> Any:
    """The key of the stream named by `indices`, such as (seed, sweep). Arrays broadcast."""
    key = np.uint64(0x243F6A8885A308D3)
    with np.errstate(over="ignore"):
        for index in indices:
            key = bits(key, index)
    return key


@register_jitable(forceinline=True)
def uniform(random_bits: Any) -> Any:
    """A float64 in [0, 1)."""
    return np.int64(random_bits >> np.uint64(11)) * 2.0**-53


@inline
def uniform32(random_bits: Any) -> Any:
    """A float32 in [0, 1)."""
    return np.float32(np.int32(random_bits >> np.uint64(40))) * np.float32(2.0**-24)


@inline
def below(random_bits: Any, limit: Any) -> Any:
    """An integer in [0, limit), for a limit below 2^32. It uses the low 32 bits alone."""
    return ((random_bits & np.uint64(0xFFFFFFFF)) * np.uint64(limit)) >> np.uint64(32)
