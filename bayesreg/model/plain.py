"""The plain PyMC model: the definition that every method targets."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.base.errors import BayesRegError
from bayesreg.data.rows import Rows
from bayesreg.model.priors.layout import safe
from bayesreg.model.spec import Spec


def _gather(pieces: list[tuple[np.ndarray, Any]], slots: np.ndarray) -> Any:
    """The values of ``slots``, from (slots, value) pieces."""
    used = [(own, value) for own, value in pieces if np.isin(own, slots).any()]
    if not used:
        return None
    vectors = [pt.atleast_1d(value) for _, value in used]
    joined = vectors[0] if len(used) == 1 else pt.concatenate(vectors)
    position = {slot: k for k, slot in enumerate(np.concatenate([own for own, _ in used]))}
    order = [position[slot] for slot in slots]
    return joined if order == list(range(len(position))) else joined[np.array(order)]


def add_priors(spec: Spec) -> None:
    """Add every parameter to the current model, under the name that ``idata`` gives it."""
    model = pm.modelcontext(None)
    model.add_coord("term", spec.recipe.design.names)
    pieces: list[tuple[np.ndarray, Any]] = []
    for block in spec.blocks:
        found = block.plain(_gather(pieces, block.needs))
        if isinstance(found, tuple):
            owned = [v.slots for v in spec.layout.variables if v.start in block.slots]
            pieces += zip(owned, found, strict=True)
        else:
            pieces.append((block.slots, found))
    if "coef" not in model.named_vars:
        pm.Deterministic("coef", _gather(pieces, spec.layout.slots("coef")), dims="term")


def _whole(name: str, values: np.ndarray) -> Any:
    """Whole numbers as data. ``pm.Data`` would narrow them to 32 bits, or to 16 under float32."""
    model = pm.modelcontext(None)
    data = pytensor.shared(values.astype(np.int64), name=name)
    model.register_data_var(data, dims=("obs",))
    return data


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


def _linear_predictor(spec: Spec, rows: Rows) -> Any:
    model = pm.modelcontext(None)
    eta = pm.Data("X", rows.x, dims=("obs", "term")) @ model["coef"]
    if rows.offset is not None:
        eta += pm.Data("offset", rows.offset, dims="obs")
    for group, membership in zip(spec.recipe.groups, rows.groups, strict=True):
        name = safe(f"{group.name}_index")
        level = model[name] if name in model else _whole(name, membership.level)
        for k, effect in enumerate(group.design.names):
            name = safe(f"{effect}|{group.name}")
            term = model[name][level]
            if k or not group.design.intercept:
                term *= pm.Data(f"{name}_column", membership.z[:, k], dims="obs")
            eta += term
    return eta


def build(spec: Spec) -> pm.Model:
    """Emit the model."""
    rows, family = spec.training, spec.family
    with pm.Model(model=None, coords={"obs": np.arange(len(rows))}) as model:
        add_priors(spec)
        given = None
        if rows.given is not None:
            name = str(family.given)
            discrete = family.discrete
            given = _whole(name, rows.given) if discrete else pm.Data(name, rows.given, dims="obs")
        aux = {name: model[name] for name in family.parameters}
        dist, arguments = family.distribution(_linear_predictor(spec, rows), aux, given)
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
            found = pm.draw(variables, draws=draws, random_seed=seed, mode=interpreted())
    except ValueError as error:
        raise BayesRegError(
            f"The prior cannot be drawn from: {str(error).splitlines()[0]}. A learned argument "
            f"left its valid range; give it a prior that stays inside, such as TruncatedNormal."
        ) from None
    return np.hstack([np.reshape(values, (draws, -1)) for values in found])
