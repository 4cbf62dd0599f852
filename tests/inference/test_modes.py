"""Posteriors with more than one mode, against quadrature."""

import warnings
from contextlib import contextmanager
from functools import lru_cache, reduce

import numpy as np
import pandas as pd
import pytest
import simulated
from scipy import special, stats

import bayesreg as br

SEVERAL = "more than one mode"


@contextmanager
def noted():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


def several(caught):
    return any(SEVERAL in str(notice.message) for notice in caught)


class Grid:
    """A density on the product of uneven axes; the first axis tells the two modes apart."""

    def __init__(self, log_density, axes, cut):
        self.points = np.meshgrid(*axes, indexing="ij", sparse=True)
        self.heights = log_density(*self.points)
        volumes = reduce(np.add.outer, [np.log(np.gradient(axis)) for axis in axes])
        self.evidence = special.logsumexp(self.heights + volumes)
        self.weights = np.exp(self.heights + volumes - self.evidence)
        self.cut, self.axes = cut, axes
        self.upper = self.weights[axes[0] > cut].sum()

    def quartiles(self, upper):
        """Within one mode. Under a Cauchy prior, its mean and sd would rest on rare draws."""
        values = self.axes[0]
        mass = self.weights.reshape(len(values), -1).sum(axis=1) * ((values > self.cut) == upper)
        return np.interp([0.25, 0.5, 0.75], (mass.cumsum() - mass / 2) / mass.sum(), values)

    @property
    def highest(self):
        return self.axes[0][np.unravel_index(self.heights.argmax(), self.heights.shape)[0]]


def axis(*pieces):
    return np.unique(np.concatenate([np.linspace(*piece) for piece in pieces]))


def conflict(width):
    """Two dimensions: either the rows are near 10, or the prior is right and the noise is huge."""
    y = np.random.default_rng(0).normal(10, 0.04, 12)
    priors = {
        "Intercept": br.Prior("Normal", mu=0, sigma=width),
        "sigma": br.Prior("HalfCauchy", beta=2.5),
    }

    def log_density(mu, sigma):
        prior = stats.norm.logpdf(mu, 0, width) + stats.halfcauchy.logpdf(sigma, scale=2.5)
        return prior + sum(stats.norm.logpdf(row, mu, sigma) for row in y)

    axes = [axis((-6, 11, 600), (9.9, 10.1, 300)), np.geomspace(0.01, 100, 400)]
    model = br.linear("y ~ 1", pd.DataFrame({"y": y}), priors=priors)
    return model, "Intercept", Grid(log_density, axes, 8.5)


def heavy_prior(scale):
    """Two dimensions: a Cauchy prior on a slope that the counts put far from zero."""
    rng = np.random.default_rng(1)
    x = np.linspace(-1, 1, 20)
    y = rng.poisson(np.exp(1 + 0.9 * x))
    priors = {
        "Intercept": br.Prior("Normal", mu=0, sigma=3),
        "x": br.Prior("Cauchy", alpha=0, beta=scale),
    }

    def log_density(slope, intercept):
        prior = stats.cauchy.logpdf(slope, 0, scale) + stats.norm.logpdf(intercept, 0, 3)
        rows = zip(x, y, strict=True)
        return prior + sum(stats.poisson.logpmf(k, np.exp(intercept + slope * v)) for v, k in rows)

    slopes = scale * np.sinh(np.linspace(-np.arcsinh(1 / scale), np.arcsinh(3 / scale), 3000))
    model = br.glm("y ~ x", pd.DataFrame({"x": x, "y": y}), family="poisson", priors=priors)
    return model, "x", Grid(log_density, [slopes, np.linspace(0, 2, 100)], 0.15)


def outliers(noise, count=3):
    """Three dimensions: a Student-t line through the origin, and a far cluster that opposes it."""
    rng = np.random.default_rng(2)
    x = np.append(rng.normal(size=20), rng.normal(8, 0.3, count))
    y = np.append(2 * x[:20] + rng.normal(0, noise, 20), rng.normal(-5, 0.3, count))
    priors = {
        "x": br.Prior("Normal", mu=0, sigma=5),
        "sigma": br.Prior("Exponential", lam=0.5),
        "nu": br.Prior("Gamma", alpha=2, beta=0.1),
    }

    def log_density(slope, sigma, nu):
        prior = stats.norm.logpdf(slope, 0, 5) + stats.expon.logpdf(sigma, scale=2)
        prior = prior + stats.gamma.logpdf(nu, 2, scale=10)
        norm = len(x) * (stats.t.logpdf(0, nu) - np.log(sigma))
        rows = zip(x, y, strict=True)
        spread = sum(np.log1p(((b - slope * a) / sigma) ** 2 / nu) for a, b in rows)
        return prior + norm - (nu + 1) / 2 * spread

    axes = [np.linspace(-2, 3.5, 440), np.geomspace(0.05, 12, 70), np.geomspace(0.15, 200, 60)]
    data = pd.DataFrame({"x": x, "y": y})
    model = br.glm("y ~ 0 + x", data, family="studentt", priors=priors)
    return model, "x", Grid(log_density, axes, 0.9)


# Each problem is followed from one mode, through the switch, to the other.
SWITCHES = [
    *[(conflict, width) for width in (0.7, 0.85, 0.88, 0.89, 0.91, 0.92, 1.2)],
    *[(heavy_prior, scale) for scale in (1e-6, 2e-5, 1e-4, 2e-3, 0.5)],
    *[(outliers, noise) for noise in (0.2, 0.3, 0.35, 0.4, 0.5, 0.6, 1.0)],
]


@pytest.fixture(scope="module", params=SWITCHES, ids=lambda p: f"{p[0].__name__}-{p[1]}")
def case(request):
    return request.param[0](request.param[1])


@lru_cache(maxsize=3)
def fitted(model, method):
    with noted() as caught:
        return model.fit(method), caught


@pytest.mark.parametrize("method", ["nuts", "laplace", "vi"])
def test_a_fit_describes_the_heaviest_mode_and_warns_of_a_rival(case, method):
    model, name, grid = case
    fit, caught = fitted(model, method)
    rival, heavier = min(grid.upper, 1 - grid.upper), grid.upper > 0.5
    draws = fit.draws()[name].to_numpy()
    inside = draws[(draws > grid.cut) == heavier]
    if not 0.005 < rival < 0.02:
        # A chain can stray into a slight mode and stay there, which calls for a warning too.
        assert several(caught) == (rival > 0.01 or len(inside) < 0.9 * len(draws))
        assert several(caught) == any(SEVERAL in text for text in fit.diagnostics().problems)
    if rival < 0.4:
        assert len(inside) > len(draws) / 2
        if method == "nuts" and fit.summary().ess_bulk[name] < 100:
            # A chain that sticks in a Cauchy's tail leaves no precise median, and must say so.
            assert any("effective sample size" in str(notice.message) for notice in caught)
            return
        low, median, high = grid.quartiles(heavier)
        # An approximation is held to its mode, and the sampler to Monte Carlo error.
        assert abs(np.median(inside) - median) < (0.15 if method == "nuts" else 0.75) * (high - low)


def test_the_evidence_counts_every_mode(case):
    model, _, grid = case
    with noted():
        found = fitted(model, "nuts")[0].log_evidence()
    assert abs(found.value - grid.evidence) < 4 * found.mcse + 0.01


def test_the_map_is_the_highest_point_whatever_its_mass(case):
    model, name, grid = case
    with noted():
        found = fitted(model, "nuts")[0].point_estimates().loc[name, "map"]
    assert abs(found - grid.highest) < 0.03


def clustered(seed, n=100, share=0.1, columns=1):
    """y = 1 + 2 x, but for a far cluster at x = 8, y = -5."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, columns)), columns=["x", *"abcdefgh"][:columns])
    data["y"] = 1 + 2 * data.x + rng.normal(0, 0.5, n)
    bad = int(share * n)
    data.loc[: bad - 1, "x"] = rng.normal(8, 0.3, bad)
    data.loc[: bad - 1, "y"] = rng.normal(-5, 0.3, bad)
    return data


@pytest.mark.parametrize("method", ["nuts", "laplace", "vi"])
@pytest.mark.parametrize(("seed", "columns"), [(0, 1), (1, 1), (2, 6)])
def test_a_cluster_of_outliers_does_not_capture_a_robust_fit(seed, columns, method):
    data = clustered(seed, columns=columns)
    with noted() as caught:
        fit = br.glm(f"y ~ {' + '.join(data.columns[:-1])}", data, family="studentt").fit(method)
    clean = np.polyfit(data.x[10:], data.y[10:], 1)[0]
    assert not several(caught)
    assert fit.point_estimates().loc["x", ["mle", "map", "mean"]].tolist() == pytest.approx(
        [clean] * 3, abs=0.15
    )


def test_many_rows_are_searched_on_a_sample():
    with noted():
        fit = br.glm("y ~ x", clustered(0, 30_000), family="studentt").fit("laplace")
    assert fit.summary().loc["x", "mean"] == pytest.approx(2, abs=0.03)


def test_a_dask_table_is_searched_too():
    import dask.dataframe as dd

    table = dd.from_pandas(clustered(0, 5000), npartitions=4)
    with noted():
        fit = br.glm("y ~ x", table, family="studentt").fit("laplace")
        found = fit.point_estimates().loc["x", ["mle", "map", "mean"]]
    assert found.tolist() == pytest.approx([2] * 3, abs=0.06)


@pytest.mark.slow
def test_pymcs_own_sampler_starts_at_the_heaviest_mode():
    model = br.glm("y ~ x", clustered(0), family="studentt")
    with noted():
        fit = model.fit(sampler="pymc", draws=200, tune=300, chains=2, cores=1)
    assert fit.summary().loc["x", "mean"] == pytest.approx(2, abs=0.2)


def test_outliers_do_not_capture_a_robust_fit_with_groups():
    data, rng = clustered(3, 200), np.random.default_rng(0)
    data["g"] = rng.integers(0, 10, 200)
    data["y"] += rng.normal(0, 1, 10)[data.g]
    with noted():
        fit = br.glm("y ~ x + (1 | g)", data, family="studentt").fit()
    assert fit.summary().loc["x", "mean"] == pytest.approx(2, abs=0.2)


@pytest.mark.slow
def test_outliers_do_not_capture_a_robust_fit_under_a_horseshoe():
    data = clustered(4, columns=4)
    priors = {"*": br.Horseshoe(expected_nonzero=1)}
    model = br.glm("y ~ x + a + b + c", data, family="studentt", priors=priors)
    with noted():
        assert model.fit().summary().loc["x", "mean"] == pytest.approx(2, abs=0.2)


def by_sigma(y, covariance, sigmas):
    """The Gaussian log density of ``y``, with each of ``sigmas`` as further noise."""
    values, vectors = np.linalg.eigh(covariance)
    return stats.norm.logpdf(y @ vectors, 0, np.sqrt(values + sigmas[:, None] ** 2)).sum(axis=1)


@pytest.mark.parametrize("level", [100, 60])
def test_a_group_sd_absorbs_the_conflict_with_the_intercepts_prior(level):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(8), 10), rng.normal(size=80)
    y = level + x + rng.normal(size=8)[g] + rng.normal(size=80)
    half = br.Prior("HalfCauchy", beta=2.5)
    priors = {"Intercept": br.Prior("Normal", mu=0, sigma=10), "x": br.Prior("Normal", sigma=10)}
    priors |= {"sigma": half, "sd(Intercept|g)": half}
    model = br.linear("y ~ x + (1 | g)", pd.DataFrame({"y": y, "x": x, "g": g}), priors=priors)
    with noted():
        draws = model.fit().draws()["sd(Intercept|g)"]
    # Given the two scales, y is Gaussian.
    sds, sigmas = np.geomspace(0.05, 1000, 150), np.geomspace(0.6, 1.8, 20)
    fixed, same = 100 * (1 + np.outer(x, x)), g[:, None] == g
    heights = np.array([by_sigma(y, fixed + sd**2 * same, sigmas) for sd in sds])
    heights += np.log(np.outer(sds / (2.5**2 + sds**2), sigmas / (2.5**2 + sigmas**2)))
    weights = special.softmax(heights).sum(axis=1)
    mean = weights @ np.log(sds)
    assert abs(np.log(draws).mean() - mean) < 0.2 * np.sqrt(weights @ (np.log(sds) - mean) ** 2)


def capped(ceiling):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return pd.DataFrame({"x": x, "y": np.minimum(ceiling, x + rng.normal(0, 5, 200))})


@pytest.mark.parametrize(
    "method", [simulated.tiered(m, quick=m == "nuts") for m in ("nuts", "laplace", "vi")]
)
def test_a_collapse_onto_tied_rows_is_refused(method):
    data = capped(-5)
    with pytest.raises(br.BayesRegError, match=f"{(data.y == -5).sum()} of 200 rows can be fitted"):
        br.glm("y ~ x", data, family="studentt").fit(method)


@pytest.mark.slow
def test_the_bound_that_is_advised_prevents_the_collapse():
    with pytest.raises(br.BayesRegError) as refusal:
        br.glm("y ~ x", capped(-5), family="studentt").fit()
    priors = eval(str(refusal.value).partition("priors=")[2].rstrip("."))
    fit = br.glm("y ~ x", capped(-5), family="studentt", priors=priors).fit()
    assert fit.summary().loc["sigma", "lower"] > 0.1


def test_a_pole_of_the_likelihood_is_no_mle():
    with noted():
        fit = br.glm("y ~ x", capped(6), family="studentt").fit("laplace")
        assert fit.point_estimates().loc["sigma", "mle"] > 1


def test_a_hierarchys_second_mode_is_named():
    # The slope within groups opposes the one between them, unless the groups differ widely.
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 6)
    level, within, noise = np.linspace(-10, 10, 30)[g], rng.normal(size=180), rng.normal(size=180)
    shares = []
    for gap in np.arange(1.2, 1.85, 0.1):
        data = pd.DataFrame({"g": g, "x": level + within, "y": level + (1 - gap) * within + noise})
        with noted() as caught:
            br.linear("y ~ x + (1 | g)", data).fit(draws=250)
        wide = share_of_wide_groups(data)
        shares.append(wide)
        if not 0.004 < min(wide, 1 - wide) < 0.025:
            assert several(caught) == (0.01 < wide < 0.99), (gap, wide)
    assert shares[0] < 0.01 < 0.99 < shares[-1]
    assert any(0.025 < share < 0.975 for share in shares)


def share_of_wide_groups(data):
    """The mass with a group sd above 2 under the default priors, by quadrature over the scales."""
    s, x, y = data.y.std(), data.x - data.x.mean(), data.y - data.y.mean()
    fixed = (2.5 * s) ** 2 * (1 + np.outer(x, x) / x.var())
    same = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())
    sds, sigmas = np.geomspace(0.003, 40, 60), np.geomspace(0.6, 2.5, 40)
    heights = np.array([by_sigma(y.to_numpy(), fixed + sd**2 * same, sigmas) for sd in sds])
    heights += np.log(np.outer(sds, sigmas)) - np.add.outer(sds, sigmas) / s
    return special.softmax(heights)[sds > 2].sum()


def test_a_search_in_sigma_alone_passes_over_the_kinks_of_the_slopes():
    priors = {"*": br.Prior("Laplace", mu=0, b=0.01)}
    data = simulated.table(n=300)
    w = br.linear("y ~ x + z", data, priors=priors).fit().point_estimates()["map"]
    errors = data.y - w.Intercept - w.x * data.x - w.z * data.z
    # At the mode the likelihood's slope balances the prior's, which is 1 / b.
    centred = data[["x", "z"]] - data[["x", "z"]].mean()
    np.testing.assert_allclose(errors @ centred / w.sigma**2, [100, -100], rtol=1e-6)
