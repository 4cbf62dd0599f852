"""The result of one check, and the false alarms that each kind of check is allowed."""

from __future__ import annotations

from dataclasses import dataclass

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
# A check needs this many rows beyond the coefficients.
FEWEST_SPARE = 8
# A misfit matters if it makes an interval this many times too narrow, or moves an estimate by this
# many of its sds. Either way, a 90% interval then covers about 86% of the time.
NARROW, MOVED = 1.1, 0.5


@dataclass(frozen=True)
class Finding:
    """One check, of a ``kind`` and perhaps ``about`` a column; it is one ``among`` its kind.

    The ``statistic`` is the misfit's size, ``large`` says whether that matters, and ``words`` tell
    it. A misfit that ``follows`` from another is no objection of its own. A ``note`` says what
    limits the check. One that is not ``listed`` has no row in the table.
    """

    kind: str
    about: str
    statistic: float
    p_value: float
    large: bool
    words: str = ""
    remedy: str = ""
    among: int = 1
    follows: str = ""
    note: str = ""
    listed: bool = True

    @property
    def label(self) -> str:
        """Its row in the table. A slope that varies is an interaction with the groups."""
        kind = "interaction" if self.kind == "slope" else self.kind
        return f"{kind}: {self.about}" if self.about else kind

    @property
    def significant(self) -> bool:
        """Whether chance is no explanation."""
        return bool(self.p_value < FALSE_ALARMS[self.kind] / self.among)

    @property
    def failed(self) -> bool:
        """Whether it objects to the model."""
        return self.significant and bool(self.large) and not self.follows
