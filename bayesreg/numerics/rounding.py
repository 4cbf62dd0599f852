"""Write an estimate with as many digits as its uncertainty supports."""

from __future__ import annotations

import math

# Past these, a number is easier to read with an exponent.
_MOST_DECIMALS = 7
_LARGEST = 1e10


def decimals_for(sd: float, digits: int = 2) -> int | None:
    """The decimal places that show ``digits`` significant digits of an sd; None if it has none."""
    if not 0 < sd < math.inf:
        return None
    return digits - 1 - int(f"{sd:.{digits - 1}e}".partition("e")[2])


def written(value: float, decimals: int | None) -> str:
    """A number rounded to these decimal places, which are negative for tens, hundreds and so on.

    Without them it gets four significant digits.
    """
    if decimals is None or not math.isfinite(value):
        return f"{value:z.4g}"
    value = round(float(value), decimals)
    if not value:
        return f"{0:.{decimals}f}" if 0 < decimals <= _MOST_DECIMALS else "0"
    if decimals > _MOST_DECIMALS or abs(value) >= _LARGEST:
        exponent = math.floor(math.log10(abs(value)))
        if exponent < -3 or abs(value) >= _LARGEST:
            return f"{value:.{min(max(exponent + decimals, 0), 15)}e}"
    return f"{value:.{max(decimals, 0)}f}"
