"""The exponential and the logarithm, without branches or calls, so that loops over them vectorise.

They are good to about 1e-15, and give the same bits on every CPU.
"""

import math
from typing import Any

from numpy import float64, int64

from hpcml.kernels.compile import inline
from hpcml.kernels.vector import reinterpret

_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_LOG_2_HIGH, _LOG_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12))
_ATANH_SERIES = tuple(1 / (2 * power + 1) for power in range(12))


@inline
def _polynomial(c: Any, x: float) -> float:
    """With 12 coefficients. Estrin's scheme keeps the chain of dependent steps short."""
    x2 = x * x
    x4 = x2 * x2
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * x2
    middle = c[4] + c[5] * x + (c[6] + c[7] * x) * x2
    high = c[8] + c[9] * x + (c[10] + c[11] * x) * x2
    return low + (middle + high * x4) * x4


@inline
def decay(x: float) -> float:
    """exp(-|x|), and never quite zero."""
    x = max(-abs(x), -700.0)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    twos = rounded - _ROUNDER
    power = reinterpret((reinterpret(rounded, int64) + 1023) << 52, float64)
    return _polynomial(_EXP_SERIES, x - twos * _LOG_2_HIGH - twos * _LOG_2_LOW) * power


@inline
def _log_of_1_plus(x: float) -> float:
    """For x from 0 to 1."""
    halved = x > math.sqrt(2) - 1
    s = (x - 1.0 if halved else x) / (x + (3.0 if halved else 2.0))
    return 2 * s * _polynomial(_ATANH_SERIES, s * s) + (math.log(2) if halved else 0.0)


@inline
def sigmoid(x: float) -> float:
    small = decay(x)
    return (1.0 if x >= 0 else small) / (1.0 + small)


@inline
def softplus(x: float) -> float:
    """log(1 + exp(x))"""
    return max(x, 0.0) + _log_of_1_plus(decay(x))
