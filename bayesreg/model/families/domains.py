"""The sets of values that a response can take. Each family declares one as its ``domain``."""

from __future__ import annotations

from math import inf
from typing import Literal, NamedTuple


class Domain(NamedTuple):
    """What ``kind`` of thing y is, and the bounds that hold for it in every model."""

    kind: Literal["number", "time", "count", "proportion", "binary", "level", "ordered level"]
    low: float = -inf
    high: float = inf


REAL = Domain("number")
POSITIVE = Domain("number", 0.0)
UNIT_INTERVAL = Domain("number", 0.0, 1.0)
# A positive number whose every quantile exp(eta) multiplies, as in an accelerated failure time.
TIMES = Domain("time", 0.0)
INTEGERS = Domain("count")
COUNTS = Domain("count", 0.0)
# A count of events among known trials.
EVENTS = Domain("proportion", 0.0)
# In these, y is the position of a label among the response's levels.
BINARY = Domain("binary", 0.0, 1.0)
LEVELS = Domain("level", 0.0)
ORDERED_LEVELS = Domain("ordered level", 0.0)
