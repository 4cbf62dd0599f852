"""Limits on the sizes that a caller asks for, checked before the work is done or memory taken."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from bayesreg.base.errors import BayesRegError, check_count

CHAINS = 1_000
DRAWS = 100_000_000
STEPS = 1_000_000_000
UNITS = 1_000_000
FOLDS = 100_000
CURVES = 10_000
FIT = {"draws": DRAWS, "chains": CHAINS, "check_draws": DRAWS}
FIT |= {"tune": STEPS, "max_iterations": STEPS}
# Past these the log-likelihood is so large that its rounding error matters to the posterior.
WEIGHT = 1e13
INFORMATION = 2e14
# Counts are stored as 64-bit integers.
COUNT = 1e18


def check_size(name: str, value: Any, least: int, most: int) -> int:
    """Require a whole number from ``least`` to ``most``."""
    size = check_count(name, value, least)
    if size > most:
        shown = f"{size:,}" if size < 10**18 else "more than 1e18"
        raise BayesRegError(f"{name} is {shown}; the limit is {most:,}. Ask for fewer.")
    return size


def check_draws(value: Any, least: int = 1, name: str = "draws") -> int:
    """Require a number of draws within the limit."""
    return check_size(name, value, least, DRAWS)


def memory() -> float:
    """The bytes of memory in this machine, or in its container; infinite where unknown."""
    sizes = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(size for size in sizes if size > 0)


def check_memory(numbers: int, what: str, remedy: str) -> None:
    """Raise an error if this many float64 ``numbers`` would not fit in the machine's memory.

    ``what`` names the work in the message, and ``remedy`` says how to make it smaller.
    """
    if 8 * numbers > (most := memory()):
        raise BayesRegError(
            f"{what} would take about {8 * numbers / 1e9:,.1f} GB; the limit is this machine's "
            f"memory, {most / 1e9:,.1f} GB. {remedy}"
        )


def check_table(draws: int, rows: int, copies: int = 1) -> None:
    """Refuse ``copies`` of an array of draws by rows if the memory cannot hold them."""
    remedy = "Use fewer draws or rows; predict() and the scores work through rows in blocks."
    check_memory(copies * draws * rows, f"{draws:,} draws of {rows:,} rows", remedy)
