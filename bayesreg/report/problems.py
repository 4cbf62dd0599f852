"""Tell the kinds of problem in ``fit.diagnostics()`` apart, since their remedies differ."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from bayesreg.inference import default_priors, design_based
from bayesreg.inference.modes import masses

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
    """Sort the problems by their opening words."""
    problems = fit.diagnostics().problems
    modes = [text for text in problems if text.startswith(masses.PREFIX)]
    priors = [text for text in problems if text.startswith(default_priors.PREFIX)]
    design = [text for text in problems if text.startswith(design_based.PREFIX)]
    draws = [text for text in problems if text not in modes + priors + design]
    return Problems(draws, modes, priors, design)
