"""`Spec`: a frozen, complete description of one model and its training rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, DataWarning, check_flag, warn
from bayesreg.data import sparse_design
from bayesreg.data.moments import Moments
from bayesreg.data.rows import MU, Rows
from bayesreg.model import likelihood, predictors, responses
from bayesreg.model.families import BaseFamily
from bayesreg.model.priors.block import PriorBlock, SqrtPrecision
from bayesreg.model.priors.group_effects import GroupEffectsPrior
from bayesreg.model.priors.keys import Chosen
from bayesreg.model.priors.layout import Layout
from bayesreg.model.priors.scales import Scales
from bayesreg.model.priors.splines import SplinePrior
from bayesreg.model.recipes.recipe import BOUNDS, Only, Recipe
from bayesreg.model.resolve import Resolved, resolve
from bayesreg.model.sources import open_table
from bayesreg.model.sources.base import RowSource, StandIn
from bayesreg.model.sources.reader import Reader
from bayesreg.model.terms import Call

_COMPARE = "Judge a term by its interval, or score held-out clusters with test_log_likelihood()."


def _add(parts: list[likelihood.Curvature]) -> likelihood.Curvature:
    """The sum of the curvatures of several sets of rows."""
    return likelihood.Curvature._make(sum(same) for same in zip(*parts, strict=True))


@dataclass(frozen=True, eq=False)
class Spec:
    """``source`` holds the training rows. Unless ``accelerated``, its plan has no accelerator."""

    recipe: Recipe
    family: BaseFamily
    priors: Chosen
    scales: Scales
    source: RowSource
    accelerated: bool = True

    @cached_property
    def resolved(self) -> Resolved:
        """The parameters' layout and their prior blocks, worked out once."""
        return resolve(self.priors, self.recipe, self.family, self.scales)

    def with_acceleration(self, accelerate: bool) -> Spec:
        """The same model, with or without accelerators."""
        check_flag("accelerate", accelerate)
        return self if accelerate == self.accelerated else replace(self, accelerated=accelerate)

    @property
    def response(self) -> responses.Response:
        """What kind of thing y is, and how it was recorded."""
        return responses.of(self.family)

    @property
    def layout(self) -> Layout:
        """Where each parameter sits."""
        return self.resolved.layout

    @property
    def blocks(self) -> tuple[PriorBlock, ...]:
        """The prior blocks, each after those that it depends on."""
        return self.resolved.blocks

    @property
    def link(self) -> str:
        """The link of mu as the user wrote the model, which a term may change from the family's."""
        return next(filter(None, (term.link for term in self.recipe.terms)), self.family.link)

    @property
    def column_labels(self) -> Mapping[str, str]:
        """The variable label of each column in use that had one in ``frame.attrs["labels"]``."""
        return MappingProxyType(self.recipe.column_labels)

    @property
    def hierarchical(self) -> bool:
        """Whether some parameters shrink towards a learned scale."""
        return any(block.hierarchical for block in self.blocks)

    @cached_property
    def group_priors(self) -> list[GroupEffectsPrior]:
        """The prior block of each group term."""
        return [block for block in self.blocks if isinstance(block, GroupEffectsPrior)]

    @cached_property
    def spline_priors(self) -> list[SplinePrior]:
        """The prior block of each smooth curve or surface."""
        return [block for block in self.blocks if isinstance(block, SplinePrior)]

    @property
    def default_smoothness(self) -> frozenset[int]:
        """The indices of the curves' sds that have the default prior."""
        return self.resolved.defaults & {int(block.needs[0]) for block in self.spline_priors}

    @property
    def linear_gaussian(self) -> bool:
        """Whether the noise is Gaussian, with an sd that is one number or is known."""
        return self.family.normal and not self.recipe.auxiliary

    @property
    def sufficient(self) -> bool:
        """Whether the `moments` holds all that the likelihood needs."""
        return self.linear_gaussian and len(self.layout.places) == 1

    @property
    def summarised(self) -> bool:
        """Whether `widened` holds all that the likelihood needs."""
        return self.linear_gaussian and not self.recipe.groups

    @cached_property
    def widened(self) -> tuple[np.ndarray, Moments]:
        """The indices and the moments of the first formula's columns, with those of its smooths."""
        if not any(term.parameter == MU for term in self.recipe.terms if isinstance(term, Call)):
            return np.arange(self.layout.width), self.moments
        indices, x = predictors.dense(self.layout, self.training)
        level = sparse_design.levels(self.training)
        order, moments = sparse_design.moments(self.training.fixed().with_x(x), level)
        return indices[order], moments

    @property
    def of_mean(self) -> Only:
        """The parameters that E[y] depends on."""
        family = self.family
        return (
            (MU,) if family.mu_is_mean else (MU, *family.parameters, *[BOUNDS] * family.truncated)
        )

    @property
    def centred(self) -> bool:
        """Whether the first formula has an intercept, or cutpoints in its place."""
        return self.recipe.design.intercept or bool(self.family.cuts)

    @property
    def needs_passes(self) -> bool:
        """Whether each evaluation of the likelihood takes a costly pass over the rows."""
        return self.source.out_of_core and not self.sufficient

    @property
    def moments(self) -> Moments:
        """The moments of the training rows, or an error if those were not saved."""
        if self.source.moments is None:
            raise self.source.refusal()
        return self.source.moments

    @property
    def rows(self) -> Rows | None:
        """All training rows, if they are at hand."""
        return self.source.rows

    @property
    def training(self) -> Rows:
        """All training rows, or an error that says why they are not at hand."""
        return self.source.all_rows()

    @property
    def table(self) -> pd.DataFrame:
        """The model's columns on a `RowSource.sample` of the training rows."""
        return self.source.sample().frame

    def open(
        self, data: Any, *, response: bool = True, only: Only = None, groups: bool = True
    ) -> RowSource:
        """A user's table as a source of encoded rows; None gives the training rows."""
        if data is None:
            return self.source
        source = open_table(Reader(self.recipe, self.family, (), response, only, groups), data)
        weights = self.recipe.survey_weights
        sampling = weights and weights.column
        if source.out_of_core and sampling in source.reader.columns:
            raise BayesRegError(
                f"Survey weights are scaled over the whole table, so {sampling!r} cannot "
                f"come in a Dask table. Pass these rows in memory."
            )
        if response and sampling and not source.offers(sampling):
            warn(
                f"These rows lack the survey weights {sampling!r}, so they count alike, and the "
                f"result is not the population's unless they were drawn with equal chances. Add "
                f"that column; for such a sample, fill it with 1.",
                DataWarning,
            )
        return source

    def rows_of(self, data: Any, *, response: bool) -> Rows:
        """A `RowSource.sample` of ``data``, encoded."""
        return self.open(data, response=response).sample().rows

    def on_rows(self, rows: Rows, moments: Moments | None = None) -> Spec:
        """The model on ``rows``, which stand for all unless they have their own ``moments``."""
        return replace(self, source=StandIn(rows, moments or self.moments))

    @property
    def noise_index(self) -> int | None:
        """The index in theta of the noise's sd, if that is one number which is estimated."""
        return self.layout.scalars.get(self.family.noise or "")

    def sigma(self, theta: np.ndarray) -> np.ndarray:
        """A linear model's noise sd under one theta or many; 1 if each row's is known."""
        at = self.layout.scalars.get("sigma")
        return np.ones(theta.shape[:-1]) if at is None else theta[..., at]

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The log prior of each parameter as reported, with no Jacobian: draws by theta."""
        densities = np.empty_like(theta)
        for block in self.blocks:
            densities[:, block.indices] = block.log_prior(theta)
        return densities

    @property
    def proper(self) -> bool:
        """Whether every prior integrates to 1."""
        return all(block.proper for block in self.blocks)

    def require_proper(self, what: str) -> None:
        """Refuse ``what`` under an improper prior."""
        if flat := [label for b in self.blocks if not b.proper for label in b.labels]:
            raise BayesRegError(
                f"{what} is not defined under an improper prior, and {flat[:8]} have flat ones. "
                f"Give them proper priors, such as the defaults."
            )

    def refuse_survey(self, what: str, instead: str = _COMPARE) -> None:
        """Refuse ``what``, which needs a real likelihood and the posterior that it gives."""
        if self.recipe.survey:
            raise BayesRegError(
                f"{what} has no meaning for a survey fit (survey_weights=, clusters= or strata=), "
                f"whose spread is design-based and comes from no likelihood. {instead}"
            )

    def root(self, *, partial: bool = False) -> SqrtPrecision | None:
        """The coefficients' Gaussian prior; with ``partial``, its Gaussian part, roughly."""
        width = self.layout.mu_width
        own = (block for block in self.blocks if block.indices[0] < width)
        roots = [self._within(block, width, partial) for block in own]
        gaussian = [SqrtPrecision(np.zeros((0, width)), np.zeros(0), 0.0), *filter(None, roots)]
        if not partial and len(gaussian) <= len(roots):
            return None
        matrices, targets, log_dets = zip(*gaussian, strict=True)
        return SqrtPrecision(np.vstack(matrices), np.concatenate(targets), sum(log_dets))

    def _within(self, block: PriorBlock, width: int, near: bool) -> SqrtPrecision | None:
        """The rows of a block's root that are of the first formula alone."""
        if not self.family.by_level:
            return block.root_near(width) if near else block.root(width)
        if not (root := block.root(self.layout.head)):
            return None
        own = ~root.matrix[:, width:].any(axis=1)
        return SqrtPrecision(root.matrix[own, :width], root.target[own], np.nan)

    def curvature(self, theta: np.ndarray, basis: np.ndarray) -> likelihood.Curvature:
        """The log-likelihood at ``theta``, its gradient, and its information along ``basis``."""
        if self.linear_gaussian:
            return likelihood.gaussian_curvature(self.moments, theta, basis)
        each = partial(likelihood.row_curvature, self.family, self.layout, theta=theta, basis=basis)
        return self.source.reduce("Newton's method", each, _add)
