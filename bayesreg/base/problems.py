"""What a check found, as data. Verdicts read its kind and numbers, and never its sentence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from bayesreg.base.results import Diagnostics

# The draws failed a check; another mode holds mass; a default prior sets the answer; the data do
# not determine a parameter; a survey's design-based spread is in doubt.
type Kind = Literal["draws", "modes", "prior", "undetermined", "design"]


@dataclass(frozen=True)
class Problem:
    """One failed check of a fit.

    Attributes
    ----------
    kind : str
        What is in doubt.
    wording : str
        A template for `str.format`, which is filled from the two mappings when it is shown. Names
        from the user's table go in ``numbers``, so that their braces stay text.
    numbers : mapping
        What was measured, and for which parameters.
    remedy : mapping
        The arguments of ``model.fit`` or of the builder that would answer it, if any would.
    """

    kind: Kind
    wording: str
    numbers: Mapping[str, Any] = field(default_factory=dict)
    remedy: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def saying(cls, kind: Kind, sentence: str) -> Problem:
        """Build a failed check from its kind and a finished sentence, as a saved fit holds it."""
        return cls(kind, "{sentence}", {"sentence": sentence})

    def __str__(self) -> str:
        """The failed check as a sentence: its template, filled with its numbers and remedy."""
        return self.wording.format_map({**self.remedy, **self.numbers})


class FitChecks(NamedTuple):
    """The checks made when fitting: those that failed, and all that was measured."""

    problems: tuple[Problem, ...]
    pareto_k: float | None
    values: dict[str, float]

    def of_kind(self, *kinds: Kind) -> list[Problem]:
        """The failed checks that are of any of these ``kinds``, such as "draws" or "prior"."""
        return [problem for problem in self.problems if problem.kind in kinds]

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    @property
    def computed(self) -> bool:
        """Whether the draws can be trusted as the posterior: they converged and missed no mode.

        Doubts about the model itself, such as a prior that sets the answer, do not count.
        """
        return not self.of_kind("draws", "modes")

    def adding(self, *problems: Problem) -> FitChecks:
        """A copy of these check results, with more failed checks appended."""
        return self._replace(problems=(*self.problems, *problems))

    def in_words(self) -> Diagnostics:
        """Convert to the `Diagnostics` that users see, in which each failed check is a sentence."""
        return Diagnostics(tuple(map(str, self.problems)), self.pareto_k, dict(self.values))
