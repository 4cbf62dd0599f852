"""A true model, which features add to, and the tables and right answers that follow from it."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from instrument.responses import CUTS, RESPONSES

_NODES, _WEIGHTS = special.roots_hermitenorm(14)
_POPULATION = 20_000


@dataclass
class GroupTerm:
    """``cov`` is of the intercept and any slope in the standardised x."""

    name: str
    column: str
    levels: int
    cov: np.ndarray


@dataclass
class Truth:
    """Starts as y ~ x + t, for a number x and a treatment t. Features edit its fields."""

    family: str
    rows: int = 360
    origin: float = 0.0
    unit: float = 1.0
    untreated: int = 0
    options: dict = field(default_factory=dict)
    # Each function of (rng, table) gives a column; they run in order, and may replace one.
    columns: list = field(default_factory=list)
    # Formula text -> the term's part of eta. The linear ones have a column and a coefficient.
    linear: dict = field(default_factory=dict)
    centred: dict = field(default_factory=dict)
    uncentred: dict = field(default_factory=dict)
    offsets: dict = field(default_factory=dict)
    # Predictors in the formula that have no effect.
    unused: list = field(default_factory=list)
    # A nonlinear part of eta, and its parameters. The other terms then make the parameter "level".
    curve: dict = field(default_factory=dict)
    inner: dict = field(default_factory=dict)
    groups: list = field(default_factory=list)
    # Further parameter -> its slope in the standardised x, on the scale of its link.
    auxiliary: dict = field(default_factory=dict)
    # Functions of (rng, table) that change the noise, and then how the rows are recorded.
    noise: list = field(default_factory=list)
    recording: list = field(default_factory=list)
    known: dict = field(default_factory=dict)

    def __post_init__(self):
        self.response = RESPONSES[self.family]
        self.linear |= {"x": lambda d: 0.5 * self.x(d), "t": lambda d: 0.6 * (self.t(d) - 0.5)}
        self.columns += [
            ("x", lambda rng, d: self.origin + self.unit * rng.normal(size=len(d))),
            ("t", lambda rng, d: self.untreated + rng.integers(0, 2, len(d))),
            # Labels that mean nothing, which the checks may be tempted by.
            ("site", lambda rng, d: np.char.add("s", rng.integers(0, 12, len(d)).astype(str))),
            ("batch", lambda rng, d: rng.integers(0, 40, len(d))),
        ]

    def x(self, d):
        return (d.x.to_numpy() - self.origin) / self.unit

    def t(self, d):
        return d.t.to_numpy() - self.untreated

    @property
    def formula(self):
        groups = [f"({'x' if len(g.cov) > 1 else 1} | {g.name})" for g in self.groups]
        terms = [*self.linear, *self.centred, *self.uncentred, *self.offsets, *groups]
        terms += self.unused
        parts = ["y ~ " + " + ".join(terms)]
        if self.curve:
            parts = [" + ".join(["y ~ level", *self.curve]), "level ~ " + " + ".join(terms)]
            parts += [f"{name} ~ 1" for name in self.inner]
        return "; ".join([*parts, *(f"{name} ~ x" for name in self.auxiliary)])

    def predictors(self, rng, rows):
        table = pd.DataFrame(index=range(rows))
        for name, draw in self.columns:
            table[name] = draw(rng, table)
        return table

    @cached_property
    def population(self):
        """The predictors of the people that a survey's sample stands for."""
        return self.predictors(np.random.default_rng(0), _POPULATION)

    def draw_effects(self, rng):
        """For each group term: levels by linear predictors by columns."""
        width = len(self.response.slopes)
        return {
            g.name: rng.multivariate_normal(np.zeros(len(g.cov)), g.cov, (g.levels, width))
            for g in self.groups
        }

    def _group_columns(self, group, d):
        return np.c_[np.ones(len(d)), self.x(d)][:, : len(group.cov)]

    def _sum(self, terms, d):
        return self.response.size * sum((term(d) for term in terms.values()), np.zeros(len(d)))

    def eta(self, d, effects):
        """Rows by linear predictors, with the group terms that ``effects`` has."""
        own = (
            self._sum(self.linear | self.centred | self.uncentred | self.curve, d)
            + self.response.intercept
        )
        eta = np.outer(own, self.response.slopes)
        eta += sum((term(d)[:, None] for term in self.offsets.values()), 0.0)
        for g in (g for g in self.groups if g.name in effects):
            eta += np.einsum("nkc,nc->nk", effects[g.name][d[g.column]], self._group_columns(g, d))
        return eta

    def parameters(self, d):
        values = dict(self.response.parameters)
        for name, slope in self.auxiliary.items():
            link, inverse = (special.logit, special.expit) if name == "zero" else (np.log, np.exp)
            values[name] = inverse(link(values[name]) + slope * self.x(d))
        return values | ({"trials": d["trials"].to_numpy()} if "trials" in d else {})

    @staticmethod
    def _for_family(eta):
        return eta if eta.shape[-1] > 1 else eta[..., 0]

    def quantile(self, u, d, effects):
        """Of each row's response, given any late entry."""
        eta, values = self._for_family(self.eta(d, effects)), self.parameters(d)
        if "entry" in d:
            missed = self.response.cdf(d.entry.to_numpy(), eta, values)
            u = np.minimum(missed + u * (1 - missed), 1 - 1e-15)
        return self.response.quantile(u, eta, values)

    def mean(self, d, effects):
        """E[y] of each row, integrated over the group terms that ``effects`` lacks."""
        eta, values, variance = self.eta(d, effects), self.parameters(d), np.zeros(len(d))
        for g in (g for g in self.groups if g.name not in effects):
            columns = self._group_columns(g, d)
            variance += ((columns @ g.cov) * columns).sum(axis=1)
        rule = list(zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True))
        total = 0.0
        for point in product(rule if variance.any() else [(0.0, 1.0)], repeat=eta.shape[1]):
            nodes, weights = np.transpose(point)
            at = self._for_family(eta + np.outer(np.sqrt(variance), nodes))
            if "entry" in d:
                total += weights.prod() * self.response.mean_above(d.entry.to_numpy(), at, values)
            else:
                total += weights.prod() * self.response.mean(at, values)
        return total

    def simulate(self, rng):
        """A table, and the group effects behind it."""
        table, effects = self.predictors(rng, self.rows), self.draw_effects(rng)
        table["noise"] = rng.normal(size=len(table))
        for change in self.noise:
            table = change(rng, table)
        table["y"] = self.quantile(special.ndtr(table.noise.to_numpy()), table, effects)
        table = table.drop(columns="noise")
        for change in self.recording:
            table = change(rng, table)
        return table.reset_index(drop=True), effects

    def counts(self, d):
        """How much each row of a table counts in an average."""
        names = [self.options.get(role) for role in ("weights", "survey_weights", "trials")]
        return d[[name for name in names if name in d]].prod(axis=1).to_numpy(float)

    def coefficients(self, d):
        """The true value of each row of the summary that has one, in the table's units."""
        columns = {name: d[name.split(":")].prod(axis=1) for name in self.linear}
        columns = pd.DataFrame({"Intercept": 1.0, **columns})
        own = np.linalg.lstsq(columns, self._sum(self.linear, d))[0]
        repeats = d[self.options["weights"]] if "weights" in self.options else None
        own[0] += self.response.intercept + np.average(self._sum(self.centred, d), weights=repeats)
        found = {f"{name}~Intercept": value for name, value in self.inner.items()}
        several = len(self.response.slopes) > 1
        for level, factor in enumerate(self.response.slopes, 1):
            prefix = f"{level}~" if several else "level~" if self.curve else ""
            found |= {prefix + k: factor * v for k, v in zip(columns, own, strict=True)}
            for name, value in self.known.items():
                found[prefix + name] = factor * self.response.size * value
            for group in self.groups:
                found |= self._scales(group, prefix)
        if self.family == "ordinal":
            intercept = found.pop("Intercept")
            found |= {f"cut[{k}|{k + 1}]": cut - intercept for k, cut in enumerate(CUTS)}
        for name, value in self.response.parameters.items():
            if name not in self.auxiliary:
                found[name] = value
                continue
            slope, link = (
                self.auxiliary[name] / self.unit,
                special.logit if name == "zero" else np.log,
            )
            found |= {f"{name}~Intercept": link(value) - slope * self.origin, f"{name}~x": slope}
        return found

    def _scales(self, group, prefix):
        if len(group.cov) == 1:
            return {f"sd({prefix}Intercept|{group.name})": np.sqrt(group.cov[0, 0])}
        to_units = np.array([[1, -self.origin / self.unit], [0, 1 / self.unit]])
        cov = to_units @ group.cov @ to_units.T
        sds = np.sqrt(np.diag(cov))
        return {
            f"sd({prefix}Intercept|{group.name})": sds[0],
            f"sd({prefix}x|{group.name})": sds[1],
            f"cor({prefix}Intercept,{prefix}x|{group.name})": cov[0, 1] / sds.prod(),
        }

    def average(self, d, effects):
        return np.average(self.mean(d, effects), axis=0, weights=self.counts(d))

    @property
    def contrast(self):
        """Weights of three values of x."""
        return {self.origin + k * self.unit: w for k, w in ((1, 1), (0, -0.5), (-1, -0.5))}

    def in_population(self, d):
        """The averages and effects over these rows' predictors, with every group integrated out."""
        step = 1e-4 * self.unit
        low, high = (self.average(d.assign(x=d.x + by), {}) for by in (-step, step))
        untreated, treated = (self.average(d.assign(t=self.untreated + k), {}) for k in (0, 1))
        steps = [self.average(d.assign(x=x), {}) * weight for x, weight in self.contrast.items()]
        return {
            "decisions: own contrast": sum(steps),
            "decisions: hdi": treated - untreated,
            "decisions: means of best": np.array([untreated, treated]),
            "effects: x": (high - low) / (2 * step),
            "effects: t": treated - untreated,
            "ratios: of means": treated / untreated,
            "average: all": (low + high) / 2,
            "average: by t": np.array([self.average(part, {}) for _, part in d.groupby("t")]),
        }

    @cached_property
    def _in_surveyed_population(self):
        return self.in_population(self.population)

    def targets(self, d):
        """A survey is of its population. Any other fit keeps its rows' predictors."""
        if "survey_weights" in self.options:
            return self._in_surveyed_population
        return self.in_population(d)
