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
    "suggestions": "bayesreg.api.suggestions:Suggestions",
}
FUNCTIONS = {"double": lambda x: 2 * x}
BINARY = {"family": "bernoulli", "event": "case"}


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
        own = _signature(fit)[1:]
        # Progress is an option of every method, which Model.fit acts on.
        shared = [
            p for p in _signature(br.Model.fit) if p[0] == "progress" and p[0] not in str(own)
        ]
        found[f"options of {method}"] = own + [[*p[:2], None] for p in shared]
    return found | _flags()


def _further_columns(rng, eta, columns):
    n, zero = len(eta), rng.random(len(eta)) < 0.3
    time = np.exp(eta) * rng.weibull(1.5, n)
    kind = rng.choice(["none", "left", "right", "interval"], n, p=[0.55, 0.15, 0.15, 0.15])
    return {
        "age": 45 + 3 * columns["x"],
        "hour": rng.uniform(0, 24, n),
        "dose": rng.choice([0, 5, 10, 40], n),
        "arm": rng.integers(1, 3, n),
        "study": [f"s{k}" for k in range(n)],
        "rating": np.array(["low", "mid", "high"])[
            np.digitize(eta + rng.logistic(size=n), [-0.5, 0.8])
        ],
        "excess": np.where(zero, 0, columns["count"]),
        "amount": np.where(zero, 0, columns["size"]),
        "time": np.minimum(time, 2),
        "ongoing": time > 2,
        "entry": np.minimum(time, 2) * rng.uniform(0, 0.6, n),
        "kind": kind,
        "until": np.where(kind == "interval", columns["y"] + 1, np.nan),
        "sampling": rng.uniform(1, 9, n),
        "town": np.arange(n) % 22,
        "region": np.arange(n) % 2,
    }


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
    table = pd.DataFrame(columns | _further_columns(rng, eta, columns))
    new = table[60:].assign(study=table.study[:6].to_numpy())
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
    """What the latest release added: the formula, the arguments of `glm`, and those of `fit`."""
    exact, laplace, vi = ({"method": method} for method in ("exact", "laplace", "vi"))
    no_rows = {"include_data": False}
    ordinal = {"family": "ordinal", "levels": ["low", "mid", "high"]}
    weibull = {"family": "weibull", "censored": "ongoing"}
    survey = {"survey_weights": "sampling", "clusters": "town", "strata": "region"}
    responses = {
        "lognormal": "size",
        "weibull": "size",
        "beta": "share",
        "zeroinflated_poisson": "excess",
        "zeroinflated_negativebinomial": "excess",
        "hurdle_poisson": "excess",
        "hurdle_negativebinomial": "excess",
        "hurdle_gamma": "amount",
        "hurdle_lognormal": "amount",
        "categorical": "rating",
    }
    return {name: (f"{y} ~ x + z", {"family": name}, laplace) for name, y in responses.items()} | {
        "betabinomial": ("events ~ x", {"family": "betabinomial", "trials": "trials"}, laplace),
        "ordinal": ("rating ~ x * a", ordinal, {}),
        "ordinal-probit-groups": ("rating ~ x + (1 | g)", ordinal | {"link": "probit"}, {}),
        "categorical-groups": ("rating ~ x * z + (1 | g)", {"family": "categorical"}, {}),
        "right-censored": ("time ~ x + a", weibull, {}),
        "interval-censored": ("y ~ x", {"censored": "kind", "upper": "until"}, laplace),
        "late-entry": ("time ~ x", weibull | {"truncated": ("entry", None)}, laplace),
        "truncated": ("y ~ x", {"truncated": (-6, 8)}, laplace),
        "formula-for-sigma": ("y ~ x; sigma ~ age * a + (1 | g)", {}, {}),
        "formula-for-zero": ("excess ~ x; zero ~ z", {"family": "hurdle_poisson"}, vi),
        "known-sigma-studentt": ("y ~ x", {"family": "studentt", "sigma": "sd"}, laplace),
        "smooth": ("y ~ s(x, k=6) + s(hour, cyclic=True, period=24, k=5)", {}, {}),
        "smooth-by-a-factor": ("y ~ a + s(x, by=a, k=5)", {}, {}),
        "smooth-by-a-number": ("y ~ s(x, by=z, k=5)", {}, {}),
        "surface-without-rows": ("y ~ s(x, z, k=10)", {}, no_rows),
        "monotone": ("y ~ x + mo(dose)", {}, {}),
        "survey": ("y ~ x + a", survey, {}),
        "survey-groups": ("y ~ x + (1 | g)", survey, {}),
        "survey-without-rows": ("count ~ x", survey | {"family": "poisson"}, laplace | no_rows),
        "integrated-groups": ("y ~ x + (1 | study) + (1 | g)", {"sigma": "sd"}, {}),
        "uncentred-slope": ("y ~ age + (age | g)", {}, {}),
        "uncentred-product": ("y ~ age * a + arm", {}, exact),
        "two-values-without-rows": ("label ~ arm + x", BINARY, laplace | no_rows),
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
    for kind in ("link", "mean") if fit.model.levels else ("link", "mean", "response"):
        found[kind] = fit.predict(new, kind=kind).to_numpy().round(10).tolist()
    if fit.model.in_memory:
        found["training_score"] = fit.log_likelihood().total
    if fit.model.in_memory and not fit.model.design_based:
        found["loo"] = float(fit.loo().elpd)
    return found
