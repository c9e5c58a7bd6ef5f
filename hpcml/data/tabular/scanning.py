"""Steps for kernels that parse text. It must end in a newline, and then PADDING bytes."""

from typing import Any

import numpy as np
from numpy import uint64

from hpcml.kernels.compile import inline
from hpcml.kernels.vector import first_nonzero, load

PADDING = 16
NEWLINE, RETURN, SPACE, TAB, COLON, BAR = b"\n\r \t:|"
_ZERO, _POINT, _PLUS, _MINUS, _E, _N, _A = b"0.+-ena"
_LOWER_CASE = 32
_POWERS = 10.0 ** np.arange(309)
ONE = uint64(1)


@inline
def is_line_end(byte: Any) -> bool:
    return (byte == NEWLINE) | (byte == RETURN)


@inline
def after_spaces(text: np.ndarray, at: Any) -> Any:
    while (text[at] == SPACE) | (text[at] == TAB):
        at += ONE
    return at


@inline
def line_end(text: np.ndarray, at: Any) -> Any:
    while not is_line_end(text[at]):
        at += ONE
    return at


@inline
def name_end(text: np.ndarray, at: Any) -> Any:
    """The next white space, colon or bar."""
    while True:
        window = load(text, at, PADDING)
        length = first_nonzero((window <= SPACE) | (window == COLON) | (window == BAR))
        at += length
        if length < PADDING:
            return at


@inline
def _digit(text: np.ndarray, at: Any) -> Any:
    """Above 9 if it is none."""
    return uint64(text[at]) - uint64(_ZERO)


@inline
def _value(text: np.ndarray, at: Any) -> Any:
    return np.int64(_digit(text, at))


@inline
def whole_number(text: np.ndarray, at: Any) -> tuple[int, Any]:
    """Its value, up to 2^40, and its end."""
    value = 0
    while _digit(text, at) <= uint64(9):
        value, at = min(10 * value + _value(text, at), 2**40), at + ONE
    return value, at


@inline
def _sign(text: np.ndarray, at: Any) -> tuple[int, Any]:
    return -1 if text[at] == _MINUS else 1, at + uint64((text[at] == _MINUS) | (text[at] == _PLUS))


@inline
def number(text: np.ndarray, start: Any) -> tuple[float, Any]:
    """A decimal number or "nan", and its end: `start` itself if there is none."""
    sign, at = _sign(text, start)
    digits, mantissa, exponent, is_fraction = 0, 0, 0, False
    while _digit(text, at) <= uint64(9) or (text[at] == _POINT and not is_fraction):
        if text[at] == _POINT:
            is_fraction = True
        elif mantissa < 10**17:
            mantissa = 10 * mantissa + _value(text, at)
            digits, exponent = digits + 1, exponent - is_fraction
        else:
            exponent += not is_fraction
        at += ONE
    if not digits:
        is_nan = text[at] | _LOWER_CASE == _N and text[at + ONE] | _LOWER_CASE == _A
        return np.nan, at + uint64(3) if is_nan and text[at + uint64(2)] > SPACE else start
    if text[at] | _LOWER_CASE == _E:
        direction, first = _sign(text, at + ONE)
        power, end = whole_number(text, first)
        exponent, at = exponent + direction * power, end if end > first else at
    if exponent == 0:
        return float(sign * mantissa), at
    scale = _POWERS[abs(exponent)] if abs(exponent) < len(_POWERS) else np.inf
    return sign * (mantissa / scale if exponent < 0 else mantissa * scale), at
