"""What every kind of response holds."""

from __future__ import annotations

from dataclasses import dataclass

from bayesreg.model.families.base import BaseFamily


@dataclass(frozen=True)
class Kind:
    """A kind of response, or a way of recording one, with the family that models it."""

    family: BaseFamily
