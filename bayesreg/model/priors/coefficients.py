"""The prior blocks of one formula's fixed coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.formulas.design import Design
from bayesreg.data.rows import MU
from bayesreg.model.families import likelihood_shape
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.priors.centred_slopes import CentredSlopes
from bayesreg.model.priors.joint import Conjugate, Joint, NormalInverseGamma, mean_and_factor
from bayesreg.model.priors.keys import Key, assign, names_in
from bayesreg.model.priors.layout import Variable, named, safe
from bayesreg.model.priors.prior import Prior, is_fixed_on_line
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.priors.scalar import Intercept, UnivariatePrior
from bayesreg.model.priors.scales import Scales
from bayesreg.model.priors.shrinkage import Shrinkage, ShrunkSlopes, Simplex


@dataclass(frozen=True)
class Coefficients:
    """Gives each fixed coefficient of one formula the user's prior, or else the default.

    The coefficient of column k of ``design`` is at ``start + k`` in theta. With the ``levels`` of a
    categorical response, the design has no prefix yet, and each level has a copy of it in turn.
    """

    resolver: Resolver
    parameter: str
    design: Design
    start: int
    levels: tuple[str, ...] = ()

    @property
    def scales(self) -> Scales:
        """The data summaries that scale this formula's default priors."""
        return self.resolver.scales.part(self.parameter)

    @property
    def star(self) -> str:
        """The key of ``priors=`` that stands for all this formula's slopes."""
        return "*" if self.parameter == MU else f"{self.parameter}~*"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all the coefficients, level by level."""
        own = self.design.names
        return tuple(f"{level}~{name}" for level in self.levels for name in own) or own

    @cached_property
    def intercepts(self) -> list[int]:
        """The positions of the intercepts among the `names`."""
        return [*range(0, len(self.names), len(self.design.names))] if self.design.intercept else []

    @cached_property
    def keys(self) -> dict[str, tuple[int, list[int]]]:
        """For each valid key of ``priors=``: its rank, and the columns that it stands for.

        A narrower key has a higher rank, and wins a column over a broader one.
        """
        design = self.design
        width = len(self.design.names)
        keys = {term: (2, own) for term, own in design.terms.items()}
        keys |= {name: (3, [k]) for k, name in enumerate(design.names)}
        if not self.levels:
            return keys
        starts = dict(zip(self.levels, range(0, len(self.names), width), strict=True))
        shared = {
            name: (rank, [at + k for at in starts.values() for k in own])
            for name, (rank, own) in keys.items()
        }
        for level, at in starts.items():
            shared[f"{level}~*"] = 1, [*range(at + design.intercept, at + width)]
            shared |= {
                f"{level}~{n}": (r + 2, [at + k for k in own]) for n, (r, own) in keys.items()
            }
        return shared

    def _per_coefficient(self, values: Any) -> np.ndarray:
        """Repeat one value for each column of the design, for each level of the response."""
        return np.resize(np.array(values, dtype=float), len(self.names))

    def add(self) -> None:
        """Give each coefficient of the formula its prior, and register those with the model.

        Slopes with the same distribution share one prior block. The intercepts' blocks come last.
        """
        resolver = self.resolver
        chosen = self.resolver.chosen
        if resolver.conjugate:
            return self._add_conjugate(resolver.conjugate)
        resolver.keys |= dict.fromkeys([self.star, *self.keys])
        owners, read = assign(chosen, self.names, self.keys, self.intercepts, self.star)
        resolver.keys |= dict.fromkeys(read)
        merged: dict[Any, list[tuple[list[int], dict[str, Any]]]] = {}
        relative = resolver.follows_noise(self.parameter)
        owned = {k for won in owners.values() for k in won}
        last: dict[int, dict[str, Any]] = {k: {} for k in self.intercepts if k not in owned}
        for key, won in owners.items():
            columns = sorted(won, key=won.__getitem__)
            prior = chosen[key] if key in chosen else self._default_slopes(columns)
            resolver.defaults.update(() if key in chosen else (self.start + k for k in columns))
            count = len(self.keys[key][1]) if key in self.keys else len(columns)
            if isinstance(prior, Shrinkage):
                self._add_shrunk(prior, key, columns)
            elif prior.name == "MvNormal":
                at = self._block_fields(columns, "joint")
                mean, factor = mean_and_factor(prior, at["labels"])
                resolver.blocks.append(Joint(mean=mean, factor=factor, **at))
            elif is_fixed_on_line(prior) and set(columns) <= set(self.intercepts):
                last |= {k: resolver.fields(prior, key, count, [won[k]]) for k in columns}
            else:
                fields = resolver.fields(prior, key, count, [won[k] for k in columns])
                alone = fields["learned"] or fields["curve"]
                alone = alone or (relative and key not in chosen)
                kind = (key,) if alone else (prior.name, *fields["arguments"], None)
                merged.setdefault(kind, []).append((columns, fields))
        centred: list[PriorBlock] = []
        for parts in merged.values():
            columns = [k for part, _ in parts for k in part]
            fields = parts[0][1]
            fields["arguments"] = {
                name: np.concatenate([part["arguments"][name] for _, part in parts])
                for name in fields["arguments"]
            }
            fields |= self._block_fields(columns, fields["dist"].lower())
            entries = self._centring_of(columns)
            block = CentredSlopes(**fields | entries) if entries else UnivariatePrior(**fields)
            follows = relative and block.indices[0] in resolver.defaults
            (centred if entries else resolver.blocks).append(
                resolver.relative(block) if follows else block
            )
        resolver.blocks += centred  # It may need any of the others.
        for k in sorted(last):
            self._add_intercept(k, last[k])
        return None

    def _centring_of(self, columns: list[int]) -> dict[str, Any]:
        """The sparse map that moves these slopes' default priors to the predictors' means.

        It comes as keyword arguments for `CentredSlopes`, and is empty if centring changes none.
        """
        if (centring := self.scales.centring) is None:
            return {}
        place = {k: at for at, k in enumerate(columns)}
        entries = [
            (level + i, level + j, weight)
            for level in range(0, len(self.names), len(self.design.names))
            for i, j, weight in centring.entries
            if level + i in place and self.start + level + i in self.resolver.defaults
        ]
        if not entries:
            return {}
        needs = sorted({j for _, j, _ in entries} - set(place))
        place |= {k: len(columns) + at for at, k in enumerate(needs)}
        return {
            "targets": np.array([place[i] for i, _, _ in entries]),
            "sources": np.array([place[j] for _, j, _ in entries]),
            "weights": np.array([weight for _, _, weight in entries]),
            "needs": self.start + np.array(needs, dtype=np.int64),
        }

    def _add_intercept(self, k: int, chosen: dict[str, Any]) -> None:
        """Add the prior of the intercept in column k: the user's, or else the default.

        ``chosen`` describes the user's prior, and is empty if there is none. The default is normal
        at the predictors' means, unless a nonlinear term has supplied another.
        """
        resolver = self.resolver
        scales = self.scales
        name = self.names[k]
        resolver.defaults.update(() if chosen else [self.start + k])
        if not chosen and (prior := resolver.scale_priors.get(name)):
            fields = resolver.fields(prior, name, 1) | self._block_fields([k], "lognormal")
            resolver.blocks.append(UnivariatePrior(**fields))
            return
        width = (scales.width or 2.5 * scales.spread) * resolver.slack[self.parameter]
        default = Prior("Normal", mu=scales.centre, sigma=width)
        fields = (chosen or resolver.fields(default, name, 1)) | {
            "indices": np.array([self.start + k]),
            "needs": self.start + k + np.arange(1, len(self.design.names)),
            "means": np.array(scales.means[1:]),
            "at_means": not chosen,
        }
        resolver.blocks.append(Intercept(name=safe(name), labels=(name,), **fields))

    def _add_conjugate(self, prior: NormalInverseGamma) -> None:
        """Add one Normal-inverse-gamma block for the coefficients and sigma, or refuse it."""
        family = self.resolver.family
        names = self.design.names
        others = [v.name for v in self.resolver.variables if v.role in ("family", "further")]
        if likelihood_shape.not_gaussian(family) or others != ["sigma"]:
            raise BayesRegError(
                "NormalInverseGamma is for a linear model with unknown noise of one size. Use "
                "{(names): br.Prior('MvNormal', mu=m, cov=S)} for the coefficients alone."
            )
        mean, factor = mean_and_factor(prior, names)
        self.resolver.blocks.append(
            Conjugate(
                name="coef",
                indices=np.arange(len(names) + 1),
                labels=names,
                mean=mean,
                factor=factor,
                dim=("term", names),
                shape=float(prior.arguments["shape"]),
                rate=float(prior.arguments["rate"]),
            )
        )

    def _column_sds(self, columns: list[int], why: str) -> np.ndarray:
        """The sds of these columns. A constant one is refused; ``why`` names what needs its sd."""
        sds = self._per_coefficient(self.scales.spreads)[columns]
        if flat := [self.names[k] for k, sd in zip(columns, sds, strict=True) if not sd]:
            raise BayesRegError(
                f"The predictor {listing(flat)} is constant, so {why} cannot be scaled to it. "
                f"Remove it, or give it a proper prior of its own, such as "
                f"priors={{{flat[0]!r}: br.Prior('Normal', mu=0, sigma=1)}}."
            )
        return sds

    def _default_slopes(self, columns: list[int]) -> Prior:
        """The default prior of these slopes: normal, with sd 2.5 times eta's scale over x's sd."""
        # The columns of an interaction's empty cell have no spread, but belong in the model.
        design = self.design
        scales = self.scales
        sd = np.array((scales.centring or scales).spreads)
        crossed = {
            p.term
            for p in design.products
            if len(p.parts) > 1 and any(design.factors[k].levels for k, _ in p.parts)
        }
        terms = design.terms
        for own in (terms[term] for term in crossed):
            sd[own] = np.where(sd[own] > 0, sd[own], sd[own].max() or 0.5)
        sd = self._per_coefficient(sd)
        self._column_sds([k for k in columns if not sd[k]], "the default prior")
        levels = np.array(scales.levels or np.zeros(len(design.names)))
        if scales.levels and scales.centring:
            levels = scales.centring.matrix @ levels
        mean = self._per_coefficient(levels)[columns]
        return Prior("Normal", mu=mean, sigma=2.5 * scales.spread / sd[columns])

    def _block_fields(self, columns: list[int], kind: str) -> dict[str, Any]:
        """Name and locate a prior on these columns, as keyword arguments for a `PriorBlock`."""
        own = self.parameter
        every = [*range(len(self.names))]
        if columns == every and kind != "shrunk":
            name = named(own, "coef")
            dim = named(own, "term")
        elif self.intercepts and columns == [k for k in every if k not in self.intercepts]:
            name = named(own, "slopes")
            dim = named(own, "slope")
        else:
            name = self.resolver.unique(named(own, f"coef_{kind}"))
            dim = f"{name}_term"
        indices = self.start + np.array(columns)
        labels = tuple(self.names[k] for k in columns)
        return {"name": name, "indices": indices, "labels": labels, "dim": (dim, labels)}

    def _add_shrunk(self, prior: Shrinkage, key: Key, columns: list[int]) -> None:
        """Add a shrinkage prior on these slopes, with its hyperparameters and their priors."""
        if set(self.intercepts) & set(columns):
            raise BayesRegError(
                f"{prior.name} is for slopes, not the Intercept. Use the key {self.star!r}."
            )
        resolver = self.resolver
        scales = self.scales
        at = self._block_fields(columns, "shrunk")
        hypers = prior._hypers(len(columns), scales.n, scales.spread)
        needs: list[int] = []
        for hyper in hypers:
            label = f"{hyper.name}({','.join(names_in(key))})"
            role, dim = ("local", at["dim"]) if hyper.per_slope else ("hyper", None)
            v = resolver.add(Variable.of(label, role, dim))
            resolver.guesses |= dict.fromkeys(v.indices.tolist(), hyper.start)
            needs += v.indices.tolist()
            if isinstance(hyper.prior, Prior):
                resolver.blocks.append(resolver.scalar(v, hyper.prior))
            else:
                resolver.blocks.append(
                    Simplex(**v.block_fields, concentration=hyper.prior, dim=at["dim"], many=True)
                )
        # The slopes of the mean shrink on the scale of the noise, where that is one number.
        noise = resolver.family.noise if self.parameter == MU else None
        sigma = [v.start for v in resolver.variables if v.role == "family" and v.name == noise]
        resolver.blocks.append(
            ShrunkSlopes(
                needs=np.array(needs + sigma),
                prior=prior,
                per_slope=tuple(hyper.per_slope for hyper in hypers),
                spreads=self._column_sds(columns, prior.name),
                noise=None if sigma else scales.noise,
                **at,
            )
        )
