"""The incomplete beta and gamma functions as continued fractions, with slopes in their shapes."""

from __future__ import annotations

import math

from bayesreg.accelerate.routines.language import (
    Doubles,
)

# A shape of 1e10 needs about this many terms at its mean.
_MOST_TERMS, _TOLERANCE = 1_000_000, 1e-14


def beta_terms(out: Doubles, a: float, b: float, x: float) -> None:
    """The incomplete beta function's continued fraction (DLMF 8.17.22), for x below the mean.

    ``out`` gets the log of x^a (1 - x)^b / (B(a, b) I_x(a, b)), and its derivatives in a and b.
    """
    ratio, by_a, by_b = a, 1 / a, 0.0
    c, c_a, c_b, d, d_a, d_b = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for n in range(1, _MOST_TERMS):
        m, low, high = n // 2, a + (n - 1), a + n
        inverse = 1 / (low * high)
        if n % 2:
            top, top_a, top_b = -(a + m) * (a + b + m), -(2 * (a + m) + b), -(a + m)
        else:
            top, top_a, top_b = m * (b - m), 0.0, 1.0 * m
        term = top * x * inverse
        term_a, term_b = (top_a * x - term * (low + high)) * inverse, top_b * x * inverse
        # c is kept inverted, and the slopes are those of the logs.
        next_c, next_d = 1 / (1 + term * c), 1 / (1 + term * d)
        c_a, c_b = -next_c * c * (term_a + term * c_a), -next_c * c * (term_b + term * c_b)
        d_a, d_b = -next_d * d * (term_a + term * d_a), -next_d * d * (term_b + term * d_b)
        step, c, d = (1 + term * c) * next_d, next_c, next_d
        ratio, by_a, by_b = ratio * step, by_a + d_a - c_a, by_b + d_b - c_b
        change = abs(step - 1) + a * abs(d_a - c_a) + b * abs(d_b - c_b)
        if n % 2 and not change > _TOLERANCE:
            break
    out[0], out[1], out[2] = math.log(ratio), by_a, by_b


def gamma_terms(out: Doubles, a: float, x: float, high: float) -> None:
    """The log of x^a exp(-x) / Gamma(a) over a gamma tail probability, and its derivative in a.

    They are written to ``out``. The tail is the upper one if ``high``, and otherwise the lower.
    """
    if not high:
        term, total, own, slope = 1.0, 1.0, 0.0, 0.0
        for n in range(1, _MOST_TERMS):
            inverse = 1 / (a + n)
            term, own = term * x * inverse, own + inverse
            total, slope = total + term, slope + term * own
            if not term > 1e-16 * total:
                break
        out[0], out[1] = math.log(a / total), 1 / a + slope / total
        return
    ratio = x + 1 - a
    c, c_a, d, d_a, by_a = 1 / ratio, 1 / ratio, 0.0, 0.0, -1 / ratio
    for n in range(1, _MOST_TERMS):
        term, base = n * (a - n), x + (2 * n + 1) - a
        next_c, next_d = 1 / (base + term * c), 1 / (base + term * d)
        c_a, d_a = next_c * (1 - c * (n + term * c_a)), next_d * (1 - d * (n + term * d_a))
        step, c, d = (base + term * c) * next_d, next_c, next_d
        ratio, by_a = ratio * step, by_a + d_a - c_a
        if not abs(step - 1) + abs(d_a - c_a) > _TOLERANCE:
            break
    out[0], out[1] = math.log(ratio), by_a
