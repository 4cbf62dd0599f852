"""Coverage, degrees of freedom and warnings of ``y ~ s(x)`` over simulated curves.

python scripts/smooth_study.py [repeats]
"""

from __future__ import annotations

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br

CURVES = {
    "line": lambda x: 2 * x - 1,
    "gentle": lambda x: 2 * np.sin(np.pi * x) - 1.2,
    "peak": lambda x: 3 * np.exp(-(((x - 0.5) / 0.1) ** 2) / 2) - 1,
    "wave": lambda x: 1.5 * np.sin(4 * np.pi * x),
}
ROWS = {"gaussian": 200, "bernoulli": 500}


def once(shape: str, family: str, seed: int) -> dict[str, float]:
    """One table, fitted at the defaults."""
    rng = np.random.default_rng([seed, list(CURVES).index(shape)])
    truth = CURVES[shape](x := rng.uniform(size=ROWS[family]))
    y = (
        rng.normal(truth, 0.7)
        if family == "gaussian"
        else rng.random(len(x)) < special.expit(truth)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", br.ConvergenceWarning)  # Such a fit counts too.
        fit = br.glm("y ~ s(x)", pd.DataFrame({"x": x, "y": y}), family=family).fit(progress=False)
    band = fit.predict(kind="link")
    return {
        "coverage": ((band["lower"] <= truth) & (truth <= band["upper"])).mean(),
        "edf": fit.smooths()["edf"].iloc[0],
        "warned": float(not fit.diagnostics().ok),
        "objected": float(not fit.checks()["ok"].all()),
    }


def study(shape: str, family: str, repeats: int) -> pd.Series:
    """The means of `once`."""
    return pd.DataFrame([once(shape, family, seed) for seed in range(repeats)]).mean()


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 200
    cases = [(shape, family) for family in ROWS for shape in CURVES]
    print(pd.DataFrame({case: study(*case, repeats) for case in cases}).T.round(3))
