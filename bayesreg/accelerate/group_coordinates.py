"""Coordinates in which group effects are near N(0, I), from a pilot of each level's likelihood."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bayesreg.accelerate.short_tails import ShortTailedSds
from bayesreg.data.rows import MU
from bayesreg.model import information, predictors
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.priors.group_effects import GroupEffectsPrior
from bayesreg.model.priors.scalar import UnivariatePrior
from bayesreg.model.spec import Spec

# Fewer levels than the first number always count as few, and more than the second never do.
_FEW_LEVELS = 10, 50
_STEP = 0.01  # A relative change in a variance, for a finite difference.


class _Term(NamedTuple):
    """A group term. ``indices`` is levels by its own effects, then those of the terms around it."""

    block: GroupEffectsPrior
    level: np.ndarray
    z: list[np.ndarray]
    indices: np.ndarray
    outer: dict[int, np.ndarray]
    columns: list[tuple[int, int]]


def _parents(inner: np.ndarray, outer: np.ndarray, count: int) -> np.ndarray | None:
    """The ``outer`` level that each of ``count`` inner ones lies in; None if they are crossed."""
    parent = np.zeros(count, dtype=np.int64)
    parent[inner] = outer
    return parent if np.array_equal(parent[inner], outer) else None


def _terms(spec: Spec) -> list[_Term]:
    """The group terms from coarse to fine, each with the earlier terms that it is nested in."""
    members = sorted(
        zip(spec.group_priors, spec.training.groups, strict=True), key=lambda x: len(x[0].dim[1])
    )
    chain = all(
        _parents(inner.codes, outer.codes, len(block.dim[1])) is not None
        for (_, outer), (block, inner) in itertools.pairwise(members)
    )
    terms: list[_Term] = []
    for block, member in members:
        count = len(block.dim[1])
        width = len(block.effects)
        z = list(member.values.T)
        indices = list(block.indices[-width * count :].reshape(width, count))
        outer = {}
        columns = [(len(terms), i) for i in range(width)]
        for k, other in enumerate(terms):
            parent = _parents(member.codes, other.level, count)
            if other.block.parameter == block.parameter and parent is not None:
                outer[k] = parent
                own = range(len(other.block.effects))
                z += [other.z[i] for i in own]
                indices += [other.indices[parent, i] for i in own]
                columns += [(k, i) for i in own]
        shared = [b.indices for b in spec.spline_priors if b.parameter == block.parameter]
        # Few levels leave the fixed coefficients far looser than each level's own line. The effects
        # follow them along a ridge, which bends unless the effects are whitened given them. Beside
        # a crossed term they follow that too, so this pays only for correlated effects.
        fewest = np.clip(np.sqrt(spec.moments.n), *_FEW_LEVELS) if block.eta else 0
        if count < (_FEW_LEVELS[1] if chain else fewest):
            shared.insert(0, spec.layout.coefficients(block.parameter))
        needs = np.concatenate([block.needs, *indices[width:], *shared])
        block = replace(block, needs=needs, shared=sum(map(len, shared)))
        terms.append(_Term(block, member.codes, z, np.array(indices).T, outer, columns))
    return [term._replace(block=_blurred(spec, terms, k, chain)) for k, term in enumerate(terms)]


def _blurred(spec: Spec, terms: list[_Term], k: int, chain: bool) -> GroupEffectsPrior:
    """Term k's prior, which also needs the sds that decide how well its levels are known.

    Those are the sds of the uncorrelated terms that are nested in it. The noise's counts too, if
    the terms form one ``chain`` and this one is given the fixed coefficients. Otherwise a level's
    distance from its estimate includes theirs, which does not shrink with the noise.
    """
    block = terms[k].block
    inner = (term.block for term in terms if k in term.outer and term.block.eta is None)
    sds = [sd for each in inner for sd in each.sds]
    noise = spec.noise_index if chain and block.parameter == MU else None
    if noise is not None and len(block.dim[1]) < _FEW_LEVELS[1]:
        sds.append(noise)
    own = len(block.effects) - len(block.moved)
    return replace(block, needs=np.insert(block.needs, own, sds), blurring=len(sds))


def arranged(spec: Spec) -> list[GroupEffectsPrior]:
    """The group terms' priors from coarse to fine, each after those that it is nested in."""
    return [term.block for term in _terms(spec)]


def _shared_columns(spec: Spec, terms: list[_Term], parameter: str) -> np.ndarray:
    """The design columns of the coefficients that group effects are standardised given.

    Those are the smooths' coefficients in the formula of ``parameter``, preceded by its fixed ones
    if a correlated term has few levels. Returns (rows, coefficients), perhaps with no columns. It
    is the widest set that any of the group ``terms`` uses, since they are integrated out of one
    another; each term's own are the last columns.
    """
    blocks = (term.block for term in terms if term.block.parameter == parameter)
    block = max(blocks, key=lambda block: block.shared)
    if not block.shared:
        return np.zeros((len(spec.training), 0))
    indices, x = predictors.dense(spec.layout, spec.training, block.parameter)
    return x[:, np.isin(indices, block.needs[-block.shared :])]


def guided(spec: Spec, theta: np.ndarray) -> list[GroupEffectsPrior]:
    """Each group term's prior, with a Gaussian approximation to each level's likelihood.

    The approximation is taken at ``theta``. It is conditional on the terms that this one is nested
    in and on the coefficients of `_shared_columns`, with the terms nested in it integrated out.
    """
    terms = _terms(spec)
    working = information.row_derivatives(spec, theta)
    sums = []
    for term in terms:
        slope, curvature = working[term.block.parameter]
        by_level = partial(np.bincount, term.level, minlength=len(term.indices))
        precision = np.array([[by_level(curvature * a * b) for a in term.z] for b in term.z]).T
        pulls = [slope, *(curvature * _shared_columns(spec, terms, term.block.parameter).T)]
        sums.append((precision, np.array([[by_level(b * a) for a in term.z] for b in pulls]).T))
    pilots = _eliminate(terms, sums, theta)
    nested = any(term.outer for term in terms)

    @cache
    def widened(index: int) -> list[dict[str, np.ndarray]]:
        """The pilots, with the variance of the noise or of a term a little larger."""
        if index == spec.noise_index:
            return _eliminate(terms, [(p / (1 + _STEP), g) for p, g in sums], theta)
        return _eliminate(
            terms, sums, np.where(np.arange(len(theta)) == index, np.sqrt(1 + _STEP), 1) * theta
        )

    for k, (term, pilot) in enumerate(zip(terms, pilots, strict=True)):
        own = len(term.block.effects) - len(term.block.moved)
        sds = term.block.needs[own : own + term.block.blurring]
        # The share that each has in the variance of a level's estimate.
        shares = np.ones((len(sds), len(term.indices)))
        for row, index in enumerate(sds.tolist() if nested else ()):
            with np.errstate(all="ignore"):
                ratio = pilot["precision0,0"] / widened(index)[k]["precision0,0"]
            shares[row] = np.nan_to_num((ratio - 1) / _STEP).clip(0, 1)
        shares /= np.maximum(shares.sum(axis=0), 1)
        pilot |= {f"blur{row}": share / theta[sds[row]] ** 2 for row, share in enumerate(shares)}
        pilot["steady"] = np.maximum(1 - shares.sum(axis=0), 0)
    return [replace(term.block, pilot=pilot) for term, pilot in zip(terms, pilots, strict=True)]


def _eliminate(
    terms: list[_Term], sums: list[tuple[np.ndarray, np.ndarray]], theta: np.ndarray
) -> list[dict[str, np.ndarray]]:
    """Each term's pilot, from the finest up, each being integrated out of those around it.

    ``sums`` has each term's precision and gradients by level, from its rows alone.
    """
    sums = [(precision.copy(), gradient.copy()) for precision, gradient in sums]
    pilots = []
    for term, (precision, gradient) in reversed(list(zip(terms, sums, strict=True))):
        width = len(term.block.effects)
        now = theta[term.indices]
        shared = theta[term.block.needs[len(term.block.needs) - term.block.shared :]]
        overlap = gradient[..., gradient.shape[-1] - len(shared) :]
        pull = gradient[..., 0] + overlap @ shared + (precision @ now[..., None])[..., 0]
        pilot = {f"pull{i}": pull[:, i] for i in range(width)}
        pilot |= {f"overlap{i}": overlap[:, i] for i in range(width)}
        for i, j in itertools.product(range(width), range(len(term.z))):
            name = f"precision{i},{j}" if j < width else f"coupling{i},{j - width}"
            pilot[name] = precision[:, i, j]
        pilots.append(pilot)
        if not term.outer:
            continue
        root = np.linalg.inv(term.block.covariance_factor(theta[None])[0])
        prior = root.T @ root
        rows = precision[:, :width]
        share = np.linalg.solve(rows[..., :width] + prior, rows).mT
        gradient[:, :width, 0] -= now[:, :width] @ prior
        lost = share @ gradient[:, :width]
        for k, parent in term.outer.items():
            at = [term.columns.index(column) for column in terms[k].columns]
            np.subtract.at(sums[k][0], parent, share[:, at] @ rows[..., at])
            np.subtract.at(sums[k][1], parent, lost[:, at])
    return pilots[::-1]


def with_short_tails(blocks: list[PriorBlock], groups: list[GroupEffectsPrior]) -> list[PriorBlock]:
    """The blocks, with a short lower tail for each group sd whose prior is exponential.

    The tail begins at twice the sd whose square equals its own standard error under the pilot. On
    real tables that mixed better than the sd itself.
    """
    # As a norm, since in extreme units the square of a precision would overflow.
    information = {
        int(index): np.hypot.reduce(block.pilot[f"precision{k},{k}"])
        for block in groups
        for k, index in enumerate(block.sds)
    }

    def shortened(block: PriorBlock) -> PriorBlock:
        """The block in such coordinates, if it is the prior of such an sd."""
        if type(block) is not UnivariatePrior or set(block.arguments) != {"lam"}:
            return block
        if block.dist != "Exponential" or block.within or block.indices[0] not in information:
            return block
        precision = np.hypot(information[block.indices[0]], block.arguments["lam"] ** 2)
        return ShortTailedSds.of(block, np.log(2) - np.log(precision) / 2)

    return list(map(shortened, blocks))
