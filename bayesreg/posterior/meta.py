"""The numbers of a meta-analysis: studies, their weights, and what they pool to."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.rows import MU, Rows
from bayesreg.inference.posterior import Posterior
from bayesreg.model.families.base import ETA
from bayesreg.model.spec import Spec
from bayesreg.model.terms import Group
from bayesreg.posterior.prediction.predictor import Predictor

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
    family = spec.family
    if not family.known_noise:
        raise BayesRegError(
            "A meta-analysis needs each study's standard error, and this model has no sigma=. Fit "
            "br.linear('effect ~ 1 + (1 | study)', data, sigma='se'), or use plot.group_effects()."
        )
    if family.censored or family.truncated:
        raise BayesRegError(
            f"A censored or truncated estimate has no interval of its own to draw. {_INSTEAD}"
        )
    spec.refuse_survey("A meta-analysis plot", "Use a group term for studies that are alike.")
    if (spec.training.counts != 1).any():
        raise BayesRegError(
            "weights= counts repeats of a row, and a meta-analysis draws each study once. Leave "
            "it out: sigma= already weights the studies."
        )
    return spec.training


def _levels(posterior: Posterior, rows: Rows) -> list[Level]:
    """The first formula's group terms, each nested in the next."""
    spec, levels = posterior.spec, []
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
    """Each combination of the moderators, and its rows."""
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


def _weights(precision: np.ndarray, levels: list[Level]) -> np.ndarray:
    """Each row's share of the inverse covariance's sum, averaged over the draws.

    With a row for each study that is 1 / (se^2 + tau^2). Rows of one level share its tau.
    """
    for _, codes, tau in levels:
        total = np.zeros((codes.max() + 1, len(tau)))
        np.add.at(total, codes, precision)
        precision = precision / (1 + tau**2 * total[codes])
    return (precision / precision.sum(axis=0)).mean(axis=1)


def _new_study(mu: np.ndarray, tau: np.ndarray, prob: float) -> np.ndarray:
    """The mean and interval of the mixture of Normal(mu, tau), which adds no noise of its own."""

    def quantile(share: float) -> float:
        each = mu + tau * special.ndtri(share)
        low, high = each.min(), each.max()
        return optimize.brentq(
            lambda q: special.ndtr((q - mu) / tau).mean() - share, low, high, xtol=1e-9 * mu.std()
        )

    return np.array([mu.mean(), quantile((1 - prob) / 2), quantile((1 + prob) / 2)])


def analyse(posterior: Posterior, prob: float) -> Meta:
    """For a fit with known noise, nested group intercepts or none, and a few subgroups."""
    spec = posterior.spec
    rows = _checked_rows(spec)
    levels, subgroups = _levels(posterior, rows), _subgroups(spec)
    predictor, y = Predictor(spec, posterior.flat), rows.response[:, None]
    values = predictor.values(rows)
    # This is 1 / se^2 for Gaussian noise, and less for an outlier under heavy tails.
    precision = spec.family.score(y, values) / (y - values[ETA])
    reach = special.ndtri((1 + prob) / 2) * rows.known[str(spec.family.known)]
    tau, pools = np.sqrt(sum(level.tau**2 for level in levels)), []
    for moderators, at in subgroups:
        (mu,) = predictor.link(rows.take(at[:1]).without_groups())
        new = _new_study(mu, tau, prob) if levels else None
        pools.append(Pool(moderators, at, mu, new))
    own = y + np.outer(reach, [0, -1, 1])
    return Meta(own, values[ETA].T, _weights(precision, levels), pools, levels)
