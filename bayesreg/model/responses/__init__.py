"""Responses: what kind of thing y is, and how it was recorded.

`encoding`, `summaries`, `scoring`, `checks` and `display` say what can be asked of a response, and
answer for a real number. `numeric` and `labels` hold the kinds, and `recording` holds censoring.
"""

from __future__ import annotations

from bayesreg.model.families.base import BaseFamily
from bayesreg.model.responses.labels import Binary, OrderedLevel, UnorderedLevel
from bayesreg.model.responses.numeric import Count, Proportion, Response, Time

_KINDS: dict[str, type[Response]] = {
    "number": Response,
    "time": Time,
    "count": Count,
    "proportion": Proportion,
    "binary": Binary,
    "level": UnorderedLevel,
    "ordered level": OrderedLevel,
}


def of(family: BaseFamily) -> Response:
    """The kind of response that a family models."""
    return _KINDS[family.domain.kind](family)
