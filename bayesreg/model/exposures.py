"""Notice an exposure that was given as an offset without its log."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, DataWarning, warn
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.moments import norms
from bayesreg.data.observation import Observation
from bayesreg.data.rows import MU, Rows
from bayesreg.model import responses
from bayesreg.model.responses import Response
from bayesreg.model.sources.base import InMemory
from bayesreg.model.terms.base import one_column
from bayesreg.model.terms.offset import Offset

# No exposure is e^50 times the largest response, or 5e21 times.
_IMPOSSIBLE = 50
# Exposures in one table seldom differ by a factor of e^20, or 500 million.
_WIDEST = 20
_SAMPLE = 4000
_MOST_COLUMNS = 100
_FEW_GROUPS = 30
# A call of a log, or a column such as log_days, lnpop or pop_log.
_LOGGED = re.compile(r"(?<!cata|back)log(?!y|ic|ist|ins\b)|(?<![a-z])ln", re.IGNORECASE)


def check(sample: InMemory) -> None:
    """Refuse an offset that cannot be a log, and warn of one that the rows show not to be."""
    recipe = sample.reader.recipe
    family = sample.reader.family
    links = {name: parameter.link for name, parameter in family.free.items()} | {MU: family.link}
    for term in recipe.terms_of(Offset).values():
        if (link := links.get(term.parameter)) not in ("log", "cloglog"):
            continue
        rows = sample.rows
        evaluate = Evaluator(sample.frame, recipe.state, recipe.functions)
        offsets = {f.source.text: one_column(f.source, evaluate) for f in term.factors}
        # One wrong offset makes the others look wrong, so only the widest such is named.
        for text, offset in sorted(offsets.items(), key=lambda item: -np.ptp(item[1])):
            remedy = f"Under a {link} link, write an exposure as offset(log({text}))."
            if offset.max() > _IMPOSSIBLE + np.log1p(np.abs(rows.response).max()):
                raise BayesRegError(
                    f"offset({text}) reaches {offset.max():.6g}, and so would multiply a row's "
                    f"rate by e to that power. {remedy}"
                )
            if _LOGGED.search(text) or offset.min() < 0:
                continue
            # Only here is the mean of what was recorded proportional to the exposure.
            plain = term.parameter == MU and link == "log" and recipe.observation == Observation()
            # A natural log is hardly ever a whole number, which a few rows are enough to show.
            doubtful = offset.max() >= 5 and not (offset % 1).any()
            if not doubtful and plain and rows.width <= _MOST_COLUMNS:
                doubtful = _log_fits_better(responses.of(family), rows, offset)
            if doubtful or np.ptp(offset) > _WIDEST:
                warn(
                    f"offset({text}) multiplies a row's rate by exp({text}), but it does not look "
                    f"like a log, so every estimate is in doubt. {remedy} If it is a log already, "
                    f"put log in its column's name, and try it as a predictor, whose coefficient "
                    f"should be near 1.",
                    DataWarning,
                )
                break


def _log_fits_better(response: Response, rows: Rows, offset: np.ndarray) -> bool:
    """Whether the rows reject ``offset``, and are much nearer to its log.

    One regression holds both: log E[y] = X b + log(offset) + share (offset - log(offset)). The
    share is 1 if the formula is right, and 0 if it lacks the log.
    """
    y = response.proportional_part(rows.response)
    usable = np.flatnonzero((offset > 0) & ~np.isnan(y))
    usable = usable[:: len(usable) // _SAMPLE + 1]
    rows = replace(rows, y=y).take(usable)
    offset = offset[usable]
    own = [
        c.values for c in rows.terms if c.parameter == MU and c.term is not None and c.level is None
    ]
    # A few groups say too little about their own variance, so each gets an intercept instead.
    few = [group.codes for group in rows.groups if group.codes.max(initial=0) < _FEW_GROUPS]
    many = [group.codes for group in rows.groups if group.codes.max(initial=0) >= _FEW_GROUPS]
    indicators = [codes[:, None] == np.unique(codes) for codes in few]
    others = np.column_stack([np.ones(len(rows)), *own, *indicators])
    if len(rows) < 2 * others.shape[1] + 10:
        return False
    excess = offset - np.log(offset)
    share, influence = _first_slope(
        response, np.column_stack([excess, others]), rows, rows.offset - excess
    )
    # The rows of a group vary together, so their influences add up before they are squared.
    variances = [np.sum(influence**2 / rows.counts)]
    variances += [np.sum(np.bincount(codes, influence) ** 2) for codes in many]
    return bool(share < 1 / 3 and 1 - share > 5 * np.sqrt(max(variances)))


def _first_slope(
    response: Response, design: np.ndarray, rows: Rows, offset: Any
) -> tuple[float, np.ndarray]:
    """The first coefficient of a log-linear regression on ``design``, and each row's influence.

    The squared influences add up to the sandwich variance. The coefficient is NaN if the rows do
    not determine it.
    """
    design = design / (sizes := norms(design))
    eta = np.log(rows.response + 0.5)
    for _ in range(25):
        target, weights = response.log_link_step(rows.response, eta)
        weighted = design * (rows.counts * weights)[:, None]
        solve = np.linalg.pinv(weighted.T @ design, hermitian=True, rtol=1e-10) @ weighted.T
        coefficients = solve @ (target - offset)
        previous = eta
        eta = np.clip(offset + design @ coefficients, -30, 300)
        if np.allclose(np.exp(eta), np.exp(previous), rtol=1e-4, atol=1e-4):
            break
    # Where other columns span the first, as when the exposure is also a predictor, it has no slope.
    if abs(solve[0] @ design[:, 0] - 1) > 1e-6:
        return np.nan, np.zeros(len(rows))
    return coefficients[0] / sizes[0], solve[0] * (target - eta) / sizes[0]
