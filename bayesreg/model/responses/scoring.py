"""How predictions of each kind of response are scored."""

from __future__ import annotations

from bayesreg.model.responses.base import Kind


class Number(Kind):
    """A real number."""


class Time(Number):
    """A positive number that is modelled on the log scale, such as a lifetime."""


class Count(Number):
    """A whole number."""


class Proportion(Count):
    """A count of events among known trials."""


class Binary(Proportion):
    """One of two labels."""


class Level(Count):
    """One of several labels."""


class OrderedLevel(Level):
    """One of several labels that have an order."""


class Complete(Kind):
    """Every response was seen exactly."""


class Censored(Complete):
    """Some responses are known only to lie in a range."""
