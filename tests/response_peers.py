"""statsmodels' likelihood for a case of `real_tables.RESPONSES`: its maximum and its posterior.

A point holds the coefficients, then the cutpoints or the log-odds of a zero, then the log of any
dispersion. It is in orthonormal columns, where a unit means the same in every table.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from peers import Answer
from scipy import linalg, optimize, special
from statsmodels.discrete import truncated_model
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_hess

# Beyond this log shape, statsmodels' negative binomial loses its digits.
_SHAPE_LIMIT = 13.0
_DISPERSIONS = ["alpha", "sigma", "phi"]
_QUIET = {"method": "bfgs", "maxiter": 500, "disp": 0, "skip_hessian": True}


class Part(NamedTuple):
    loglike: Callable
    start: np.ndarray


def _orthonormal(design):
    q, r = np.linalg.qr(design)
    root = np.sqrt(len(q)) * np.sign(r[0, 0])
    return q * root, np.linalg.inv(r) * root


def _shaped(point):
    """statsmodels' alpha is the reciprocal of the shape."""
    return np.append(point[:-1], np.exp(-min(point[-1], _SHAPE_LIMIT)))


def _ordinal(link, y, x):
    model, width = OrderedModel(y, x, distr=link), len(x.T)

    def loglike(point):
        return model.loglike(np.append(point[: width + 1], np.log(np.diff(point[width:]))))

    found = model.fit(**_QUIET).params
    return Part(loglike, np.append(found[:width], model.transform_threshold_params(found)[1:-1]))


def _positive(base, y, x):
    logs = sm.OLS(np.log(y), x)
    start = logs.fit()
    if base == "lognormal":
        return Part(
            lambda p: logs.loglike(p[:-1], scale=np.exp(2 * p[-1])),
            np.append(start.params, np.log(start.ssr / len(y)) / 2),
        )
    if base == "gamma":
        model = sm.GLM(y, x, sm.families.Gamma(sm.families.links.Log()))
        return Part(lambda p: model.loglike(p[:-1], np.exp(-p[-1])), np.append(start.params, 0))
    if base == "poisson":
        return Part(truncated_model.TruncatedLFPoisson(y, x).loglike, start.params)
    model = truncated_model.TruncatedLFNegativeBinomialP(y, x)
    return Part(lambda p: model.loglike(_shaped(p)), np.append(start.params, 0))


def _hurdle(base, y, x, z):
    zeros, rest = sm.Logit(1.0 * (y == 0), z), _positive(base, y[y > 0], x[y > 0])
    own = len(x.T) + np.arange(len(z.T))
    return Part(
        lambda p: zeros.loglike(p[own]) + rest.loglike(np.delete(p, own)),
        np.insert(rest.start, own[0], zeros.fit(**_QUIET).params),
    )


def _inflated(base, y, x, z):
    shaped, width = base == "negativebinomial", len(x.T) + len(z.T)
    model = (sm.ZeroInflatedNegativeBinomialP if shaped else sm.ZeroInflatedPoisson)(y, x, z)

    def loglike(point):
        point = np.append(np.roll(point[:width], len(z.T)), point[width:])
        return model.loglike(_shaped(point) if shaped else point)

    counts = sm.GLM(y[y > 0], x[y > 0], sm.families.Poisson()).fit().params
    return Part(loglike, np.append(counts, np.zeros(len(z.T) + shaped)))


def _model(case):
    """The likelihood, and the matrix that takes a point to the coefficients of the raw columns."""
    (x, back), y = _orthonormal(case.design), case.data.y.to_numpy(float)
    first, _, last = case.kind.partition("_")
    if first == "ordinal":
        part, width = _ordinal(last, y, x[:, 1:]), len(back) - 1
        whole = linalg.block_diag(back[1:, 1:], np.eye(len(part.start) - width))
        whole[width:, :width] = -back[0, 1:]
        return part, whole
    if first == "categorical":
        model = sm.MNLogit(y, x)
        start = model.fit(**_QUIET).params.ravel("F")
        return Part(model.loglike, start), np.kron(np.eye(model.J - 1), back)
    if case.zero:
        z, of_zero = _orthonormal(case.zero.design)
        part = (_hurdle if first == "hurdle" else _inflated)(last, y, x, z)
        back = linalg.block_diag(back, of_zero)
    elif first == "beta":
        model = BetaModel(y, x)
        part = Part(model.loglike, model.fit(**_QUIET).params)
    else:
        part = _positive(last or first, y, x)
    return part, linalg.block_diag(back, np.eye(len(part.start) - len(back)))


class Peer:
    """``compared`` counts the leading parameters whose estimates are compared."""

    def __init__(self, case):
        self.part, self.back = _model(case)
        self.width, size = case.design.shape[1], len(self.back)
        self.dispersed = case.kind.endswith(("negativebinomial", "gamma", "lognormal", "beta"))
        self.share = bool(case.zero) and not case.zero.predictors
        # These may run off to a simpler family, which has an answer all the same.
        self.limits = {size - 1: 1} if case.kind.endswith("negativebinomial") else {}
        if self.share and case.kind.startswith("zeroinflated"):
            self.limits[self.width] = -1
        self.compared = size - len(self.limits)
        self.best = self.part.start
        for _ in range(2):  # statsmodels stops short, at a gradient per row of 1e-5.
            self.best = optimize.minimize(lambda p: -self.loglike(p), self.best, jac="3-point").x

    def loglike(self, point):
        value = self.part.loglike(point)
        return value if np.isfinite(value) else -1e300

    def points(self, table):
        """Points from a table with a column for each of our parameters."""
        table = table.copy()
        if self.share:
            table["zero"] = special.logit(table["zero"])
        for name in table.columns.intersection(_DISPERSIONS):
            table[name] = np.log(table.pop(name))
        return np.linalg.solve(self.back, np.nan_to_num(table.to_numpy()).T).T

    def names(self, table):
        """Our names of the parameters in an `answer`."""
        last = table.columns.isin(_DISPERSIONS)
        return table.columns[~last].append(table.columns[last])[: self.compared]

    def answer(self, points):
        raw = (points @ self.back.T)[:, : self.compared]
        return Answer(raw.mean(axis=0), raw.std(axis=0))

    def at_limits(self):
        """The parameters that lose nothing, at the maximum, by running further off."""
        steps, top = np.eye(len(self.best)), self.loglike(self.best)
        auxiliary = {k: self.best + 10 * sign * steps[k] for k, sign in self.limits.items()}
        return [k for k, point in auxiliary.items() if self.loglike(point) > top - 1e-3]

    def classical(self):
        """Estimates and standard errors; None where the data leave them undetermined."""
        free = np.delete(np.arange(len(self.best)), self.at_limits())
        curvature = -approx_hess(self.best, self.loglike, 1e-3)[np.ix_(free, free)]
        if not np.isfinite(curvature).all() or np.linalg.eigvalsh(curvature)[0] <= 1e-9:
            return None
        covariance = np.linalg.inv(curvature)[: self.compared, : self.compared]
        # In these columns, an se of several units on the link scale means separation or next to it.
        if np.diag(covariance).max() > 2**2:
            return None
        back = self.back[: self.compared, : self.compared]
        sd = np.sqrt(np.diag(back @ covariance @ back.T))
        return Answer(back @ self.best[: self.compared], sd)

    def peaks_at(self, point):
        """Whether the likelihood falls both ways along its flattest direction."""
        flattest = np.linalg.eigh(-approx_hess(point, self.loglike, 1e-3))[1][:, 0]
        away = max(self.loglike(point + step * flattest) for step in (-1, 1))
        return away < self.loglike(point) - 1e-6

    def _log_posterior(self, point):
        width = np.full(len(point), 100.0)
        width[-1] = 8 if self.dispersed else 100
        value = self.loglike(point) - ((point / width) ** 2).sum() / 2
        if self.share:  # Uniform on the share itself.
            value += special.log_expit([point[self.width], -point[self.width]]).sum()
        return value

    def wide(self, near):
        """The posterior under very wide priors, by a random walk that starts among ``near``."""
        rng, point, size = np.random.default_rng(0), np.median(near, axis=0), len(self.best)
        value, walk = self._log_posterior(point), near
        for steps in (200 * size, 200 * size, 1200 * size):
            spread = (np.cov(walk.T) + np.cov(near.T)) / 2 * 2.38**2 / size
            walk = rng.standard_normal((steps, size)) @ np.linalg.cholesky(spread).T
            for k, slack in enumerate(rng.exponential(size=steps)):
                if (new := self._log_posterior(point + walk[k])) > value - slack:
                    point, value = point + walk[k], new
                walk[k] = point
        return self.answer(walk)
