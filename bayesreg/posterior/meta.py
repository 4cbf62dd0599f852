"""The numbers of a meta-analysis: studies, their weights, and what they pool to."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.rows import MU, Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families.base import ETA
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group
from bayesreg.posterior.prediction.closed_form import mixture_quantile
from bayesreg.posterior.prediction.predictor import Predictor, interval_ends

_SUBGROUPS = 6
_INSTEAD = "Use plot.group_effects() or plot.predictions(x)."


class Level(NamedTuple):
    """A group term, each row's level of it, and the draws of its sd."""

    term: Group
    codes: np.ndarray
    tau: np.ndarray


class Pool(NamedTuple):
    """The ``rows`` that share these values of the ``moderators``, and their effect.

    ``pooled`` holds draws, and ``new`` the mean and interval of a new study's true effect.
    """

    moderators: dict[str, object]
    rows: np.ndarray
    pooled: np.ndarray
    new: np.ndarray | None


class Meta(NamedTuple):
    """Each row's ``own`` estimate and interval, draws of its ``true`` effect, and its weight."""

    own: np.ndarray
    true: np.ndarray
    weights: np.ndarray
    pools: list[Pool]
    levels: list[Level]


def _checked_rows(spec: Spec) -> Rows:
    """The training rows; an error unless each is one study's estimate with a known error."""
    spec.response.check_meta_analysis(_INSTEAD)
    spec.refuse_survey("A meta-analysis plot", "Use a group term for studies that are alike.")
    if (spec.training.counts != 1).any():
        raise BayesRegError(
            "weights= counts repeats of a row, and a meta-analysis draws each study once. Leave "
            "it out: sigma= already weights the studies."
        )
    return spec.training


def _nested_levels(posterior: Posterior, rows: Rows) -> list[Level]:
    """The mean's group terms, finest first; an error unless they are nested intercepts."""
    spec = posterior.spec
    levels = []
    for term, columns, block in zip(
        spec.recipe.groups, rows.groups, spec.group_priors, strict=True
    ):
        if term.parameter != MU:
            continue
        if term.design.names != ("Intercept",):
            raise BayesRegError(
                f"With {term.describe()[0]}, studies differ in more than one effect, and this plot "
                f"takes intercepts alone, as in (1 | {term.name}). {_INSTEAD}"
            )
        levels.append(Level(term, columns.codes, posterior.flat[:, block.sds[0]]))
    levels.sort(key=lambda level: -len(level.term.levels))
    for inner, outer in pairwise(levels):
        if (pd.Series(outer.codes).groupby(inner.codes).nunique() > 1).any():
            raise BayesRegError(
                f"The groups {inner.term.name!r} and {outer.term.name!r} are crossed, and this "
                f"plot takes nested ones, as in (1 | study/outcome). {_INSTEAD}"
            )
    return levels


def _subgroups(spec: Spec) -> list[tuple[dict[str, object], np.ndarray]]:
    """The moderators' values in each subgroup of the studies, and the positions of its rows."""
    table = spec.recipe.select(spec.table, response=False, only=(MU,), groups=False)
    if not (names := list(table)):
        return [({}, np.arange(len(spec.table)))]
    groups = table.reset_index(drop=True).groupby(names, observed=True)
    if groups.ngroups > _SUBGROUPS or groups.ngroups == len(table):
        raise BayesRegError(
            f"The pooled effect depends on {listing(names)}, with {groups.ngroups:,} different "
            f"values among {len(table):,} rows, and this plot pools at most {_SUBGROUPS} "
            f"subgroups. Use plot.predictions({names[0]!r}), or fit a model without moderators."
        )
    return [(dict(zip(names, key, strict=True)), own.index.to_numpy()) for key, own in groups]


def _study_weights(precision: np.ndarray, levels: list[Level]) -> np.ndarray:
    """Each study's share of the weight in a meta-analysis's pooled effect, averaged over draws.

    With a row for each study, it is proportional to 1 / (se^2 + tau^2). ``precision`` is rows by
    draws, and the rows of one group in ``levels`` share a random effect.
    """
    for _, codes, tau in levels:
        total = np.zeros((codes.max() + 1, len(tau)))
        np.add.at(total, codes, precision)
        precision = precision / (1 + tau**2 * total[codes])
    return (precision / precision.sum(axis=0)).mean(axis=1)


def _new_study(mu: np.ndarray, tau: np.ndarray, prob: float) -> np.ndarray:
    """The mean and interval of a new study's true effect: the mixture of Normal(mu, tau) draws."""
    mixture = mu[None], tau[None], np.full(len(mu), 1 / len(mu)), np.inf
    return np.hstack([mu.mean(), *(mixture_quantile(*mixture, p) for p in interval_ends(prob))])


def analyse(posterior: Posterior, prob: float) -> Meta:
    """All that a forest plot shows, for a fit with known errors and any nested group intercepts."""
    spec = posterior.spec
    rows = _checked_rows(spec)
    levels = _nested_levels(posterior, rows)
    subgroups = _subgroups(spec)
    predictor = Predictor(spec, posterior.flat)
    y = rows.response[:, None]
    values = predictor.values(rows)
    # This is 1 / se^2 for Gaussian noise, and less for an outlier under heavy tails.
    precision = spec.family.score(y, values) / (y - values[ETA])
    reach = special.ndtri((1 + prob) / 2) * rows.known["sigma"]
    tau = np.sqrt(sum(level.tau**2 for level in levels))
    pools = []
    for moderators, at in subgroups:
        (mu,) = predictor.link(rows.take(at[:1]).without_groups())
        new = _new_study(mu, tau, prob) if levels else None
        pools.append(Pool(moderators, at, mu, new))
    own = y + np.outer(reach, [0, -1, 1])
    return Meta(own, values[ETA].T, _study_weights(precision, levels), pools, levels)
