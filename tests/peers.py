"""Independent answers for a case from `real_tables`: statsmodels', and plain PyMC's."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from real_tables import GROUPS, WIDEST
from statsmodels.miscmodels.tmodel import TLinearModel


class Answer(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray

    def gap(self, other):
        """The largest shift of ``other`` in our sds, and its extreme ratios of sds."""
        ratio = other.sd / self.sd
        return np.max(np.abs(other.mean - self.mean) / self.sd), ratio.min(), ratio.max()

    def differs(self, other):
        """For each coefficient, whether ``other`` is too far from this answer."""
        shift, ratio = np.abs(other.mean - self.mean) / self.sd, other.sd / self.sd
        return ~((shift < 0.5) & (ratio > 0.75) & (ratio < 1.33))

    def covers(self, other):
        return not self.differs(other).any()


# The warnings that say of some coefficients, which they list, that the data do not set them.
_NAMING = re.compile(
    r"The default prior is setting (?:the answer for|the lower end of) (.*?): "
    r"|The default prior is holding (.*?) (?:down|back): "
    r"|The MLE does not exist, because (.*?)\. The posterior is finite"
    r"|The data do not determine every coefficient: (.*?)\. The priors settle"
)


def blamed(names, said):
    """For each of the coefficients ``names``, whether a warning says that its prior sets it."""
    lists = " ".join(found[found.lastindex] for found in map(_NAMING.match, said) if found)
    # A long list is cut short, and then any coefficient may be among the rest.
    cut_short = bool(re.search(r"and \d+ more", lists))
    return np.array([cut_short or repr(str(name)) in lists for name in names])


def widened(draws):
    """Priors that leave the coefficients in the columns of ``draws`` to the data."""
    return {
        name: {"dist": "Normal", "mu": 0, "sigma": 1000 * np.abs(values).max()}
        for name, values in draws.items()
    }


def _standardised(case):
    """Orthonormal columns and a response of unit scale, with the map back to the coefficients."""
    q, r = np.linalg.qr(case.design)
    y, root = case.data.y.to_numpy(float), np.sqrt(len(q))
    unit = y.std() if case.kind in ("gaussian", "studentt", "grouped") else 1.0
    return q * root, y / unit, np.linalg.inv(r) * root * unit


def _likelihood_fit(case, x, y):
    kind, families = case.kind, sm.families
    if kind == "gaussian":
        return sm.OLS(y, x).fit()
    if kind == "grouped":
        return sm.MixedLM(y, x, case.data.g).fit()
    if kind == "studentt":
        start = sm.RLM(y, x).fit()
        start = np.append(start.params, [5, start.scale])
        bounds = [(None, None)] * len(x.T) + [(0.3, 200), (1e-6, None)]
        options = {"method": "lbfgs", "bounds": bounds, "pgtol": 1e-8, "factr": 10}
        found = TLinearModel(y, x).fit(start, maxiter=2000, disp=0, **options)
        # With light tails the degrees of freedom run off, towards least squares.
        return found if found.params[-2] < 100 else sm.OLS(y, x).fit()
    if kind == "binomial":
        return sm.GLM(np.column_stack([y, case.data.trials - y]), x, families.Binomial()).fit()
    family = {
        "bernoulli": families.Binomial(),
        "probit": families.Binomial(families.links.Probit()),
        "gamma": families.Gamma(families.links.Log()),
    }.get(kind, families.Poisson())
    found = sm.GLM(y, x, family).fit(maxiter=500)
    if kind == "negativebinomial" and ((y - found.mu) ** 2 - y).sum() > 0:
        start = np.append(found.params, 0.5)
        return sm.NegativeBinomial(y, x).fit(start, maxiter=2000, disp=0)
    return found


def classical(case):
    """Estimates and standard errors; None where the data leave them undetermined."""
    x, y, back = _standardised(case)
    try:
        found = _likelihood_fit(case, x, y)
        mean = np.asarray(found.params)[: len(back)]
        covariance = np.asarray(found.cov_params())[: len(back), : len(back)]
    except (np.linalg.LinAlgError, ValueError):
        return None
    # In these columns, an se of several units on the link scale means separation or next to it.
    if not (np.isfinite(covariance).all() and np.linalg.eigvalsh(covariance)[0] > 0):
        return None
    if np.diag(covariance).max() > 2**2:
        return None
    return Answer(back @ mean, np.sqrt(np.diag(back @ covariance @ back.T)))


@cache
def _compiled(kind):
    """One model for all tables of a kind. Spare columns are zero, and spare groups are empty."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    with pm.Model() as model:
        x, y = pm.Data("x", np.ones((2, WIDEST))), pm.Data("y", np.ones(2))
        extra, width = pm.Data("extra", np.ones(2, int)), pm.Data("width", np.ones(WIDEST))
        eta = pm.Data("start", np.zeros(2)) + x @ pm.Normal("z", 0, width, shape=WIDEST)
        scale = pm.LogNormal("scale", 0, 8, initval=1)
        if kind == "grouped":
            # The group effects are integrated out, which leaves this beside the rows' density.
            share = (pm.HalfNormal("sd", 10, initval=0.5) / scale) ** 2
            sums, sizes = (pt.zeros(GROUPS)[extra].inc(v) for v in ((y - eta) / scale, 0 * y + 1))
            gain = share * sums**2 / (1 + sizes * share) - pt.log1p(sizes * share)
            pm.Potential("groups", gain.sum() / 2)
        law = {
            "studentt": lambda: pm.StudentT.dist(pm.Gamma("nu", 2, 0.1), mu=eta, sigma=scale),
            "bernoulli": lambda: pm.Bernoulli.dist(logit_p=eta),
            "probit": lambda: pm.Bernoulli.dist(p=pm.math.invprobit(eta)),
            "binomial": lambda: pm.Binomial.dist(extra, logit_p=eta),
            "poisson": lambda: pm.Poisson.dist(pm.math.exp(eta)),
            "negativebinomial": lambda: pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=scale),
            "gamma": lambda: pm.Gamma.dist(scale, scale * pm.math.exp(-eta)),
        }.get(kind, lambda: pm.Normal.dist(eta, scale))()
        pm.Potential("rows", pm.logp(law, y).sum())
    return nutpie.compile_pymc_model(model)


def wide(case, near):
    """The posterior under very wide priors, from chains that start around the answer ``near``."""
    import nutpie

    x, y, back = _standardised(case)
    size, extra = len(back), np.zeros(len(y), int)
    if case.kind == "grouped":
        extra = case.data.g.factorize()[0]
    elif case.kind == "binomial":
        extra = case.data.trials.to_numpy(int)
    step = 0.3 / np.sqrt(len(y))
    used = {"extra": extra} if case.kind in ("grouped", "binomial") else {}
    model = _compiled(case.kind).with_data(
        x=np.pad(step * x, [(0, 0), (0, WIDEST - size)]),
        y=y,
        width=np.where(np.arange(WIDEST) < size, 100 / step, 1),
        start=case.design @ near.mean * (y.std() / case.data.y.std(ddof=0)),
        **used,
    )
    tree = nutpie.sample(model, chains=2, tune=600, seed=0, progress_bar=False, cores=1)
    draws = near.mean + step * tree.posterior["z"].values.reshape(-1, WIDEST)[:, :size] @ back.T
    return Answer(draws.mean(axis=0), draws.std(axis=0))
