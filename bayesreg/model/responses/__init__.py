"""Responses: what kind of thing y is, and how it was recorded."""

from __future__ import annotations

from bayesreg.model.families.base import BaseFamily
from bayesreg.model.responses import checks, display, encoding, scoring, summaries


class Recording(
    encoding.Complete, summaries.Complete, scoring.Complete, checks.Complete, display.Complete
):
    """Every response was seen exactly."""


class Censored(
    encoding.Censored,
    summaries.Censored,
    scoring.Censored,
    checks.Censored,
    display.Censored,
    Recording,
):
    """Some responses are known only to lie in a range."""


class Response(encoding.Number, summaries.Number, scoring.Number, checks.Number, display.Number):
    """A real number."""

    @property
    def recording(self) -> Recording:
        """How the responses were recorded."""
        return (Censored if self.family.censored else Recording)(self.family)


class Time(encoding.Time, summaries.Time, scoring.Time, checks.Time, display.Time, Response):
    """A positive number that is modelled on the log scale, such as a lifetime."""


class Count(encoding.Count, summaries.Count, scoring.Count, checks.Count, display.Count, Response):
    """A whole number."""


class Proportion(
    encoding.Proportion,
    summaries.Proportion,
    scoring.Proportion,
    checks.Proportion,
    display.Proportion,
    Count,
):
    """A count of events among known trials."""


class Binary(
    encoding.Binary, summaries.Binary, scoring.Binary, checks.Binary, display.Binary, Proportion
):
    """One of two labels."""


class Level(encoding.Level, summaries.Level, scoring.Level, checks.Level, display.Level, Count):
    """One of several labels."""


class OrderedLevel(
    encoding.OrderedLevel,
    summaries.OrderedLevel,
    scoring.OrderedLevel,
    checks.OrderedLevel,
    display.OrderedLevel,
    Level,
):
    """One of several labels that have an order."""


_KINDS: dict[str, type[Response]] = {
    "number": Response,
    "time": Time,
    "count": Count,
    "proportion": Proportion,
    "binary": Binary,
    "level": Level,
    "ordered level": OrderedLevel,
}


def of(family: BaseFamily) -> Response:
    """The kind of response that a family models."""
    return _KINDS[family.domain.kind](family)
