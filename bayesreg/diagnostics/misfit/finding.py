"""The result of one check, and the false alarms that each kind of check is allowed."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

# The chance that a kind objects to a right model. A kind's checks share it equally.
FALSE_ALARMS = {
    "bias": 0.001,
    "bend": 0.008,
    "interaction": 0.005,
    "slope": 0.008,
    "clusters": 0.006,
    "proportional odds": 0.005,
    "spread": 0.005,
    "dispersion": 0.002,
    "zeros": 0.002,
    "skew": 0.002,
    "tails": 0.002,
    "serial": 0.003,
}
# The kinds that concern the mean, missing group terms, and the size and shape of the noise.
OF_MEAN = {"bend", "interaction"}
OF_GROUPS = {"clusters", "slope"}
OF_SHAPE = {"spread", "skew", "tails"}
# A check needs this many rows beyond the coefficients.
FEWEST_SPARE = 8
# A misfit matters if it makes an interval this many times too narrow, or moves an estimate by this
# many of its sds. Either way, a 90% interval then covers about 86% of the time.
NARROW = 1.1
MOVED = 0.5


@dataclass(frozen=True)
class Finding:
    """The result of one check. Verdicts read its kind and numbers, and never its words.

    Attributes
    ----------
    kind, about : str
        A key of `FALSE_ALARMS`, and the column or term that was checked, if any.
    statistic, large : float, bool
        The size of the misfit, and whether a misfit of that size matters.
    words : str
        The misfit in a sentence.
    among : int
        The number of checks that share its kind's false alarms.
    follows : str
        The label of another check whose misfit explains this one, which is then no objection.
    note, blind : str, bool
        What limits the check, and whether the order of the rows hid what it looks for.
    listed : bool
        Whether it has a row in the table even if it passes.
    """

    kind: str
    about: str
    statistic: float
    p_value: float
    large: bool
    words: str = ""
    among: int = 1
    follows: str = ""
    note: str = ""
    blind: bool = False
    listed: bool = True

    @property
    def key(self) -> tuple[str, str]:
        """What tells it from the other checks: its kind, and what it is about."""
        return self.kind, self.about

    @property
    def label(self) -> str:
        """The check's name in the table, such as "bend: x"; random slopes go by "interaction"."""
        kind = "interaction" if self.kind == "slope" else self.kind
        return f"{kind}: {self.about}" if self.about else kind

    @property
    def significant(self) -> bool:
        """Whether the p-value is below the Bonferroni-corrected level for this kind of check."""
        return bool(self.p_value < FALSE_ALARMS[self.kind] / self.among)

    @property
    def failed(self) -> bool:
        """Whether the misfit is significant, large enough to matter, and has no other cause."""
        return self.significant and bool(self.large) and not self.follows


def following(
    findings: Iterable[Finding], causes: Iterable[Finding], kinds: Container[str] = FALSE_ALARMS
) -> list[Finding]:
    """Mark check results as side effects of another misfit, so that they do not count as failed.

    Each of ``findings`` whose kind is in ``kinds`` is attributed to the first of ``causes`` that
    failed. One that already has a cause keeps it.
    """
    cause = next((finding.label for finding in causes if finding.failed), "")
    return [replace(f, follows=f.follows or cause) if f.kind in kinds else f for f in findings]


def worst_of_each(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the worst result of each repeated check: failures first, then by rising p-value."""
    worst: dict[tuple[str, str], Finding] = {}
    for finding in sorted(findings, key=lambda f: (not f.failed, f.p_value)):
        worst.setdefault(finding.key, finding)
    return list(worst.values())
