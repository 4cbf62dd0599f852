"""Whether a default prior, and not the data, is setting the answer.

The default priors of the coefficients are Gaussian, so they can be divided out of a Gaussian with
the draws' mean and covariance. That needs no row, and serves every family and method.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.base.errors import listing
from bayesreg.base.problems import Problem
from bayesreg.data.formulas.design import Design
from bayesreg.data.moments import norms
from bayesreg.data.rows import MU
from bayesreg.inference.posterior import Posterior
from bayesreg.model import identifiability
from bayesreg.model.families.prior_scales import formula_owner
from bayesreg.model.spec import Spec
from bayesreg.model.terms.base import prefix_of
from bayesreg.posterior.prediction.predictor import Predictor

# A prior sets a coefficient if it moves it by this many of the data's standard errors,
_MOVED = 0.45
# or leaves its sd at this share of one.
_NARROWED = 0.77
# The levels of a response get a warning each, up to this many.
_MOST_ALIKE = 3
# Draws cannot tell a larger share of the precision from all of it.
_RESOLVED = 0.9
# A scale is held down once it is this many times its prior's mean, and moved by this many sds.
_FAR = 3.0
_HELD = 0.75
# A varying slope is pinned by a predictor that lies this many sds from zero.
_OFF_CENTRE = 5
# A plateau this near the peak of the log-likelihood holds a few percent of the posterior.
_PLATEAU = 5.0
# The share of draws, a prior sd or more from their median, that shows an unbounded likelihood.
_STRAYED = 0.025


def _finding(wording: str, priors: dict[str, Any] | None = None, **numbers: Any) -> Problem:
    """Build a `Problem` about a default prior, from a message template and its ``numbers``.

    ``priors`` are those that would resolve it, if added to the model's own.
    """
    return Problem("prior", wording, numbers, {"priors": priors} if priors else {})


def _in_prior_units(posterior: Posterior, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the coefficients at ``indices``, raw and standardised by their default priors.

    Both arrays have a row for each draw. A slope whose prior widens with the noise sd is first
    divided by that factor, so that its prior is Gaussian.
    """
    spec = posterior.spec
    theta = posterior.flat[:, : posterior.spec.layout.head]
    defaults = spec.resolved.defaults & set(indices.tolist())
    coef = theta.copy()
    standard = [np.zeros((len(theta), 0))]
    for block in spec.blocks:
        own = np.array([index in defaults for index in block.indices.tolist()])
        if own.any():
            draws = block.as_stated(theta)
            coef[:, block.indices] = draws[:, block.indices]
            if root := block.root_near(spec.layout.head):
                standard.append(
                    draws[:, indices] @ root.matrix[own][:, indices].T - root.target[own]
                )
    return coef[:, indices], np.hstack(standard)


def influence(
    posterior: Posterior, parameters: Sequence[str] = (MU,)
) -> tuple[np.ndarray, np.ndarray]:
    """Measure how much the default priors shift each coefficient and shrink its posterior sd.

    Returns the shift and the posterior sd of each, in units of the standard error that the
    likelihood alone would give. The priors of the formulas of all ``parameters`` are divided out
    together.
    """
    spec = posterior.spec
    own = np.concatenate([spec.layout.coefficients(each) for each in parameters])
    indices = np.array([*own, *spec.layout.cutpoints], dtype=int)
    coef, standard = _in_prior_units(posterior, indices)
    count, width = standard.shape
    if not width:
        return np.zeros(len(own)), np.ones(len(own))
    centred, scaled = ((each - each.mean(axis=0)) / np.sqrt(count) for each in (coef, standard))
    # In the prior's units, a direction's variance is the prior's share of its precision.
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(scaled.T @ scaled))
    variances = np.maximum(variances, 1e-16 * variances[0] + 1e-300)
    # The largest of many sample variances is too large by up to this factor.
    share = np.minimum(variances / (1 + np.sqrt(width / count)) ** 2, _RESOLVED)
    covariances = centred.T @ scaled @ axes / norms(centred)[:, None]
    # Directions that collinear columns leave to the prior have their own notice.
    covariances[:, : sum(len(spec.moments.part(each).null) for each in parameters)] = 0
    se = np.sqrt(1 + covariances**2 @ (share / variances / (1 - share)))
    offsets = standard.mean(axis=0) @ axes
    return (np.abs(covariances @ (offsets / (1 - share))) / se)[: len(own)], 1 / se[: len(own)]


def _dominant_row(spec: Spec, parameter: str, indices: list[int]) -> Problem | None:
    """Advice if a few outlying rows make up most of the sd of a design column at ``indices``.

    The default prior is scaled by that sd, so such rows make it too narrow. None if there are none.
    """
    names = spec.recipe.designs[parameter].names
    for index in indices if spec.rows is not None else ():
        rows = spec.training.fixed(parameter)
        means = spec.scales.part(parameter).means
        squares = (rows.x[:, index] - means[index]) ** 2
        far = int(squares.argmax())
        alike = squares > squares[far] / 4
        share = (rows.counts * squares)[alike].sum() / (rows.counts @ squares + 1e-300)
        varied = len(np.unique(rows.x[:, index])) > 2
        if varied and share > 0.8 and rows.counts[alike].sum() < 0.05 * spec.moments.n:
            return _finding(
                "That prior is scaled by the sd of {column!r}, most of which comes from far-out "
                "values such as {value:.4g} in row {row}. Check that row, or transform the column.",
                column=names[index],
                value=rows.x[far, index],
                row=listing(rows.index[[far]]),
            )
    return None


def _nearly_collinear(spec: Spec, parameter: str, indices: list[int]) -> Problem | None:
    """Advice if a design column at ``indices`` has a variance inflation factor of 10 or more."""
    r = spec.moments.part(parameter).r[:-1, :-1]
    design = spec.recipe.designs[parameter]
    slopes = [index for index in indices if index or not design.intercept]
    centred = r[design.intercept :, design.intercept :]
    if spec.layout.cutpoints:
        ones = spec.moments.ones / np.sqrt(spec.moments.n)
        centred = np.vstack(
            [r - np.outer(ones, ones @ r), np.sqrt(abs(1 - ones @ ones)) * (ones @ r)]
        )
    inverse = np.linalg.pinv(centred / (np.linalg.norm(centred, axis=0) + 1e-300), rtol=1e-13)
    inflation = (inverse**2).sum(axis=1)[[index - design.intercept for index in slopes]]
    if inflation.max(initial=0) < 10:
        return None
    at_means = spec.scales.part(formula_owner(spec.family, parameter)).centring is not None
    return (None if at_means else _advise_centring(design, indices)) or _finding(
        "Other columns nearly reproduce these: remove one, or combine them. If they are powers or "
        "products that were worked out beforehand, write them in the formula instead."
    )


def _advise_centring(design: Design, indices: list[int]) -> Problem | None:
    """Advice to centre a predictor, if a column at ``indices`` is a product or power of it."""
    columns = [f.source.text for f in design.factors if f.levels is None and f.source.lookup]
    for (term, own), sources in zip(design.terms.items(), design.sources, strict=True):
        for name in columns if set(own) & set(indices) else ():
            x = name if name.isidentifier() else "x"
            if len(sources) > 1 and name in [source.text for source in sources]:
                return _finding(
                    "A product with an uncentred predictor is nearly collinear with its other "
                    "part. Write center({x}) for {x}.",
                    x=x,
                )
            if name in term and "**" in term:
                return _finding(
                    "The powers of an uncentred predictor are nearly collinear. Write "
                    "poly({x}, 2) for {x} + I({x}**2), or take the powers of center({x}).",
                    x=x,
                )
    return None


def _fixed_coefficients(posterior: Posterior, excused: Collection[int]) -> Iterator[Problem]:
    """Yield a warning for each formula in which a default prior dominates a fixed coefficient.

    The coefficients at the indices ``excused`` are not reported.
    """
    spec = posterior.spec
    # Every level is measured from the baseline, so the priors of all of them hold it in place.
    # A curve's parameters trade off against each other in the same way.
    owners = {name: formula_owner(spec.family, name) for name in spec.recipe.designs}
    owners |= dict.fromkeys(spec.layout.inner, MU)
    for owner in dict.fromkeys(owners.values()):
        together = [name for name in owners if owners[name] == owner]
        ends = np.cumsum([len(spec.layout.coefficients(name)) for name in together])[:-1]
        moved, narrowed = (np.split(each, ends) for each in influence(posterior, together))
        each = zip(together, moved, narrowed, strict=True)
        found = [problem for own in each for problem in _set_by_prior(spec, *own, excused)]
        if len(found) > _MOST_ALIKE and not spec.layout.inner:
            worst = max(found, key=lambda problem: problem.numbers["moved"])
            more = f" It does so for {len(found) - 1} more of the response's levels too."
            found = [replace(worst, wording=worst.wording + more)]
        yield from found


def _set_by_prior(
    spec: Spec, parameter: str, moved: np.ndarray, narrowed: np.ndarray, excused: Collection[int]
) -> Iterator[Problem]:
    """Yield at most one warning, naming a formula's coefficients that default priors dominate.

    ``moved`` is each coefficient's shift by the priors, and ``narrowed`` its posterior sd, both in
    the likelihood's standard errors. The indices ``excused`` are not reported.
    """
    at = spec.layout.coefficients(parameter)
    design = spec.recipe.designs[parameter]
    # Data seldom pin down a shape such as nu, with or without a formula; a flat prior is improper.
    shape = any(each.levels_off for each in spec.family.auxiliary if each.name == parameter)
    held = [
        k
        for k in np.argsort(-np.maximum(moved / _MOVED, _NARROWED / narrowed)).tolist()
        if (moved[k] > _MOVED or narrowed[k] < _NARROWED)
        and at[k] in spec.resolved.defaults
        and at[k] not in excused
    ]
    # The intercept at zero follows the slopes.
    indices = [k for k in held if k or not design.intercept] or ([] if shape else held)
    if not indices:
        return
    most = moved[indices].max()
    least = narrowed[indices].min()
    several = len(indices) > 1
    effects = []
    if most > _MOVED:
        effects.append(f"moves {'an' if several else 'the'} estimate by {{moved:.1f}} se")
    if least < _NARROWED:
        effects.append(f"narrows {'an' if several else 'its'} sd to {{narrowed:.2f}} se")
    how = " and ".join(effects) if least > 0.45 else "outweighs the data there"
    names = [design.names[k] for k in sorted(indices)]
    suspects = (cause(spec, parameter, indices) for cause in (_nearly_collinear, _dominant_row))
    causes = list(filter(None, suspects))
    why = " ".join(cause.wording for cause in causes)
    star = f"{prefix_of(formula_owner(spec.family, parameter))}*"
    key = names[0] if indices == [0] and design.intercept else star
    flat = ", or leave it to the data with priors={{{key!r}: br.Prior('Flat')}}"
    yield _finding(
        f"The default prior is setting the answer for {{names}}: it {how}. "
        f"{why or 'The rows say little there, or ask for a larger effect than it expects.'} "
        f"State priors that you believe{' under the key {key!r}' if shape else flat}.",
        None if shape else {key: {"dist": "Flat"}},
        names=listing(names, 8),
        key=key,
        moved=most,
        narrowed=least,
        **{name: value for cause in causes for name, value in cause.numbers.items()},
    )


def _vanishing_zeros(posterior: Posterior) -> Iterator[Problem]:
    """Yield a warning if only the prior bounds a slope of the zero-inflation formula from below.

    Where the share of extra zeros can vanish at little cost, the likelihood levels off.
    """
    spec = posterior.spec
    centre = np.median(posterior.flat, axis=0)
    zero = spec.family.free.get("zero") if "zero" in spec.layout.links else None
    if zero is None or not zero.levels_off or spec.rows is None:
        return
    design = spec.recipe.designs["zero"]
    every = spec.layout.coefficients("zero")
    indices = [index for index in every[design.intercept :] if index in spec.resolved.defaults]
    theta = np.tile(centre, (1 + len(indices), 1))
    theta[1:, indices] -= np.diag(20 * posterior.flat[:, indices].std(axis=0))
    predictor = Predictor(spec, theta)
    peak, *far = predictor.total(spec.training, lambda rows: rows.counts @ predictor.logpdf(rows))
    level = (index for index, value in zip(indices, far, strict=True) if value > peak - _PLATEAU)
    if names := listing(spec.layout.labels[index] for index in level):
        yield _finding(
            "The default prior is setting the lower end of {names}: the rows fit nearly as well "
            "with no extra zeros there. Read that interval as an upper bound, or use a hurdle "
            "family.",
            names=names,
        )


def _scales(posterior: Posterior) -> Iterator[Problem]:
    """Yield a warning for each scale, such as a group sd, that its default prior pulls far down.

    The default is exponential, and lowers the posterior mean by about its rate times the posterior
    variance.
    """
    spec = posterior.spec
    each = (b.exponential_scales(posterior.flat, spec.resolved.defaults) for b in spec.blocks)
    for name, rate, draws, reported in itertools.chain(*each):
        if rate * draws.mean() > _FAR and rate * draws.std() > _HELD:
            yield _finding(
                "The default prior is holding {name!r} down: it expects about {expected:.3g}, and "
                "the data ask for more than {mean:.3g}. State a wider prior, such as "
                "priors={{{name!r}: br.Prior('HalfNormal', sigma={wider:.2g})}}.",
                {name: {"dist": "HalfNormal", "sigma": 5 * reported}},
                name=name,
                expected=1 / rate,
                mean=draws.mean(),
                wider=5 * reported,
            )


def _curve_sizes(posterior: Posterior) -> Iterator[Problem]:
    """Yield a warning if a default prior shrinks a smooth's slope or a monotone term's effect.

    Each prior is divided out of its own parameter's marginal posterior.
    """
    spec = posterior.spec
    held = dict[str, float]()
    priors = (prior for block in spec.blocks for prior in block.effect_sizes())
    for key, index, sd in (prior for prior in priors if prior[1] in spec.resolved.defaults):
        draws = posterior.flat[:, index] / sd
        share = min(draws.var(), _RESOLVED)
        if abs(draws.mean()) * np.sqrt(share / (1 - share)) > _MOVED and abs(draws.mean()) > 1:
            held[key] = 5 * sd * abs(draws.mean())
    for key, wider in list(held.items())[:1]:
        yield _finding(
            "The default prior is holding {names} back: the data ask for a larger effect than "
            "it expects. State a wider prior, such as "
            "priors={{{key!r}: br.Prior('Normal', mu=0, sigma={wider:.2g})}}.",
            {name: {"dist": "Normal", "mu": 0, "sigma": sd} for name, sd in held.items()},
            names=listing(held, 5),
            key=key,
            wider=wider,
        )


def _varying_slopes(spec: Spec) -> Iterator[Problem]:
    """Yield a warning for each random slope whose prior is too tight, as x is far from zero.

    Far from zero, slopes can vary only with intercepts that vary hugely and follow them. The
    defaults allow for that, unless a prior of the user's has put those of the term at x = 0.
    """
    if not (rows := spec.rows):
        return
    for group, block, member in zip(
        spec.recipe.groups, spec.group_priors, rows.groups, strict=True
    ):
        if block.moved or not (group.correlated and group.design.intercept):
            continue
        keys = (f"sd({group.design.names[0]}|{group.name})", block.key_of_correlations)
        shared = [
            key.replace(f"({group.prefix}", "(", 1) if group.category else key for key in keys
        ]
        chosen = [{*pair} & {*spec.priors} for pair in zip(keys, shared, strict=True)]  # type: ignore[misc]
        if all(chosen):
            continue
        label = keys[1] if chosen[0] else keys[0]
        mean = np.average(member.values, axis=0, weights=rows.counts)
        sd = np.sqrt(np.average((member.values - mean) ** 2, axis=0, weights=rows.counts))
        for k in np.flatnonzero(np.abs(mean) > _OFF_CENTRE * sd)[1:]:
            yield _finding(
                "The default prior of {label!r} keeps the slopes of {name!r} from varying: in this "
                "model it applies at {name} = 0, which is {sds:.0f} sds from the data. Write "
                "center({name}) in the group term.",
                label=label,
                name=group.design.names[k].removeprefix(group.prefix),
                sds=abs(mean[k]) / (sd[k] or np.inf),
            )


def undetermined(posterior: Posterior) -> dict[int, Problem]:
    """Find the coefficients of a nonlinear curve that only their default priors bound.

    Returns a map from the index of each to the warning that names them all.

    Those priors are dozens of standard errors wide, so draws that stray by one of their sds show a
    likelihood that levels off, as for the asymptote of a curve that is still rising.
    """
    spec = posterior.spec
    flat = posterior.flat
    inner = np.arange(spec.layout.width, spec.layout.mu_width)
    found = identifiability.not_told_apart(spec).tolist()
    found = found if spec.resolved.defaults.issuperset(found) else []
    for index in spec.resolved.defaults.intersection(inner.tolist()):
        block = next(block for block in spec.blocks if index in block.indices)
        if (every := block.standardised(flat[:, : spec.layout.head])) is not None:
            standard = every[:, block.indices == index]
            if (np.abs(standard - np.median(standard)) > 1).mean() > _STRAYED:
                found.append(index)
    wording = (
        "The data do not determine {names}: the curve fits about as well over a range that only "
        "the default prior bounds, so do not quote those estimates. Rewrite the curve with fewer "
        "parameters, put a number in place of one, collect rows where they matter, or state priors "
        "that you believe."
    )
    names = listing(spec.layout.labels[index] for index in sorted(set(found)))
    return dict.fromkeys(found, Problem("undetermined", wording, {"names": names}))


def problems(posterior: Posterior, excused: Collection[int] = ()) -> list[Problem]:
    """List warnings of where a default prior, and not the data, determines the posterior.

    The fixed coefficients at the indices ``excused`` are not reported.
    """
    spec = posterior.spec
    if spec.blocks[0].inverse_gamma:
        return []
    loose = undetermined(posterior)
    return [
        *list(loose.values())[:1],
        *_fixed_coefficients(posterior, {*excused, *loose}),
        *_vanishing_zeros(posterior),
        *_scales(posterior),
        *_curve_sizes(posterior),
        *_varying_slopes(spec),
    ]
