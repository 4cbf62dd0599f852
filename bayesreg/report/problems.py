"""Tell the kinds of problem in ``fit.diagnostics()`` apart, since their remedies differ."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from bayesreg import Fit


class Problems(NamedTuple):
    """The draws failed a check; another mode holds mass; a default prior sets the answer.

    ``design`` has the doubts about a survey's spread.
    """

    draws: list[str]
    modes: list[str]
    priors: list[str]
    design: list[str]

    @property
    def computed(self) -> bool:
        """Whether the draws stand for the whole posterior."""
        return not (self.draws or self.modes)


def of(fit: Fit) -> Problems:
    """The sentences of a fit's problems, by their kinds."""
    checks = fit._posterior.diagnostics
    kinds = ("draws",), ("modes",), ("prior", "undetermined"), ("design",)
    return Problems(*([*map(str, checks.of_kind(*each))] for each in kinds))
