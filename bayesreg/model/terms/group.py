"""A group term, such as (1 + x | g): effects that vary by level, around zero."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, listing, warn
from bayesreg.data import limits
from bayesreg.data.formulas import design
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Formula, GroupSyntax
from bayesreg.data.labels import as_name, joined, positions
from bayesreg.data.moments import Moments
from bayesreg.data.rows import MU, Columns, Rows
from bayesreg.data.table import labels_of
from bayesreg.model.priors import centring, monomials
from bayesreg.model.priors.centred_effects import CentredEffects
from bayesreg.model.priors.centring import Centring
from bayesreg.model.priors.group_effects import GroupEffectsPrior, pairs
from bayesreg.model.priors.layout import Variable, safe
from bayesreg.model.priors.prior import Prior
from bayesreg.model.priors.resolver import Resolver
from bayesreg.model.terms import records
from bayesreg.model.terms.base import Term, Training, prefix_of, whole_data

# A few levels often lie much closer together than their sd, and so understate it in the response's.
# Priors that are wider by this over their number give 90% intervals that cover 90% with 3 to 7.
_FEW_LEVELS = 7.5
# From this many sds between a predictor and zero, a tie to x = 0 holds its slopes together.
_FAR_ORIGIN = 4
# Sds at x = 0 that are this many times those at the means leave four digits of the variances there.
_FURTHEST = 1e6


def levels_of(by: tuple[str, ...], frame: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the combinations of ``by`` that occur, and their labels."""
    coded = [labels_of(frame[name]) for name in by]
    if len(by) == 1:
        return coded[0]
    cells, codes = np.unique(np.column_stack([c for c, _ in coded]), axis=0, return_inverse=True)
    parts = [labels for _, labels in coded]
    return codes, [joined(p[k] for p, k in zip(parts, cell, strict=True)) for cell in cells]


def _column_moments(effects: Design, evaluate: Evaluator) -> Moments:
    """The weighted means, sds and cross-products of the columns whose effects vary by level."""
    z = effects.matrix(evaluate)
    with np.errstate(over="ignore", invalid="ignore"):
        return Moments.of(Rows.of(evaluate.frame.index, z, np.zeros(len(z)), evaluate.weights))


def _centring(
    effects: Design, moments: Moments, spreads: np.ndarray, functions: Collection[str]
) -> Centring | None:
    """The linear map from a level's effects at x = 0 to those at the predictors' means."""
    columns = monomials.monomials(effects, functions)
    derivatives = monomials.derivatives(effects, columns)
    forward, back = centring.maps(derivatives, columns, moments, moments.mean.tolist())
    centred = centring.centred_spreads(back, moments, spreads.tolist(), effects.intercept)
    sizes = 1 / np.where(centred > 0, centred, 1.0)
    if (np.linalg.norm(back.toarray() * sizes, axis=1) > _FURTHEST * sizes).any():
        raise BayesRegError(
            f"The varying effects {listing(effects.names)} lie so far from zero, for their spread, "
            f"that their correlations there would round to 1. Write center(x) for each predictor x "
            f"in that group term."
        )
    return Centring.of(forward, centred)


def _warn_of_far_origins(groups: Sequence[Group], moments: Sequence[Moments]) -> None:
    """Give notice of slopes that are independent of their intercepts at a far-off x = 0.

    That is what ``(age || g)`` means, here as in lme4, so no prior can undo it.
    """
    varying = {group.by for group in groups if group.design.intercept}
    for group, own in zip(groups, moments, strict=True):
        if group.by not in varying or (group.correlated and group.design.intercept):
            continue
        far = (np.abs(own.mean) > _FAR_ORIGIN * own.sd) & (own.sd > 0)
        for k in np.flatnonzero(far[:-1])[:1]:
            x = group.design.names[k].removeprefix(group.prefix)
            warn(
                f"{group.describe()[0]} makes the slopes independent of the intercepts at {x} = 0, "
                f"which is {abs(own.mean[k]) / own.sd[k]:.0f} sds from the data. The slopes can "
                f"then hardly vary, and the interval of their mean may be too narrow. Write "
                f"({x} | {group.name}), or (center({x}) || {group.name}).",
                DataWarning,
            )


@dataclass(frozen=True)
class Group(Term):
    """Effects of the ``design``'s columns for each of the ``levels`` of the columns ``by``.

    ``spreads`` are the sds of those columns, which scale the priors. With a ``centring``, the
    default priors apply to the effects at the predictors' means. They are ``widening`` times as
    wide where the training rows had few levels.
    """

    by: tuple[str, ...]
    design: Design
    correlated: bool
    levels: tuple[str, ...]
    spreads: tuple[float, ...]
    centring: Centring | None = None
    widening: float = 1.0

    @classmethod
    def learn(cls, formula: Formula, training: Training) -> list[Group]:
        """Build a term for each ``(x | g)`` in the formula: its columns, levels and scales."""
        groups = []
        name = formula.parameter
        evaluate = training.evaluate
        moments_of = []
        for terms, by, correlated in formula.groups:
            effects = design.learn(terms, evaluate, training.sample_size, {"Intercept"})
            what = f"The number of effects per level of {':'.join(by)!r}"
            limits.enforce(len(effects.names), limits.GROUP_COLUMNS, what, "Let fewer slopes vary.")
            moments = _column_moments(effects, evaluate)
            category = training.category
            moments_of.append(moments)
            spreads = np.where(moments.sd > 0, moments.sd, moments.rms)[:-1]
            own = effects.prefixed(prefix_of(name, category)), correlated and len(spreads) > 1
            group = cls(by, *own, (), tuple(spreads.tolist()), parameter=name, category=category)
            group = group.with_levels(evaluate.frame)
            # Uncorrelated effects are so at x = 0 alone: centring them would change the model.
            if group.correlated and np.isfinite(spreads).all():
                centred = _centring(effects, moments, spreads, evaluate.functions)
                group = replace(group, centring=centred)
            groups.append(replace(group, widening=max(_FEW_LEVELS / len(group.levels), 1.0)))
        _warn_of_far_origins(groups, moments_of)
        return groups

    def save(self, side: records.Record, calls: list[records.Record]) -> None:
        """Append its grouping, design, levels and prior scales to a saved formula's record."""
        side["scales"]["group_spreads"].append(self.spreads)
        side["groups"].append(
            {
                "by": self.by,
                "design": self.design,
                "correlated": self.correlated,
                "levels": self.levels,
                "centring": self.centring,
                "widening": self.widening,
            }
        )

    @classmethod
    def restore(cls, side: Any, calls: dict[str, Any], **predictor: Any) -> list[Group]:
        """Rebuild a formula's group terms from its record in a saved fit."""
        groups = []
        for saved, sds in zip(side.groups, side.scales.group_spreads, strict=True):
            effects = records.to_design(saved.design), saved.correlated, saved.levels
            priors = sds, records.to_centring(saved.centring, len(sds)), saved.widening
            groups.append(cls(saved.by, *effects, *priors, **predictor))
        return groups

    @property
    def name(self) -> str:
        """The grouping factor, as in the formula."""
        return as_name(":".join(self.by))

    @property
    def grouped_by(self) -> tuple[str, ...]:
        """The names of the grouping columns, such as ``("g",)`` for ``(1 | g)``."""
        return self.by

    @property
    def intercept_widening(self) -> float:
        """The factor by which the intercept's default prior widens if the levels are few."""
        return self.widening

    @property
    def bar(self) -> str:
        """``|`` or ``||``, as a formula writes it. A single effect takes ``|``."""
        return "|" if self.correlated or len(self.design.names) == 1 else "||"

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The expressions whose effects vary by level, such as x in ``(x | g)``."""
        return self.design.factors

    def written(self, formula: Formula) -> Formula:
        """A copy of the parsed ``formula`` with this group term added."""
        syntax = GroupSyntax(self.design.sources, self.by, self.correlated)
        return replace(formula, groups=(*formula.groups, syntax))

    def describe(self) -> list[str]:
        """The term as text, such as ``(Intercept + x | g)``, for the printed equation."""
        names = [name.removeprefix(self.prefix) for name in self.design.names]
        return [f"({' + '.join(names)} {self.bar} {self.name})"]

    def encode(self, evaluate: Evaluator, position: int) -> Columns:
        """Compute the varying columns and each row's level; new levels are numbered last."""
        codes, labels = levels_of(self.by, evaluate.frame)
        level = positions(labels, self.levels, len(self.by) > 1)
        unseen = np.flatnonzero(level < 0)
        level[unseen] = len(self.levels) + np.arange(len(unseen))
        new = tuple(labels[k] for k in unseen)
        return Columns(self.parameter, position, self.design.matrix(evaluate), level[codes], new)

    def with_levels(self, frame: pd.DataFrame) -> Group:
        """A copy whose levels are those that occur in ``frame``."""
        return replace(self, levels=tuple(levels_of(self.by, frame)[1]))

    def variables(self) -> list[Variable]:
        """Its parameters: each effect's sd, any correlations, then the effects by level."""
        names = self.design.names
        dim = (safe(f"{self.name}_level"), self.levels)
        linked = pairs(len(names)) if self.correlated else []
        return [
            *(Variable.of(f"sd({name}|{self.name})", "sd") for name in names),
            *(Variable.of(f"cor({names[j]},{names[i]}|{self.name})", "cor") for j, i in linked),
            *(Variable.of(f"{name}|{self.name}", "effect", dim) for name in names),
        ]

    def add_priors(self, resolver: Resolver, variables: list[Variable]) -> None:
        """Register the priors of the sds, the LKJ correlations and the per-level effects."""
        sds = variables[: len(self.spreads)]
        owned = variables[len(self.spreads) :]
        key = f"cor({self.prefix}{self.name})"
        if self.category is not None:
            for label in [sd.labels[0] for sd in sds] + ([key] if self.correlated else []):
                resolver.share(label, label.replace(f"({self.prefix}", "(", 1))
        centred = self._centring_in_use(resolver, sds, key)
        moved = sorted({i for i, _, _ in centred.entries}) if centred else []
        rates = self._sd_prior_rates(resolver, centred)
        for k, sd in enumerate(sds):
            if k not in moved:
                resolver.add_sd(sd, rates[k], resolver.follows_noise(self.parameter))
        eta = None
        if self.correlated:
            prior = resolver.prior_of(key, Prior("LKJCorr", eta=2))
            eta = prior.arguments.get("eta", np.zeros(()))
            if prior.name != "LKJCorr" or len(prior.arguments) != 1 or eta.ndim or eta <= 0:
                raise BayesRegError(
                    f"The prior of {key} must be LKJCorr with one argument, eta above zero; got "
                    f"{prior!r}."
                )
        assert owned[-1].dim is not None
        dim = owned[-1].dim
        owned = [*(sds[k] for k in moved), *owned]
        fields: dict[str, Any] = {
            "name": self.name,
            "key_of_correlations": key,
            "parameter": self.parameter,
            "indices": np.concatenate([v.indices for v in owned]),
            "labels": tuple(label for v in owned for label in v.labels),
            "needs": np.array([sd.start for k, sd in enumerate(sds) if k not in moved]),
            "effects": self.design.names,
            "variables": tuple(v.name for v in owned),
            "dim": dim,
            "eta": None if eta is None else float(eta),
        }
        if centred is None:
            resolver.blocks.append(GroupEffectsPrior(**fields))
            return
        block = CentredEffects(**fields, matrix=centred.matrix, moved=(*moved,), rates=rates[moved])
        resolver.blocks.append(block)
        resolver.keys |= {sds[k].labels[0]: None for k in moved}
        resolver.defaults.update(sds[k].start for k in moved)
        resolver.guesses |= block.uncorrelated_at_means(0.5 / rates)

    def _centring_in_use(
        self, resolver: Resolver, sds: list[Variable], key: str
    ) -> Centring | None:
        """The map to effects at the predictors' means, if the default priors apply there.

        None if the user gave a prior to something that depends on the origin: that is at x = 0.
        """
        if self.centring is None:
            return None
        keys = {key, *(sds[i].labels[0] for i, _, _ in self.centring.entries)}
        return None if keys & set(resolver.chosen) else self.centring

    def _sd_prior_rates(self, resolver: Resolver, centred: Centring | None) -> np.ndarray:
        """The rate of each sd's default exponential prior, at the means if ``centred``."""
        unit = resolver.scales.part(self.parameter).spread
        if self.parameter == MU and resolver.scaled_by_sample:
            unit *= self.widening
        spreads = np.array((self.centring or self).spreads)
        sizes = unit / np.where(spreads > 0, spreads, 1.0)
        if self.centring and not centred:  # The sds that effects of those sizes have at x = 0.
            sizes = np.linalg.norm(np.linalg.inv(self.centring.matrix) * sizes, axis=1)
        return 1 / sizes

    def symbolic(self, columns: Columns, coefficients: list[Any]) -> Any:
        """Each row's columns times its level's effects, summed, in the current PyMC model."""
        import pymc as pm

        model = pm.modelcontext(None)
        name = safe(f"{self.name}_index")
        level = model[name] if name in model else whole_data(name, columns.codes)
        parts = [effects[level] for effects in coefficients]
        for k in range(self.design.intercept, len(parts)):
            parts[k] *= pm.Data(f"{coefficients[k].name}_column", columns.values[:, k], dims="obs")
        return sum(parts[1:], parts[0])
