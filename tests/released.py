"""What is recorded of each release, by scripts/release_fixtures.py, and compared ever after."""

import argparse
import dataclasses
import hashlib
import importlib
import inspect

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br

MODULES = ("bayesreg", "bayesreg.datasets", "bayesreg.errors", "bayesreg.estimators")
# Classes that public calls return, under the attribute path by which they are found today.
RETURNED = {
    "fit.plot": "bayesreg.plots:Plots",
    "model.plot": "bayesreg.plots:ModelPlots",
    "latent fit.plot": "bayesreg.latents.plots:LatentPlots",
    "comparison": "bayesreg.api.studies:Comparison",
    "asymptotics": "bayesreg.api.studies:Asymptotics",
}
FUNCTIONS = {"double": lambda x: 2 * x}


def _signature(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _members(prefix, kind):
    found = {}
    for base in reversed([b for b in kind.__mro__ if b.__module__.startswith("bayesreg")]):
        for name, value in vars(base).items():
            if name[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
                found[f"{prefix}.{name}"] = _signature(value) if callable(value) else None
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return found | {f"{prefix}.{f.name}": None for f in fields if f.name[0] != "_"}


def _flags():
    from bayesreg.cli import arguments

    found, parser = {}, arguments.parser()
    (commands,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in {"": parser, **commands.choices}.items():
        places = [a.dest for a in command._actions if not a.option_strings]
        found |= {f"command {name}: argument {k} {dest}": None for k, dest in enumerate(places)}
        found |= {f"command {name}: {o}": None for a in command._actions for o in a.option_strings}
    return found


def surface():
    """Each public name, with its parameters as [name, kind, default] if it is called."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            raised = inspect.isclass(value) and issubclass(value, Exception)
            made = dataclasses.is_dataclass(value) and dataclasses.fields(value)[0].name[0] == "_"
            found[label] = _signature(value) if callable(value) and not (raised or made) else None
            if raised:
                found |= {f"{label} is a {base.__name__}": None for base in value.__mro__[1:-2]}
            elif inspect.isclass(value) and value is not br.Family:
                found |= _members(label, value)
    for label, path in RETURNED.items():
        module, name = path.split(":")
        found |= _members(label, getattr(importlib.import_module(module), name))
    for method in ("nuts", "exact", "laplace", "vi"):
        fit = importlib.import_module(
            importlib.import_module("bayesreg.inference").REGISTRY[method]
        ).fit
        found[f"options of {method}"] = _signature(fit)[1:]
    return found | _flags()


def tables():
    """Training rows, and new rows of the same groups."""
    rng, n = np.random.default_rng(0), 66
    x, z, g = rng.normal(2, 1.5, n), rng.normal(size=n), np.arange(n) % 6
    eta = 0.3 * x - 0.4 * z - 0.5 + rng.normal(0, 0.5, 6)[g]
    trials, pre = rng.integers(1, 9, n), rng.normal(size=n)
    columns = {
        "x": x,
        "z": z,
        "g": np.array(list("abcdef"))[g],
        "a": rng.choice(list("pqr"), n),
        "k": rng.integers(1, 4, n),
        "w": rng.integers(1, 4, n),
        "days": rng.uniform(1, 3, n),
        "sd": rng.uniform(0.5, 1, n),
        "trials": trials,
        "pre": pre,
        "y": eta + pre + rng.normal(0, 0.7, n),
        "label": np.where(rng.random(n) < special.expit(eta), "case", "control"),
        "events": rng.binomial(trials, special.expit(eta)),
        "count": rng.poisson(rng.gamma(3, np.exp(1 + eta) / 3)),
        "size": rng.gamma(3, np.exp(eta) / 3),
        "share": rng.beta(10 * special.expit(eta), 10 * special.expit(-eta)),
    }
    table = pd.DataFrame(columns)
    new = table[60:]
    return table[:60], new.assign(x=new.x.clip(0.5, 3.5), z=new.z.clip(-1, 1))


def beta():
    return br.Family(
        "beta",
        dist="Beta",
        arguments=lambda mu, kappa: {"mu": mu, "nu": kappa},
        link="logit",
        priors={"kappa": br.Prior("Gamma", alpha=2, beta=0.1)},
    )


def cases():
    """For each case: the formula, the arguments of `glm`, and those of `fit`."""
    exact, laplace, vi = ({"method": method} for method in ("exact", "laplace", "vi"))
    binary = {"family": "bernoulli", "event": "case"}
    conjugate = br.NormalInverseGamma(mean=[0, 0, 0], cov=4 * np.eye(3), shape=2, rate=2)
    own = {
        ("x", "z"): br.Prior("MvNormal", mu=[0, 0], cov=[[1, 0.3], [0.3, 1]]),
        "Intercept": br.Prior("StudentT", nu=3, mu=0, sigma=5),
        "sigma": br.Prior("HalfCauchy", beta=2.5),
    }
    return {
        "gaussian-nuts": ("y ~ x + z + a", {}, {}),
        "gaussian-vi": ("y ~ scale(x) * a", {}, vi | {"approximation": "meanfield"}),
        "own-priors": ("y ~ x + z", {"priors": own}, laplace | {"resample": True}),
        "conjugate": ("y ~ x + z", {"priors": conjugate}, exact),
        "horseshoe": ("y ~ x + z + k", {"priors": {"*": br.Horseshoe(expected_nonzero=1)}}, {}),
        "r2d2": ("y ~ x + z + k", {"priors": {"*": br.R2D2()}}, {}),
        "known-sigma": ("y ~ x", {"sigma": "sd"}, exact),
        "weights": ("y ~ x + double(z)", {"weights": "w", "functions": FUNCTIONS}, laplace),
        "bs-and-poly": ("y ~ bs(x, df=4) + poly(z, 2)", {"weights": "w"}, laplace),
        "cr-and-cc": ("y ~ cr(x, df=4) + cc(z, df=4)", {}, laplace),
        "contrasts": ("y ~ C(a, Sum) + C(k, Treatment(2)) + C(g, Helmert)", {}, laplace),
        "minus-on-the-left": ("y - pre ~ x", {}, exact),
        "lost-square": ("y ~ (x - 3)^2 + z*z", {}, laplace),
        "in": ("y ~ x %in% a", {}, laplace),
        "correlated-groups": ("y ~ x + (x | g)", {}, {}),
        "studentt": ("y ~ x + z", {"family": "studentt"}, {}),
        "logit": ("label ~ x + z + (1 | g)", binary, vi),
        "probit": ("label ~ x + z", binary | {"link": "probit"}, laplace),
        "cloglog": ("label ~ x + z", binary | {"link": "cloglog"}, {}),
        "binomial": ("events ~ x + z", {"family": "binomial", "trials": "trials"}, {}),
        "poisson": ("count ~ x + offset(log(days))", {"family": "poisson"}, vi),
        "negativebinomial": ("count ~ x + z", {"family": "negativebinomial"}, {}),
        "gamma": ("size ~ x + z", {"family": "gamma"}, {}),
        "gamma-without-rows": ("size ~ x", {"family": "gamma"}, {"include_data": False}),
        "custom": ("share ~ x", {"family": beta()}, laplace),
    }


def load(folder, name):
    family = beta() if name == "custom" else None
    return br.load(folder / f"{name}.nc", functions=FUNCTIONS, family=family)


def new_rows(folder):
    return pd.read_json(folder / "new.json", precise_float=True)


def numbers(fit, new):
    """All that a loaded fit must keep giving."""
    draws = fit.draws()
    log_prior = fit.to_arviz(log_prior=True)["log_prior"].dataset
    found = {
        "parameters": list(draws.columns),
        "draws": hashlib.sha256(np.ascontiguousarray(draws, dtype="<f8")).hexdigest(),
        "priors": fit.model.priors,
        "method": fit.method,
        "options": fit.options,
        "problems": list(fit.diagnostics().problems),
        "log_prior": sum(float(values.sum()) for values in log_prior.values()),
        "scores": fit.test_log_likelihood(new).pointwise.tolist(),
    }
    for kind in ("link", "mean", "response"):
        found[kind] = fit.predict(new, kind=kind).to_numpy().round(10).tolist()
    if fit.model.in_memory:
        found["training_score"] = fit.log_likelihood().total
        found["loo"] = float(fit.loo().elpd)
    return found
