"""The plain PyMC model: the definition that every method targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.base.errors import BayesRegError
from bayesreg.data.row_labels import obs_labels
from bayesreg.data.rows import MU, Rows
from bayesreg.model.families import links
from bayesreg.model.families.base import ETA
from bayesreg.model.priors.layout import Variable
from bayesreg.model.spec import Spec
from bayesreg.model.terms.base import whole_data


def _gather(pieces: list[tuple[np.ndarray, Any]], indices: np.ndarray) -> Any:
    """The PyTensor vector of theta at ``indices``, from (indices, value) pieces."""
    used = [(own, value) for own, value in pieces if np.isin(own, indices).any()]
    if not used:
        return None
    vectors = [pt.atleast_1d(value) for _, value in used]
    joined = vectors[0] if len(used) == 1 else pt.concatenate(vectors)
    position = {index: k for k, index in enumerate(np.concatenate([own for own, _ in used]))}
    order = [position[index] for index in indices]
    return joined if order == list(range(len(position))) else joined[np.array(order)]


def add_priors(spec: Spec) -> None:
    """Add every parameter to the current model, under the name that ``idata`` gives it."""
    model = pm.modelcontext(None)
    vectors = [v for v in spec.layout.variables if v.role in ("coef", "further")]
    model.add_coords(dict(v.dim for v in vectors if v.dim))
    pieces: list[tuple[np.ndarray, Any]] = []
    steep = spec.family.censored or spec.family.truncated or spec.family.accelerated
    for block in spec.blocks:
        # PyMC starts a wide LogNormal at its mean, where a tail of the likelihood can underflow.
        far_out = steep and block.indices[0] in spec.resolved.defaults
        values = (block.plain_from_median if far_out else block.plain)(_gather(pieces, block.needs))
        if isinstance(values, tuple):
            owned = [v.indices for v in spec.layout.variables if v.start in block.indices]
            pieces += zip(owned, values, strict=True)
        else:
            pieces.append((block.indices, values))
    for v in vectors:
        if v.dim and v.name not in model.named_vars:
            pm.Deterministic(v.name, _gather(pieces, v.indices), dims=v.dim[0])


def _unnarrowed(y: np.ndarray) -> np.ndarray:
    """The response in a type that survives PyMC, which narrows all integers but unsigned ones."""
    if y.dtype.kind == "f" or np.array_equal(pm.pytensorf.smarttypeX(y), y):
        return y
    if y.min() >= 0:
        return y.astype(np.uint64)
    if not np.array_equal(pm.floatX(y), y):
        raise BayesRegError(
            f"Under floatX={pytensor.config.floatX}, PyMC cannot hold whole numbers from "
            f"{y.min():,} to {y.max():,}. Set floatX=float64."
        )
    return y.astype(float)


def _part(spec: Spec, part: Variable) -> Any:
    """A term's own coefficients, where its variable holds those of other categories too."""
    whole = next(v for v in spec.layout.variables if v.name == part.name)
    variable = pm.modelcontext(None)[part.name]
    start = part.start - whole.start
    return variable if whole == part else variable[start : start + len(part.labels)]


def _values(spec: Spec, rows: Rows) -> dict[str, Any]:
    """The family's parameters as PyTensor variables, from the current model's variables."""
    model = pm.modelcontext(None)
    sums = dict[str, Any]()
    terms = zip(spec.recipe.terms, rows.terms, spec.resolved.coefficients, strict=True)
    # A term that reads inner parameters comes after the terms that make them.
    for term, columns, own in sorted(terms, key=lambda each: bool(each[0].inner)):
        inputs = [_part(spec, variable) for variable in own if variable.labels]
        inputs += [links.symbolic_inverse(spec.layout.links[p], sums[p]) for p in term.inner]
        added = term.symbolic(columns, inputs)
        sums[term.parameter] = sums[term.parameter] + added if term.parameter in sums else added
    values = {ETA: sums[MU]}
    for v in (v for v in spec.layout.variables if v.role == "family"):
        values |= {x: model[v.name][k] if v.dim else model[v.name] for k, x in enumerate(v.labels)}
    for name, link in spec.layout.links.items():
        values[name] = links.symbolic_inverse(link, sums[name])
    for name, known in rows.known.items():
        if name == "trials":
            values[name] = whole_data(name, known)
        elif name == spec.family.known:
            values[name] = pm.Data(name, known, dims="obs")
    return values


def build(spec: Spec, add_parameters: Callable[[Spec], None] = add_priors) -> pm.Model:
    """The plain PyMC model of the training rows: priors, predictors and the observed ``y``."""
    rows = spec.training
    family = spec.family
    with pm.Model(model=None, coords={"obs": obs_labels(rows.index)}) as model:
        add_parameters(spec)
        dist, arguments = family.observation(_values(spec, rows), rows)
        observed = rows.response.astype(np.int64 if family.discrete else float)
        dist("y", **arguments, observed=_unnarrowed(observed), dims="obs")
        if rows.weights is not None:
            # y counts each row once; this adds its repeats.
            repeats = pm.Data("weights", rows.weights, dims="obs") - 1
            pm.Potential("repeats", repeats * pm.logp(dist.dist(**arguments), observed), dims="obs")
    return model


def draw_prior(spec: Spec, draws: int, seed: int) -> np.ndarray:
    """Independent draws of theta from the prior, with no compilation."""
    from bayesreg.model.priors.distributions import interpreted

    with pm.Model(model=None) as model:
        add_priors(spec)
    variables = [model[variable.name] for variable in spec.layout.variables]
    try:
        with np.errstate(all="ignore"):
            values = pm.draw(variables, draws=draws, random_seed=seed, mode=interpreted())
    except ValueError as error:
        raise BayesRegError(
            f"The prior cannot be drawn from: {str(error).splitlines()[0]}. A learned argument "
            f"left its valid range; give it a prior that stays inside, such as TruncatedNormal."
        ) from None
    return np.hstack([np.reshape(each, (draws, -1)) for each in values])
