"""A fit's parameters as they would be if its predictors and its response were z-scores.

Standardising changes the parameters but not the model, so each draw is mapped and nothing is fitted
again. For coefficients b the map is diag(s) M b / sd(y). M moves each predictor's origin to its
mean, and s has the product of the sds of the predictors in each column.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import factors
from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.formulas.evaluation import Evaluator
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model.priors import centring, monomials
from bayesreg.model.priors.group_effects import pairs
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Fixed, Group, Monotone


class Standardized(NamedTuple):
    """``theta`` is like a posterior's, with NaN for a parameter that has no standardised form.

    ``meaning`` says in words what the numbers are.
    """

    theta: np.ndarray
    meaning: str


class _Predictors:
    """Maps a formula's coefficients to those of standardised predictors.

    ``uncentred`` collects the predictors whose zero is part of the model, as in ``y ~ x:z``, and
    ``scaled`` all that have been divided by their sds.
    """

    def __init__(self, spec: Spec) -> None:
        """Take the training rows, if they are in memory; a binomial's count by their trials."""
        self.spec = spec
        self.uncentred: dict[str, None] = {}
        self.scaled: dict[str, None] = {}
        self.counts = None if spec.rows is None else spec.rows.counts * spec.rows.trials

    def _evaluated(self, predictor: Any) -> np.ndarray:
        """A predictor on the training rows. It is a column, an expression, or (source, column)."""
        recipe = self.spec.recipe
        frame = self.spec.table
        evaluate = Evaluator(frame, recipe.state, recipe.functions)
        if isinstance(predictor, str):
            value = frame[predictor] if predictor in frame else evaluate(predictor)
            return factors.numeric(value, predictor, frame.index)[0][:, 0]
        source, column = predictor
        value = factors.value_of(source, evaluate)
        return factors.numeric(value, source.text, frame.index)[0][:, column]

    def _mean_and_sd(
        self, predictor: Hashable, columns: list[monomials.Monomial], parameter: str
    ) -> tuple[float, float]:
        """A predictor's mean and sd in training. Those of a Dask table are in its moments."""
        spec = self.spec
        if self.counts is not None:
            return _mean_and_sd(self._evaluated(predictor), self.counts)
        moments = spec.moments.part(parameter)
        trials = spec.recipe.known and spec.recipe.known.role == "trials"
        first = len(columns) - len(spec.recipe.designs[parameter].names)
        for k, column in enumerate(columns[first:]):
            if column.powers == {(predictor, 1)} and not (column.cell or trials):
                return moments.mean[k] / column.multiple, moments.sd[k] / abs(column.multiple)
        raise BayesRegError(
            f"The sd of {_name(predictor)!r} over this Dask table is not known, since "
            f"{'rows count by their trials' if trials else 'it has no term of its own'}. "
            f"Standardise the column, and fit again."
        )

    def map_of(self, design: Design, parameter: str) -> sparse.csr_array:
        """The matrix that takes a design's coefficients to their standardised values."""
        recipe = self.spec.recipe
        design = _with_whole_expressions(design, recipe.functions)
        columns = monomials.monomials(design, recipe.functions)
        dummies = {factor.source for factor in design.factors if factor.levels is not None}
        used = dict.fromkeys(p for column in columns for p, _ in sorted(column.powers, key=repr))
        numbers = [p for p in used if not (isinstance(p, tuple) and p[0] in dummies)]
        found = {p: self._mean_and_sd(p, columns, parameter) for p in numbers}
        found = {p: (mean, sd) for p, (mean, sd) in found.items() if sd > 0}
        # In s(x, by=z), the curve is the effect of z from zero, so the other terms are at z = 0.
        anchored = {term.multiplier for term in recipe.terms if term.parameter == parameter}
        derivatives = monomials.derivatives(design, columns)
        moved = [p for p in found if p in derivatives and p not in anchored]
        self.uncentred |= dict.fromkeys(_name(p) for p in found if p not in moved)
        self.scaled |= dict.fromkeys(map(_name, found))
        shifts = [(derivatives[p], found[p][0]) for p in moved]
        sizes = [
            abs(column.multiple)
            * math.prod(found[p][1] ** n for p, n in column.powers if p in found)
            for column in columns
        ]
        return (
            sparse.diags_array(np.array(sizes, float)) @ centring.shifted(shifts, len(columns))[0]
        )


def _with_whole_expressions(design: Design, functions: Collection[str]) -> Design:
    """``design``, in which a product or power that lacks its lower terms is a column of its own.

    Alone, ``I(girth**2 * height)`` is a volume, and its size is its own sd.
    """
    free = monomials.derivatives(design, monomials.monomials(design, functions))

    def whole(factor: Factor) -> Factor:
        """The factor, marked as not to be looked into if it is such an expression."""
        alone = Design((factor,), (Product("", ((0, False),)),), ("",))
        first, *more = monomials.monomials(alone, functions)
        if more or first.degree < 2 or all(p in free for p, _ in first.powers):
            return factor
        return replace(factor, source=factor.source._replace(lookup=True))

    return replace(design, factors=tuple(map(whole, design.factors)))


def _mean_and_sd(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The weighted mean and sample sd. The sd is exactly 0 for a constant."""
    mean = float(np.average(values, weights=counts))
    squares = counts @ (values - mean) ** 2
    return mean, math.sqrt(squares / max(counts.sum() - 1, 1)) if np.ptp(values) else 0.0


def _name(predictor: Any) -> str:
    """A predictor as the formula spells it."""
    return predictor if isinstance(predictor, str) else predictor[0].text


def _joined(designs: Sequence[Design]) -> Design:
    """One design with the columns of several, side by side."""
    joined = Design((), (), ())
    for design in designs:
        start = len(joined.factors)
        products = tuple(
            Product(term, tuple((start + k, reduced) for k, reduced in parts))
            for term, parts in design.products
        )
        joined = Design(
            joined.factors + design.factors, joined.products + products, joined.names + design.names
        )
    return joined


def _map_groups(
    terms: list[Group], matrix: np.ndarray, at: dict[str, Any], theta: np.ndarray, out: np.ndarray
) -> None:
    """Write to ``out`` the effects, sds and correlations of group terms that share their levels.

    ``matrix`` maps one level's effects, and ``at`` has each variable's positions in ``theta``.
    """
    sds: list[int] = []
    effects = []
    correlations = {}
    for term in terms:
        own = {role: [] for role in ("sd", "cor", "effect")}  # type: dict[str, list[Any]]
        for variable in term.variables():
            own[variable.role].append(at[variable.name])
        for (i, j), (index,) in zip(pairs(len(own["sd"])), own["cor"], strict=False):
            correlations[len(sds) + i, len(sds) + j] = index
        sds += [index for (index,) in own["sd"]]
        effects += own["effect"]
    out[:, np.array(effects)] = matrix @ theta[:, np.array(effects)]
    covariance = np.tile(np.eye(len(sds)), (len(theta), 1, 1))
    for (i, j), index in correlations.items():
        covariance[:, i, j] = covariance[:, j, i] = theta[:, index]
    covariance = matrix @ (covariance * theta[:, sds, None] * theta[:, None, sds]) @ matrix.T
    out[:, sds] = spreads = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    for (i, j), index in correlations.items():
        out[:, index] = covariance[:, i, j] / (spreads[:, i] * spreads[:, j])


def _meaning(noise: str | None, predictors: _Predictors, tied: Sequence[str]) -> str:
    """The sentences that say what the standardised parameters are.

    The groups ``tied`` have effects that are independent at the old zero, and not at the new.
    """
    response = "and so is the response" if noise else "and the response keeps its own scale"
    text = (
        f"Numeric predictors are in standard deviations from their means, {response}. Factors are "
        f"not rescaled."
    )
    values = predictors.spec.recipe.values
    if values and not predictors.scaled.keys().isdisjoint(values.pairs):
        text += " A column of 0 and 1, or of booleans, counts as numeric."
    if uncentred := predictors.uncentred:
        text += f" The model depends on the zero of {', '.join(uncentred)}, which is kept."
    if tied:
        text += (
            f" The effects of {', '.join(tied)} are independent at the predictors' old zeros, and "
            f"so are correlated at their means."
        )
    return text


def of(posterior: Posterior) -> Standardized:
    """Map each draw to standardised predictors and, in a linear model, a standardised response."""
    spec = posterior.spec
    layout = spec.layout
    if not layout.additive:
        raise BayesRegError(
            "A nonlinear formula has no standardised coefficients, since its curve depends on the "
            "columns' units. Compare predictors with effects()."
        )
    if spec.source.moments is None:
        raise BayesRegError(
            "standardized=True needs the means and sds of the training rows, which were not saved "
            "with this fit. Leave it out, or use a fit that was saved with its rows."
        )
    noise = spec.response.standardized_noise()
    if noise in spec.recipe.designs and not spec.recipe.designs[noise].constant_columns.any():
        noise = None  # No coefficient of its formula could take up a change of units.
    mean, sd = spec.moments.mean[-1], spec.moments.sd[-1]
    centre, unit = (mean, sd or 1.0) if noise else (0.0, 1.0)
    units = defaultdict(lambda: 1.0, {MU: unit})
    predictors = _Predictors(spec)
    if noise and not spec.recipe.design.constant_columns.any():
        predictors.uncentred[spec.recipe.response.text] = None
    at = {variable.name: variable.indices for variable in layout.variables}
    theta = posterior.flat
    out = np.full_like(theta, np.nan)
    out[:, layout.indices("family")] = theta[:, layout.indices("family")]
    if noise in layout.scalars:
        out[:, layout.scalars[noise]] /= unit

    for fixed in spec.recipe.terms_of(Fixed).values():
        name = fixed.parameter
        design = fixed.design
        own = layout.coefficients(name)
        if name == MU and layout.cutpoints:  # They take up the constant that centring leaves.
            design = replace(design, products=(Product("Intercept", ()), *design.products))
            mapped = theta[:, own] @ predictors.map_of(design, name)[:, 1:].T
            out[:, layout.cutpoints] -= mapped[:, :1]
            out[:, own] = mapped[:, 1:]
            continue
        mapped = theta[:, own] @ predictors.map_of(design, name).T
        if noise and name in (MU, noise):
            # The noise has a log link, on which a change of units is a shift.
            mapped -= design.constant_columns * (centre if name == MU else np.log(unit))
        out[:, own] = mapped / units[name]

    sharing = defaultdict(list)
    for group in spec.recipe.groups:
        sharing[group.parameter, group.by].append(group)
    tied: dict[str, None] = {}
    for (name, _), terms in sharing.items():
        matrix = predictors.map_of(_joined([term.design for term in terms]), name).toarray()
        _map_groups(terms, matrix / units[name], at, theta, out)
        blocks = [np.eye(len(term.design.names)) + term.correlated for term in terms]
        if matrix[linalg.block_diag(*blocks) == 0].any():
            tied[terms[0].name] = None

    for monotone in spec.recipe.terms_of(Monotone).values():
        total, shares, _ = (at[variable.name] for variable in monotone.variables())
        out[:, total] = theta[:, total] / units[monotone.parameter]
        out[:, shares] = theta[:, shares]
    meaning = _meaning(noise, predictors, list(tied))
    return Standardized(out.reshape(posterior.theta.shape), meaning)
