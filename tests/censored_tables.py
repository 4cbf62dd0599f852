"""Tables of any boundable family, recorded in any way, for studies of the checks."""

import misfits
import numpy as np
import pandas as pd
import simulated

import bayesreg as br
from bayesreg.model import families
from bayesreg.model.families.base import ETA

# Family, way, share of rows seen, and the rest of `model`.
RIGHT = [
    ("weibull", "right", 0.1, {"n": 1000}),
    ("weibull", "late entry", 0.15, {"n": 1000}),
    ("weibull", "visits", 0.3, {}),
    ("weibull", "truncated", 1.0, {}),
    ("lognormal", "one visit", 0.3, {}),
    ("gaussian", "left", 0.2, {}),
    ("gamma", "by arm", 0.3, {}),
    ("poisson", "dropouts", 0.4, {}),
    ("zeroinflated_poisson", "right", 0.7, {}),
    ("hurdle_gamma", "left", 0.5, {}),
    ("lognormal", "dropouts", 0.3, {"extra": ["spread"], "formula": "y ~ a + x; sigma ~ x"}),
    ("weibull", "dropouts", 0.3, {"extra": ["groups"], "formula": "y ~ a + x + (1 | g)"}),
    ("weibull", "right", 0.2, {"extra": ["bend"], "formula": "y ~ a + s(x)"}),
]


def responses(family, n, rng, extra):
    """The columns a, x, g and trials, and y. ``extra`` adds a group effect, a bend or a spread."""
    data = pd.DataFrame({"a": rng.integers(0, 2, n), "x": rng.normal(size=n), "trials": 10})
    data["g"] = rng.permutation(n) // 5
    eta = (0.4 * data.a + 0.4 * data.x).to_numpy() + ("poisson" in family or "negative" in family)
    eta += ("groups" in extra) * rng.normal(0, 0.4, n)[data.g]
    eta += ("bend" in extra) * 0.3 * data.x.to_numpy() ** 2
    values = {ETA: eta, "trials": 10.0, **simulated.TRUTH}
    if "spread" in extra:
        wider = np.exp(0.4 * data.x.to_numpy())
        values |= {"sigma": values["sigma"] * wider, "alpha": values["alpha"] / wider}
    return data.assign(y=families.get(family).simulate(rng, values))


def recorded(data, way, share, rng):
    """The table as a study would hold it, in which about ``share`` of the rows are seen."""
    y, n, options = data.y.to_numpy(), len(data), {"censored": "c"}

    def quantile(p):
        return np.quantile(y, np.clip(p, 0, 1), method="lower")

    if way == "left":
        limit = quantile(1 - share)
        return data.assign(y=np.maximum(y, limit), c=np.where(y <= limit, "left", "none")), options
    if way == "one visit":
        visit = quantile(rng.uniform(0.01, 2 * share, n))
        return data.assign(y=visit, c=np.where(y > visit, "right", "left")), options
    if way == "visits":
        gap = quantile(share) / 4 * rng.uniform(0.5, 1.5, n)
        passed = np.minimum(np.floor(y / gap), 4)
        columns = {"c": np.where(passed == 4, "right", "interval"), "up": (passed + 1) * gap}
        return data.assign(y=passed * gap, **columns), options | {"upper": "up"}
    if way in ("late entry", "truncated"):
        data = data.assign(entry=quantile(rng.uniform(0.01, 0.7, n)))
        data, bounds = data[y > data.entry], {"truncated": ("entry", None)}
        if way == "truncated":
            return data, bounds
        limit, options = data.entry + quantile(0.35 + share) - quantile(0.35), options | bounds
    else:
        by_arm, dropouts = np.where(data.a, 0.5, 1.5), rng.uniform(0.01, 2, n)
        limit = quantile(share * {"right": 1, "by arm": by_arm, "dropouts": dropouts}[way])
    return data.assign(y=np.minimum(data.y, limit), c=data.y >= limit), options


def model(family, way, share, seed, n=600, truth=None, extra=(), formula="y ~ a + x"):
    """A model of a table from the family ``truth``, which by default is the model's own."""
    rng = np.random.default_rng(seed)
    data, options = recorded(responses(truth or family, n, rng, extra), way, share, rng)
    options |= {"trials": "trials"} if families.get(family).requires else {}
    return br.glm(formula, data, family=family, **options)


def objections(model):
    """The advice of each check that fails."""
    table = misfits.fit(model).checks()
    return table.advice[~table.ok]


def count_objections(family, way, share, options, runs):
    """How many of so many right models fail some check."""
    models = (model(family, way, share, seed, **options) for seed in range(runs))
    return sum(len(objections(each)) > 0 for each in models)
