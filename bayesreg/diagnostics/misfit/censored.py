"""The checks of the noise of a censored response: its spread, shape, dispersion and zeros.

Through censoring these misfits imitate each other, since each row shows another part of the
distribution. So the one with the most evidence leads, and the other kinds follow from it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.diagnostics.misfit import counts, shape, spread
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.noise import Noise, standardised
from bayesreg.diagnostics.misfit.score_tests import (
    SKEW,
    TAILS,
    WIDTH,
    ZEROS,
    Direction,
    ScoreTests,
    columns_of,
)
from bayesreg.diagnostics.misfit.variables import Variable
from bayesreg.model.families.base import ETA, typical

_FEWEST_ROWS, _MOST_LEVELS, _MOST_VARIABLES, _MOST_STEPS = 20, 60, 200, 4
# Heavy tails and a spread along the fitted mean imitate the most, so they need more to lead.
_HANDICAP = 0.7
_PROMISING = 0.2


class _Tested(NamedTuple):
    """A finding with the chi-square ``evidence`` that ranks it, and a spread's relative sds."""

    finding: Finding
    evidence: float
    direction: Direction | None = None
    scale: np.ndarray | None = None


def _dispersion(tests: ScoreTests, *, estimated: bool = False) -> _Tested | None:
    """Score test of whether a censored response has the variance that its family implies.

    If the dispersion is ``estimated``, that asks whether a prior or other rows have misplaced it.
    """
    model = tests.model
    auxiliary = tests.noise.auxiliary
    fitted = tests.whitened([Direction(ETA, model.dense)])
    scores = tests.observed(auxiliary) if estimated else None
    test = tests.test(WIDTH, fitted=fitted, observed=scores, confirm=False)
    if test is None:
        return None
    if estimated and test.p_value < _PROMISING:
        # With few events eta moves far with the dispersion, which only a refit can follow.
        loss = model.value - replace(model, auxiliary=typical(auxiliary)).maximised().value
        test = test._replace(statistic=np.clip(2 * loss, 0, test.statistic))
    change = 2 * test.estimate[0]
    ratio = 1 + change if change > 0 else np.exp(change)
    return _Tested(shape.dispersion_finding(ratio, test.p_value), test.statistic)


def _zeros(tests: ScoreTests) -> _Tested | None:
    """Score test of the share of zeros among censored counts; None if it cannot be tested."""
    model = tests.model
    if (test := tests.test(ZEROS)) is None:
        return None
    expected = np.exp(model.family.log_beyond(np.zeros(()), model.values(), False)).mean()
    seen = expected + test.excess / len(model.eta)
    return _Tested(counts.zeros_finding(seen, expected, test.p_value), test.statistic)


def _skew(tests: ScoreTests) -> _Tested | None:
    """Score test of the skewness of censored residuals; None if it cannot be tested."""
    if (test := tests.test(SKEW, robust=True)) is None:
        return None
    return _Tested(shape.skew_finding(6 * test.estimate[0], test.p_value), test.statistic)


def _tails(tests: ScoreTests) -> _Tested | None:
    """Score test of the kurtosis of censored residuals; None if it cannot be tested.

    The bounded score would overlook a few gross outliers, so the largest residual is tested too.
    """
    if (test := tests.test(TAILS)) is None:
        return None
    z = replace(tests.noise, auxiliary=tests.model.auxiliary).z
    kurtosis = 24 * test.estimate[0]
    outlying = 2 * len(z) * special.ndtr(-np.abs(z).min(axis=1).max())
    if outlying < min(test.p_value, 0.01):
        kurtosis = max(kurtosis, (standardised(z) ** 4).mean() - 3)
    p_value = min(2 * test.p_value, 2 * outlying, 1.0)
    evidence = special.chdtri(1, max(p_value, 1e-300))
    return _Tested(shape.tails_finding(tests.noise, z, kurtosis, p_value), _HANDICAP * evidence)


def _spread(tests: ScoreTests, fitted: list[Direction], x: Variable) -> _Tested | None:
    """Score test of whether the noise's sd changes along ``x``; None if it cannot be tested."""
    tried = []
    for share, columns in spread.bases(x):
        if test := tests.test(WIDTH, columns, fitted, robust=True):
            tried.append((min(test.p_value / share, 1.0), test, Direction(WIDTH, columns)))
    if not tried:
        return None
    p_value = min(each[0] for each in tried)
    _, test, direction = max(tried, key=lambda each: each[1].statistic - 2 * each[1].df)
    # Chance alone would give a statistic of about df, which is no part of the size.
    real = np.sqrt(max(1 - test.df / (test.statistic + 1e-300), 0.0))
    change = real * (test.estimate - test.estimate.mean())
    scale = np.exp(change.clip(-3, 3))
    ratio, words = spread.describe(x, scale)
    large = change.std() >= spread.LARGE or spread.far_off(x, scale)
    finding = Finding("spread", x.name, ratio, p_value, large, words)
    evidence = special.chdtri(1, max(p_value, 1e-300))
    return _Tested(finding, evidence * (_HANDICAP if x.role == "fitted" else 1), direction, scale)


def _spreads(tests: ScoreTests, variables: list[Variable]) -> dict[Variable, _Tested]:
    """Test a censored response for heteroscedasticity along each variable, by forward search.

    The worst failure is allowed for, and the other variables are tested again. Returns each
    variable's last result.
    """
    model = tests.model
    done = dict[Variable, _Tested]()
    among = 0
    few = (x for x in variables if not x.levels or x.distinct <= _MOST_LEVELS)
    wanted = list(few)[-_MOST_VARIABLES:]
    fitted = [*tests.estimated, Direction(WIDTH, columns_of(model, model.family.dispersion))]
    while True:
        known = tests.whitened(fitted)
        rest = {x: t for x in wanted if x not in done and (t := _spread(tests, known, x))}
        among = among or len(rest)
        rest = {x: t._replace(finding=replace(t.finding, among=among)) for x, t in rest.items()}
        failed = [x for x, tested in rest.items() if tested.finding.failed]
        if not failed or len(done) == _MOST_STEPS:
            return done | rest
        worst = max(failed, key=lambda x: rest[x].evidence)
        done[worst] = rest[worst]
        fitted += filter(None, [rest[worst].direction])


_CHECKS: dict[str, Callable[[ScoreTests], _Tested | None]] = {
    "dispersion": _dispersion,
    "estimated dispersion": partial(_dispersion, estimated=True),
    "zeros": _zeros,
    "skew": _skew,
    "tails": _tails,
}


def check(noise: Noise, variables: list[Variable]) -> tuple[list[Finding], spread.Scales]:
    """Check the noise of a censored response.

    Gives the findings with the likeliest cause first, and the relative sds of each failed spread.
    """
    model = noise.model
    if len(model.eta) < _FEWEST_ROWS:
        return [], []
    tests = ScoreTests(noise)
    spreads = _spreads(tests, variables)
    others = (_CHECKS[name](tests) for name in model.response.censored_checks())
    every = [*spreads.values(), *filter(None, others)]
    findings = [tested.finding for tested in every]
    if not (failed := [tested for tested in every if tested.finding.failed]):
        return findings, []
    lead = max(failed, key=lambda tested: tested.evidence).finding
    findings = [f if f.kind == lead.kind else replace(f, follows=lead.label) for f in findings]
    scales = [(x, t.scale) for x, t in spreads.items() if t.finding.failed and t.scale is not None]
    return findings, scales if lead.kind == "spread" else []
