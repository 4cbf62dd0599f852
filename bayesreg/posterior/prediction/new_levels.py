"""The mean that `predict` gives for a level that the fit has not seen, where it has long tails."""

from __future__ import annotations

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.posterior.prediction import heavy_tails
from bayesreg.posterior.prediction.predictor import Predictor


def correct_means(predictor: Predictor, kind: str, rows: Rows, summary: np.ndarray) -> None:
    """Correct, in place, the predicted mean in ``summary`` of each row from an unseen group.

    The new effect is integrated out, since draws of exp(effect) give a very noisy average. Where
    even that mean is unstable, the row gets its median and a robust sd, with a warning.
    """

    def centres(block: Rows) -> np.ndarray:
        """Rows by 2: the mean or median, and whether it is the median."""
        with np.errstate(all="ignore"):
            if kind == "median":
                draws = predictor.alike.simulate(block, kind)
            else:
                names = block.parameters if predictor.parameter else predictor.behind_mean
                draws = predictor.over_new_levels(block, {}, names)
        return np.column_stack(heavy_tails.stable_centre(draws)[:2])

    if not len(at := np.flatnonzero(predictor.is_new(rows))):
        return
    summary[at, 0], unstable = predictor.stacked(centres, rows.take(at)).T
    if len(at := at[unstable > 0]):
        ends = predictor.summarise(rows.take(at), kind, heavy_tails.ONE_SD)
        summary[at, 1] = (ends[:, 3] - ends[:, 2]) / 2
        heavy_tails.announce(rows.index[at])
