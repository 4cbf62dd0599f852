"""Whether one model's leave-one-out score is clearly above another's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.base.results import total_and_se
from bayesreg.posterior.scores.comparison import SMALL_DIFFERENCE
from bayesreg.posterior.scores.loo import Pointwise

# The chances of a false gain, which the models that were tried share.
_CHANCE = 0.05
_CHANCE_OF_TAILS = 0.001
_GOOD_K = 0.7
_MOST_MISSED = 3.0


class Gain(NamedTuple):
    """A difference of elpd, with its paired and its Monte Carlo error.

    ``downside`` is what ``se`` would be if the rows above the average mirrored those below.
    ``doubt`` is held back for the rows whose new score is unreliable, and so probably too high.
    """

    value: float
    se: float
    mcse: float
    downside: float
    doubt: float

    @classmethod
    def of(cls, new: Pointwise, old: Pointwise, counts: np.ndarray) -> Gain:
        """The gain in LOO score of ``new`` over ``old``, on rows that have these ``counts``."""
        each = new.elpd - old.elpd
        value, se, units = total_and_se(each, counts)
        downside = np.sqrt(2 * counts @ np.minimum(each - value / units, 0) ** 2)
        # PSIS misses little of a row's penalty just past its limit, and most of it far beyond.
        missed = np.where(new.failed, np.clip(new.k - _GOOD_K, 0, _MOST_MISSED), 0)
        doubt = counts @ (missed * np.maximum(new.fitted - new.elpd, 0))
        mcse = np.hypot(*np.nan_to_num([new.mcse, old.mcse]))
        return cls(value, se, float(mcse), float(downside), float(doubt))

    def _beyond(self, error: float, floor: float, tried: int) -> bool:
        """Whether the elpd gain exceeds ``floor``, and is significant for this standard ``error``.

        The test is Bonferroni-corrected for the number of models ``tried``.
        """
        errors = max(2.0, -special.ndtri(_CHANCE / tried))
        return bool(self.value - self.doubt > max(floor, errors * np.hypot(error, self.mcse)))

    @property
    def promising(self) -> bool:
        """Whether the elpd gain is over 4 nats, and so would matter if it were not noise."""
        return bool(self.value - self.doubt > SMALL_DIFFERENCE)

    def clear(self, tried: int, *, other_family: bool = False) -> bool:
        """Whether the gain is beyond noise, allowing for the number of models ``tried``.

        A family that explains k outliers gains about sqrt(k) standard errors, however much it
        gains. So there the ``downside`` may serve as the error. The gain must then also be a
        likelihood ratio that the old family, were it right, would hardly ever let a rival reach.
        """
        return self._beyond(self.se, SMALL_DIFFERENCE, tried) or (
            other_family and self._beyond(self.downside, np.log(tried / _CHANCE_OF_TAILS), tried)
        )
