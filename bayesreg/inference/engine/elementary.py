"""Elementary functions without branches or library calls, so that LLVM vectorises their loops."""

from __future__ import annotations

import math

import numpy as np
from numba import uint64

from bayesreg.inference.engine.native import bits, from_bits, inlined

_LN2_HIGH = 0.693145751953125  # Few bits, so its product with an exponent is exact.
_LN2_LOW = 1.42860682030941723212e-6
_INTEGER_BITS = 2.0**52
_TAYLOR = tuple(1 / math.factorial(k) for k in range(12))


@inlined
def _reduced(x: float) -> tuple[float, float]:
    """(2^k, r) with exp(x) = 2^k exp(r) and r small; x is clipped to the normal floats' range."""
    x = -708.0 if x < -708.0 else x
    x = 709.0 if x > 709.0 else x
    k = np.rint(x * 1.4426950408889634)
    power = from_bits(bits(k + (_INTEGER_BITS + 1023.0)) << uint64(52))
    return power, (x - k * _LN2_HIGH) - k * _LN2_LOW


@inlined
def _series(r: float, line: float) -> float:
    """The series of exp(r), with ``line`` in place of its first terms, 1 + r."""
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    # Estrin's scheme: short chains of dependent operations.
    low = line + r2 * (c[2] + c[3] * r)
    middle = (c[4] + c[5] * r) + r2 * (c[6] + c[7] * r)
    high = (c[8] + c[9] * r) + r2 * (c[10] + c[11] * r)
    return low + r4 * (middle + r4 * high)


@inlined
def exp(x: float) -> float:
    """exp(x) to a relative 1e-14."""
    power, r = _reduced(x)
    return _series(r, 1.0 + r) * power


@inlined
def exps(x: float) -> tuple[float, float, float]:
    """exp(x), exp(x) - 1 and exp(x) - 1 - x. The last two keep their digits near x = 0."""
    power, r = _reduced(x)
    rest = _series(r, 0.0)
    whole = (1.0 + r + rest) * power
    near = power == 1.0
    return whole, (r + rest if near else whole - 1.0), (rest if near else whole - 1.0 - x)


@inlined
def log1p(x: float) -> float:
    """log(1 + x) for finite x >= 0, to a relative 1e-14."""
    y = 1.0 + x
    exponent = (bits(y) + uint64(0x00095F619980C433)) >> uint64(52)  # Rounds up from sqrt(2).
    k = from_bits(exponent | bits(_INTEGER_BITS)) - (_INTEGER_BITS + 1023.0)
    m = from_bits(bits(y) - ((exponent - uint64(1023)) << uint64(52)))
    f = x if k == 0.0 else m - 1.0
    s = f / (2.0 + f)
    z = s * s
    z2 = z * z
    low = (1.0 + z * (1 / 3)) + z2 * (1 / 5 + z * (1 / 7))
    high = (1 / 9 + z * (1 / 11)) + z2 * ((1 / 13 + z * (1 / 15)) + z2 * (1 / 17))
    return k * 0.6931471805599453 + 2.0 * s * (low + z2 * z2 * high)


@inlined
def stirling(x: float) -> tuple[float, float]:
    """What Stirling's formula leaves of log Gamma(x), and its derivative, for x > 0."""
    far, product, harmonic = x, 1.0, 0.0
    while 0.0 < far < 12.0:
        harmonic += 1.0 / far
        product *= far
        far += 1.0
    r = 1.0 / far
    z = r * r
    value = r * (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z * (1 / 1188)))))
    slope = -z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z * (1 / 132)))))
    if far > x:
        high, low = math.log(far), math.log(x)
        value += (far - 0.5) * high - (x - 0.5) * low - (far - x) - math.log(product)
        slope += high - low + 0.5 * (1.0 / x - r) - harmonic
    return value, slope


@inlined
def log_ndtr(x: float) -> float:
    """Log of the standard normal distribution function."""
    if x > 0.0:
        return math.log1p(-0.5 * math.erfc(x * math.sqrt(0.5)))
    if x > -35.0:
        return math.log(0.5 * math.erfc(-x * math.sqrt(0.5)))
    z = 1.0 / (x * x)
    series = z * (-1 + z * (3 + z * (-15 + z * (105 - 945 * z))))
    return -0.5 * x * x - math.log(-x * math.sqrt(2 * math.pi)) + math.log1p(series)
