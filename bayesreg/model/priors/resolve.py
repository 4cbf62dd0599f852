"""From the user's ``priors=`` and the defaults to a layout and its blocks."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.model.families import Likelihood
from bayesreg.model.priors import as_prior, distributions
from bayesreg.model.priors.block import Block
from bayesreg.model.priors.effects import Effects, pairs
from bayesreg.model.priors.joint import Conjugate, Joint, NormalInverseGamma, mean_and_factor
from bayesreg.model.priors.keys import Chosen, Key, assign
from bayesreg.model.priors.layout import Layout, Variable, safe
from bayesreg.model.priors.prior import Prior, Value
from bayesreg.model.priors.scalar import Intercept, Scalar
from bayesreg.model.priors.scales import Scales
from bayesreg.model.priors.shrinkage import Shrinkage, Shrunk, Simplex
from bayesreg.model.recipe import Group, Recipe


class Resolved(NamedTuple):
    """Blocks in an order in which each follows what it needs, and a guess for each hyper.

    ``defaults`` are the slots whose priors the user did not choose.
    """

    layout: Layout
    blocks: tuple[Block, ...]
    guesses: dict[int, float]
    defaults: frozenset[int]


def resolve(chosen: Chosen, recipe: Recipe, family: Likelihood, scales: Scales) -> Resolved:
    """Give every parameter its prior."""
    return _Resolver(chosen, recipe, family, scales).run()


class _Resolver:
    def __init__(self, chosen: Chosen, recipe: Recipe, family: Likelihood, scales: Scales) -> None:
        self.conjugate = chosen if isinstance(chosen, NormalInverseGamma) else None
        self.chosen = {} if isinstance(chosen, NormalInverseGamma) else chosen
        self.recipe, self.family, self.scales = recipe, family, scales
        self.names = recipe.design.names
        self.variables: list[Variable] = []
        self.blocks: list[Block] = []
        self.guesses: dict[int, float] = {}
        self.defaults: set[int] = set()
        self.taken = Counter(["coef", "term", "y", "X", "obs"])

    def add(self, name: str, role: str, dim: Any = None, labels: Any = None) -> Variable:
        start = sum(len(variable.labels) for variable in self.variables)
        labels = labels or ([name] if dim is None else [f"{name}[{x}]" for x in dim[1]])
        self.variables.append(Variable(safe(name), start, tuple(labels), role, dim))
        return self.variables[-1]

    def unique(self, name: str) -> str:
        self.taken[name] += 1
        return name if self.taken[name] == 1 else f"{name}_{self.taken[name]}"

    def run(self) -> Resolved:
        groups = self.recipe.groups
        self.add("coef", "coef", ("term", self.names), self.names)
        aux = [self.add(name, "family") for name in self.family.parameters]
        sds = [[self.add(f"sd({e}|{g.name})", "sd") for e in g.design.names] for g in groups]
        cors = [[self.add(name, "cor") for name in _correlations(g)] for g in groups]
        dims = [(safe(f"{g.name}_level"), g.levels) for g in groups]
        effects = [
            [self.add(f"{e}|{g.name}", "effect", dim) for e in g.design.names]
            for g, dim in zip(groups, dims, strict=True)
        ]
        others = [v.labels[0] for v in self.variables if v.role in ("family", "sd")]
        others += [f"cor({g.name})" for g in groups if g.correlated]
        owners = assign(self.chosen, self.recipe.design, others)
        if self.conjugate is not None:
            self.add_conjugate(self.conjugate)
        else:
            defaults = self.family.default_priors(self.scales.spread) | self.scales.family_priors
            for v in aux:
                self.single(v, as_prior(defaults[v.name], v.name), not self.family.free_parameters)
            self.coefficients(owners)
        for k, group in enumerate(groups):
            for v, spread in zip(sds[k], self.scales.group_spreads[k], strict=True):
                rate = (spread or 1.0) / self.scales.spread
                self.single(v, Prior("Exponential", lam=rate), True)
                self.guesses[v.start] = 0.5 / rate
            self.add_effects(group, sds[k], [*cors[k], *effects[k]], dims[k])
        layout = Layout(tuple(self.variables), tuple(e[0].start for e in effects))
        if twice := [name for name, count in Counter(layout.labels).items() if count > 1]:
            raise BayesRegError(
                f"The model would have two parameters named {listing(twice, 3)}. Remove the "
                f"repeated group term, or rename the column."
            )
        return Resolved(layout, tuple(self.blocks), self.guesses, frozenset(self.defaults))

    def add_conjugate(self, prior: NormalInverseGamma) -> None:
        if not (self.family.normal and self.family.parameters):
            raise BayesRegError(
                "NormalInverseGamma is for a linear model with unknown noise. Use "
                "{(names): br.Prior('MvNormal', mu=m, cov=S)} for the coefficients alone."
            )
        mean, factor = mean_and_factor(prior, self.names)
        self.blocks.append(
            Conjugate(
                name="coef",
                slots=np.arange(len(self.names) + 1),
                labels=self.names,
                mean=mean,
                factor=factor,
                dim="term",
                shape=float(prior.arguments["shape"]),
                rate=float(prior.arguments["rate"]),
            )
        )

    def split(self, prior: Value, key: Key, at: list[int], count: int) -> dict[str, Any]:
        """The fields of a `Scalar` for ``prior``; each learned argument gets its own block."""
        if prior.name not in distributions.SUPPORTS:
            raise BayesRegError(f"{prior!r} cannot be the prior of {key!r}; use a univariate one.")
        arguments, learned, needs = {}, {}, []
        for name, value in sorted(prior.arguments.items()):
            if isinstance(value, Prior):
                variable = self.add(f"{name}({_spell(key)})", "hyper")
                self.guesses[variable.start] = 1.0
                self.single(variable, value, False, fixed=True)
                within = distributions.room(prior.name, prior.arguments, name)
                self.blocks[-1] = replace(self.blocks[-1], within=within)  # type: ignore[call-arg]
                learned[name] = variable.labels[0]
                needs.append(variable.start)
            elif prior.name in distributions.TABULATED:
                arguments[name] = value
            elif value.shape in ((), (1,), (count,)):
                arguments[name] = np.broadcast_to(value, count)[at]
            else:
                raise BayesRegError(
                    f"{name} of the prior for {key!r} has shape {value.shape}; expected one number"
                    f" or one for each of its {count} parameters."
                )
        needed = np.array(needs, dtype=np.int64)
        return {"dist": prior.name, "arguments": arguments, "learned": learned, "needs": needed}

    def single(self, v: Variable, prior: Value, positive: bool, fixed: bool = False) -> None:
        label, count = v.labels[0], len(v.labels)
        own = fixed or (v.role == "family" and self.family.free_parameters)
        self.defaults |= set() if own or label in self.chosen else {v.start}
        prior = prior if fixed else self.chosen.get(label, prior)
        fields = self.split(prior, label, list(range(count)), count)
        low = distributions.bounds(prior.name, prior.arguments)[0]
        if positive and (low is None or (not isinstance(low, Prior) and np.any(low < 0))):
            raise BayesRegError(
                f"{label} is positive, but its prior {prior!r} allows negative values. Use one "
                f"such as HalfNormal, HalfFlat, Exponential, or TruncatedNormal with lower=0."
            )
        many = v.dim is not None
        self.blocks.append(
            Scalar(name=v.name, slots=v.slots, labels=v.labels, dim=v.dim, many=many, **fields)
        )

    def spreads(self, slots: list[int], why: str) -> np.ndarray:
        found = np.array(self.scales.spreads)[slots]
        if flat := [self.names[slot] for slot, sd in zip(slots, found, strict=True) if not sd]:
            raise BayesRegError(
                f"The predictor {listing(flat)} is constant, so {why} cannot be scaled to it. "
                f"Remove it, or give it a proper prior of its own, such as "
                f"priors={{{flat[0]!r}: br.Prior('Normal', mu=0, sigma=1)}}."
            )
        return found

    def default_slopes(self, slots: list[int]) -> Prior:
        # The columns of an interaction's empty cell have no spread, but belong in the model.
        design, sd = self.recipe.design, np.array(self.scales.spreads)
        crossed = {
            p.term
            for p in design.products
            if len(p.parts) > 1 and any(design.factors[k].levels for k, _ in p.parts)
        }
        terms = design.terms
        for columns in (terms[term] for term in crossed):
            sd[columns] = np.where(sd[columns] > 0, sd[columns], sd[columns].max() or 0.5)
        self.spreads([slot for slot in slots if not sd[slot]], "the default prior")
        return Prior("Normal", mu=0, sigma=2.5 * self.scales.spread / sd[slots])

    def coefficients(self, owners: dict[Key, dict[int, int]]) -> None:
        """Add the blocks of the slopes, merged where alike, and last that of the intercept."""
        intercept, terms = self.recipe.design.intercept, self.recipe.design.terms
        merged: dict[Any, list[tuple[list[int], dict[str, Any]]]] = {}
        last: dict[str, Any] | None = (
            None if not intercept or any(0 in won for won in owners.values()) else {}
        )
        for key, won in owners.items():
            slots = sorted(won, key=won.__getitem__)
            prior = self.chosen[key] if key in self.chosen else self.default_slopes(slots)
            self.defaults.update(() if key in self.chosen else slots)
            if isinstance(prior, Shrinkage):
                self.add_shrunk(prior, key, slots)
                continue
            labels = tuple(self.names[slot] for slot in slots)
            if prior.name == "MvNormal":
                mean, factor = mean_and_factor(prior, labels)
                name, dim = self.block_name(slots, "joint")
                fields: dict[str, Any] = {"mean": mean, "factor": factor, "dim": dim}
                self.blocks.append(Joint(name=name, slots=np.array(slots), labels=labels, **fields))
                continue
            count = len(terms[key]) if key in terms else len(slots)
            fields = self.split(prior, key, [won[slot] for slot in slots], count)
            unbounded = distributions.SUPPORTS[prior.name] == (None, None)
            if intercept and slots == [0] and unbounded and not fields["learned"]:
                last = fields
                continue
            alone = fields["learned"] or prior.name in distributions.TABULATED
            kind = (key,) if alone else (prior.name, *fields["arguments"], None)
            merged.setdefault(kind, []).append((slots, fields))
        for parts in merged.values():
            slots, fields = [slot for part, _ in parts for slot in part], parts[0][1]
            fields["arguments"] = {
                name: np.concatenate([part["arguments"][name] for _, part in parts])
                for name in fields["arguments"]
            }
            labels = tuple(self.names[slot] for slot in slots)
            name, dim = self.block_name(slots, fields["dist"].lower())
            self.blocks.append(
                Scalar(name=name, slots=np.array(slots), labels=labels, dim=(dim, labels), **fields)
            )
        if last is not None:
            self.defaults.update(() if last else [0])
            default = Prior("Normal", mu=self.scales.centre, sigma=2.5 * self.scales.spread)
            fields = (last or self.split(default, "Intercept", [0], 1)) | {
                "needs": np.arange(1, len(self.names)),
                "means": np.array(self.scales.means[1:]),
                "at_means": not last,
            }
            self.blocks.append(
                Intercept(name="Intercept", slots=np.array([0]), labels=("Intercept",), **fields)
            )

    def block_name(self, slots: list[int], kind: str) -> tuple[str, str]:
        """Names for a block's variable and its dim in the plain model."""
        if slots == list(range(len(self.names))) and kind != "shrunk":
            return "coef", "term"
        if slots == list(range(1, len(self.names))) and self.recipe.design.intercept:
            return "slopes", "slope"
        name = self.unique(f"coef_{kind}")
        return name, f"{name}_term"

    def add_shrunk(self, prior: Shrinkage, key: Key, slots: list[int]) -> None:
        if self.recipe.design.intercept and 0 in slots:
            raise BayesRegError(f"{prior.name} is for slopes, not the Intercept. Use the key '*'.")
        labels = tuple(self.names[slot] for slot in slots)
        name, dim = self.block_name(slots, "shrunk")
        hypers = prior._hypers(len(slots), self.scales.n, self.scales.spread)
        needs: list[int] = []
        for hyper in hypers:
            label = f"{hyper.name}({_spell(key)})"
            v = (
                self.add(label, "local", (dim, labels))
                if hyper.per_slope
                else self.add(label, "hyper")
            )
            self.guesses |= dict.fromkeys(v.slots.tolist(), hyper.start)
            needs += v.slots.tolist()
            if isinstance(hyper.prior, Prior):
                self.single(v, hyper.prior, False, fixed=True)
            else:
                fields: dict[str, Any] = {"concentration": hyper.prior, "dim": (dim, labels)}
                self.blocks.append(Simplex(name=v.name, slots=v.slots, labels=v.labels, **fields))
        sigma = [v.start for v in self.variables if v.role == "family" and v.name == "sigma"]
        self.blocks.append(
            Shrunk(
                name=name,
                slots=np.array(slots),
                labels=labels,
                needs=np.array(needs + sigma),
                prior=prior,
                per_slope=tuple(hyper.per_slope for hyper in hypers),
                spreads=self.spreads(slots, prior.name),
                noise=None if sigma else self.scales.noise,
                dim=dim,
            )
        )

    def add_effects(
        self, group: Group, sds: list[Variable], owned: list[Variable], dim: Any
    ) -> None:
        eta = None
        if group.correlated:
            prior = self.chosen.get(f"cor({group.name})", Prior("LKJCorr", eta=2))
            eta = prior.arguments.get("eta", np.zeros(()))
            if prior.name != "LKJCorr" or len(prior.arguments) != 1 or eta.ndim or eta <= 0:
                raise BayesRegError(
                    f"The prior of cor({group.name}) must be LKJCorr with one argument, eta above "
                    f"zero; got {prior!r}."
                )
        self.blocks.append(
            Effects(
                name=group.name,
                slots=np.concatenate([v.slots for v in owned]),
                labels=tuple(label for v in owned for label in v.labels),
                needs=np.array([v.start for v in sds]),
                effects=group.design.names,
                variables=tuple(v.name for v in owned),
                dim=dim,
                eta=None if eta is None else float(eta),
            )
        )


def _spell(key: Key) -> str:
    return ",".join(key) if isinstance(key, tuple) else key


def _correlations(group: Group) -> list[str]:
    names = group.design.names
    found = pairs(len(names)) if group.correlated else []
    return [f"cor({names[j]},{names[i]}|{group.name})" for j, i in found]
