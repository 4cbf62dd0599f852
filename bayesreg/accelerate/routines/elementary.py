"""Elementary functions without branches or library calls, so that LLVM vectorises their loops."""

from __future__ import annotations

import math

import numpy as np

from bayesreg.accelerate.routines.language import (
    cast,
    inlined,
    select,
)

_LN2_HIGH = 0.693145751953125  # Few bits, so its product with an exponent is exact.
_LN2_LOW = 1.42860682030941723212e-6
_INTEGER_BITS, _SMALLEST = 2.0**52, 2.0**-1022
# The coefficients of the series of exp.
_C = tuple(1 / math.factorial(k) for k in range(12))


@inlined
def _clipped(x: float) -> float:
    """x, held within the range past which exp(x) is 0 or inf."""
    return select(x < -709.1, -709.1, select(x > 710.0, 710.0, x))


@inlined
def _halvings(x: float) -> float:
    """The k for which exp(x) = 2^k exp(r), with r small."""
    return np.rint(_clipped(x) * 1.4426950408889634)


@inlined
def _power(x: float) -> float:
    """That 2^k."""
    return cast(float, cast(int, _halvings(x) + (_INTEGER_BITS + 1023.0)) << 52)


@inlined
def _rest(x: float) -> float:
    """That r."""
    return (_clipped(x) - _halvings(x) * _LN2_HIGH) - _halvings(x) * _LN2_LOW


@inlined
def _series(r: float) -> float:
    """The series of exp(r), without its first terms, 1 + r."""
    r2 = r * r
    r4 = r2 * r2
    # Estrin's scheme: short chains of dependent operations.
    low = r2 * (_C[2] + _C[3] * r)
    middle = (_C[4] + _C[5] * r) + r2 * (_C[6] + _C[7] * r)
    high = (_C[8] + _C[9] * r) + r2 * (_C[10] + _C[11] * r)
    return low + r4 * (middle + r4 * high)


@inlined
def exp(x: float) -> float:
    """exp(x) to a relative 1e-14."""
    power, r = _power(x), _rest(x)
    return (1.0 + r + _series(r)) * power


@inlined
def expm1(x: float) -> float:
    """exp(x) - 1. Where these functions share an argument, LLVM shares their work."""
    power, r = _power(x), _rest(x)
    return select(power == 1.0, r + _series(r), exp(x) - 1.0)


@inlined
def expm1_less_x(x: float) -> float:
    """exp(x) - 1 - x, with all its digits near 0."""
    x = select(x > 700.0, 700.0, x)
    power, r = _power(x), _rest(x)
    return select(power == 1.0, _series(r), exp(x) - 1.0 - x)


@inlined
def _log(y: float, less_one: float) -> float:
    """log(y) to a relative 1e-14, given y - 1 with all its digits. A subnormal y counts as 0."""
    exponent = (cast(int, y) + 0x00095F619980C433) >> 52  # Rounds up from sqrt(2).
    k = cast(float, exponent | cast(int, _INTEGER_BITS)) - (_INTEGER_BITS + 1023.0)
    m = cast(float, cast(int, y) - ((exponent - 1023) << 52))
    f = select(k == 0.0, less_one, m - 1.0)
    s = f / (2.0 + f)
    z = s * s
    z2 = z * z
    low = (1.0 + z * (1 / 3)) + z2 * (1 / 5 + z * (1 / 7))
    high = (1 / 9 + z * (1 / 11)) + z2 * ((1 / 13 + z * (1 / 15)) + z2 * (1 / 17))
    result = select(y < math.inf, k * 0.6931471805599453 + 2.0 * s * (low + z2 * z2 * high), y)
    return select(y < _SMALLEST, select(y < 0.0, math.nan, -math.inf), result)


@inlined
def log(x: float) -> float:
    """The natural log, to a relative 1e-14."""
    return _log(x, x - 1.0)


@inlined
def log1p(x: float) -> float:
    """log(1 + x)."""
    return _log(1.0 + x, x)
