"""What a true model can have. A new feature is one function with `@feature`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

import bayesreg as br
from instrument.responses import RESPONSES
from instrument.truth import GroupTerm, Truth


class Feature(NamedTuple):
    """``suits`` is asked of a `Response`. ``alone`` is the family of the feature's own design."""

    apply: Callable
    suits: Callable
    needs: tuple
    excludes: tuple
    alone: str


FEATURES = {}


def feature(suits=lambda response: True, needs=(), excludes=(), alone="gaussian"):
    """Register a function that edits a `Truth`. Features apply in the order of this file."""

    def register(apply):
        FEATURES[apply.__name__] = Feature(apply, suits, needs, excludes, alone)
        return apply

    return register


def compose(family, features):
    truth = Truth(family)
    for name in (name for name in FEATURES if name in features):
        FEATURES[name].apply(truth)
    return truth


def _has(kind):
    return lambda response: kind in response.kinds


def _group(truth, name, column, levels, sd):
    truth.groups.append(
        GroupTerm(name, column, levels, np.array([[sd * truth.response.size]]) ** 2)
    )


@feature()
def uncentred(truth):
    """x is like an age."""
    truth.origin, truth.unit = 45.0, 5.0


@feature(alone="bernoulli")
def awkward_coding(truth):
    """x is in thousands of its usual units, and the treatment is coded 1 and 2."""
    truth.origin, truth.unit, truth.untreated = 1000 * truth.origin, 1000 * truth.unit, 1


@feature()
def product(truth):
    truth.linear["x:t"] = lambda d: 0.3 * truth.x(d) * (truth.t(d) - 0.5)


@feature()
def intercepts(truth):
    """With a predictor u that varies only between the groups."""
    _group(truth, "g", "g", 24, 0.6)
    g = truth.groups[0]
    truth.columns += [
        ("g", lambda rng, d: rng.permutation(len(d)) % g.levels),
        ("u", lambda rng, d: special.ndtri((d.g + 0.5) / g.levels)),
    ]
    truth.linear["u"] = lambda d: 0.3 * d.u.to_numpy()


@feature(needs=("intercepts",))
def few_groups(truth):
    truth.groups[0].levels = 6


@feature(needs=("intercepts",))
def slopes(truth):
    sds = truth.response.size * np.array([0.6, 0.35])
    truth.groups[0].cov = np.outer(sds, sds) * [[1, 0.3], [0.3, 1]]


@feature(needs=("intercepts",))
def nested(truth):
    truth.columns.append(("h", lambda rng, d: 3 * d.g + rng.integers(0, 3, len(d))))
    _group(truth, "g:h", "h", 3 * truth.groups[0].levels, 0.4)


@feature(needs=("intercepts",), alone="bernoulli")
def crossed(truth):
    truth.columns.append(("item", lambda rng, d: rng.permutation(len(d)) % 15))
    _group(truth, "item", "item", 15, 0.4)


@feature()
def smooth(truth):
    truth.columns.append(("z", lambda rng, d: rng.uniform(0, 1, len(d))))
    truth.centred["s(z)"] = lambda d: 0.7 * np.sin(5 * d.z.to_numpy())


@feature(excludes=("survey",))
def monotone(truth):
    truth.columns.append(("dose", lambda rng, d: rng.permutation(len(d)) % 4))
    truth.uncentred["mo(dose)"] = lambda d: np.array([0, 0.35, 0.5, 0.7])[d.dose]
    truth.known["mo(dose)"] = 0.7


@feature(suits=lambda response: bool(response.parameters))
def further_formula(truth):
    name = next(iter(truth.response.parameters))
    truth.auxiliary[name] = 0.4 if name == "zero" else 0.2


@feature(alone="poisson")
def offset(truth):
    truth.columns.append(("days", lambda rng, d: np.exp(rng.uniform(-0.6, 0.6, len(d)))))
    truth.offsets["offset(log(days))"] = lambda d: np.log(d.days.to_numpy())


@feature(suits=_has("trials"), alone="binomial")
def trials(truth):
    """Rows with a high x have more of them, so an average must count them."""
    truth.columns.append(("trials", lambda rng, d: 2 + rng.poisson(5 * np.exp(truth.x(d) / 2))))
    truth.options["trials"] = "trials"


@feature(suits=lambda response: response.mean_above is not None, alone="weibull")
def late_entry(truth):
    def entry(rng, d):
        at = np.full(len(d), truth.response.intercept - 0.3 * truth.response.size)
        return truth.response.quantile(rng.uniform(0.01, 0.4, len(d)), at, truth.parameters(d))

    truth.columns.append(("entry", entry))
    truth.options["truncated"] = ("entry", None)


def _censor(truth, limit):
    """The limit follows from the predictors alone, so it says nothing more about the response."""

    def record(rng, d):
        censored = (d.y >= d.limit) & (d.limit > 0)
        return d.assign(y=d.y.mask(censored, d.limit), open=censored).drop(columns="limit")

    truth.noise.append(lambda rng, d: d.assign(limit=limit(rng, d)))
    truth.recording.append(record)
    truth.options["censored"] = "open"


@feature(suits=_has("censorable"), alone="weibull")
def censoring(truth):
    """About a third of the rows, each at a limit of its own."""
    _censor(truth, lambda rng, d: truth.quantile(rng.uniform(0.5, 1, len(d)), d, {}))


@feature(suits=_has("time"), excludes=("censoring",), alone="weibull")
def heavy_censoring(truth):
    """A short follow-up, in which about one row in five has its event."""
    truth.rows *= 2

    def limit(rng, d):
        follow_up = np.exp(truth.response.intercept - 1)
        return d.entry + follow_up / 2 if "entry" in d else follow_up

    _censor(truth, limit)


@feature(excludes=("survey",), alone="poisson")
def weights(truth):
    """The table that value_counts() gives, where each set of predictors was seen three times."""
    truth.rows //= 2

    def repeat(rng, d):
        d = d.loc[d.index.repeat(3)]
        # Continuous responses tie only if rounded. This grid adds 0.5% to the noise's variance.
        shift = rng.uniform(size=len(d) // 3).repeat(3)
        return d.assign(noise=(np.round(rng.normal(size=len(d)) * 4 - shift) + shift) / 4)

    truth.noise.append(repeat)
    truth.recording.append(lambda rng, d: d.value_counts().reset_index(name="n"))
    truth.options["weights"] = "n"


@feature()
def survey(truth):
    """Clusters within two unequally sampled strata. A high response is likelier to be sampled.

    A cluster's rows are alike in x, and in their noise through a Gaussian copula, so the model
    is right for the population although the rows are dependent.
    """
    truth.rows = truth.rows * 4 // 3
    size = truth.rows // 40

    def x(rng, d):
        own = 0.8 * truth.x(d) + 0.6 * rng.normal(size=d.town.max() + 1)[d.town]
        return truth.origin + truth.unit * (own + 0.4 * (d.region - 0.3))

    def sample(rng, d):
        noise = np.sqrt(0.85) * d.noise + np.sqrt(0.15) * rng.normal(size=d.town.max() + 1)[d.town]
        chance = np.where(noise > 0, 1.0, 0.5)
        return d.assign(noise=noise, w=d.w / chance)[rng.random(len(d)) < chance]

    truth.columns[1:1] = [
        ("town", lambda rng, d: np.arange(len(d)) // (size if len(d) == truth.rows else 1)),
        ("region", lambda rng, d: d.town % 2),
        ("w", lambda rng, d: np.where(d.region, 3.0, 7.0)),
        ("x", x),
    ]
    truth.noise.append(sample)
    truth.options |= {"survey_weights": "w", "clusters": "town", "strata": "region"}


_WITH_A_CURVE = ("intercepts", "further_formula", "censoring", "weights", "survey")


# Each of its designs compiles a likelihood, so it meets only the features most used with it.
@feature(
    suits=lambda response: response in map(RESPONSES.get, ("gaussian", "poisson", "weibull")),
    excludes=tuple(name for name in FEATURES if name not in _WITH_A_CURVE),
)
def curve(truth):
    """A decay towards the level that the other terms give, as a nonlinear formula."""
    truth.columns.append(("hours", lambda rng, d: rng.uniform(0, 8, len(d))))
    truth.curve["rise * exp(-rate * hours)"] = lambda d: 2.5 * np.exp(-0.6 * d.hours.to_numpy())
    truth.inner = {"rise": 2.5 * truth.response.size, "rate": 0.6}


# It meets no other feature, since those bring weak effects, which it shrinks by design.
@feature(
    suits=lambda response: response in map(RESPONSES.get, ("gaussian", "bernoulli")),
    excludes=tuple(FEATURES),
)
def horseshoe(truth):
    """Thirty more predictors, which have no effect, under one shrinkage prior with the others."""
    for name in (f"v{k}" for k in range(30)):
        truth.columns.append((name, lambda rng, d: rng.normal(size=len(d))))
        truth.unused.append(name)
    truth.options["priors"] = {"*": br.Horseshoe(expected_nonzero=3)}


def completed(family, features):
    """With all that these features need, or None if they cannot meet in this family."""
    names = {*features, *(need for name in features for need in FEATURES[name].needs)}
    if "trials" in RESPONSES[family].kinds:
        names.add("trials")
    for name in names:
        if not FEATURES[name].suits(RESPONSES[family]) or names & set(FEATURES[name].excludes):
            return None
    return frozenset(names)
