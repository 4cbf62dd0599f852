"""`Spec`: a frozen, complete description of one model and its training rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError
from bayesreg.data.moments import Moments
from bayesreg.data.rows import MU, Rows
from bayesreg.data.table import complete_rows, select
from bayesreg.model import likelihood
from bayesreg.model.families import Likelihood
from bayesreg.model.priors.block import Block, Root
from bayesreg.model.priors.effects import Effects
from bayesreg.model.priors.keys import Chosen
from bayesreg.model.priors.layout import Layout
from bayesreg.model.priors.scales import Scales
from bayesreg.model.recipe import Only, Recipe
from bayesreg.model.resolve import Resolved, resolve
from bayesreg.model.streaming import subsample
from bayesreg.model.streaming.partitions import SAMPLE_ADVICE, header, is_dask
from bayesreg.model.streaming.rows import DaskRows


@dataclass(frozen=True, eq=False)
class Spec:
    """``frame`` holds the training columns, and ``rows`` their encoding.

    Both are None for a table that is a ``stream``; ``moments`` is None too for a fit saved
    without its data.
    """

    recipe: Recipe
    family: Likelihood
    priors: Chosen
    scales: Scales
    moments: Moments | None
    frame: pd.DataFrame | None
    rows: Rows | None
    dropped: int = 0
    stream: DaskRows | None = None
    # The whole table, so that checks can be grouped by a column outside the model. Not saved.
    original: pd.DataFrame | None = None

    @cached_property
    def resolved(self) -> Resolved:
        """The parameters and their priors."""
        return resolve(self.priors, self.recipe, self.family, self.scales)

    @property
    def layout(self) -> Layout:
        """Where each parameter sits."""
        return self.resolved.layout

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The priors."""
        return self.resolved.blocks

    @property
    def hierarchical(self) -> bool:
        """Whether some parameters shrink towards a learned scale."""
        return any(block.hierarchical for block in self.blocks)

    @cached_property
    def effects(self) -> list[Effects]:
        """The block of each group term."""
        return [block for block in self.blocks if isinstance(block, Effects)]

    @property
    def linear(self) -> bool:
        """Whether the noise is Gaussian, with an sd that is one number or is known."""
        return self.family.normal and not self.recipe.further

    @property
    def sufficient(self) -> bool:
        """Whether ``moments`` hold all that the likelihood needs."""
        return self.linear and len(self.layout.places) == 1

    @property
    def of_mean(self) -> Only:
        """The parameters that E[y] depends on."""
        return (MU,) if self.family.mu_is_mean else (MU, *self.family.parameters)

    @property
    def summary(self) -> Moments:
        """``moments``, or an error if the training data were left out."""
        if self.moments is None:
            raise self._no_rows()
        return self.moments

    @property
    def training(self) -> Rows:
        """``rows``, or an error if they are not at hand."""
        if self.rows is None:
            raise self._no_rows()
        return self.rows

    @property
    def table(self) -> pd.DataFrame:
        """``frame``; of a stream, a stated subsample; or an error if neither is at hand."""
        if self.stream is not None:
            subsample.announce(len(self.stream.sample), self.summary.rows)
            return self.stream.sample
        if self.frame is None:
            raise self._no_rows()
        return self.frame

    def without_rows(self) -> Spec:
        """A light copy, to send to the workers that predict or score a Dask table."""
        return replace(self, moments=None, frame=None, rows=None, stream=None, original=None)

    def column(self, name: str, data: Any = None) -> pd.Series:
        """Any column of ``data``, or of the training table, on the rows in use."""
        if data is not None:
            frame = self.recipe.table(data, response=False)
        elif name in self.table or self.original is None:
            frame = self.table
        elif len(self.original) == len(self.table) or not self.original.index.is_unique:
            frame = self.original if len(self.original) == len(self.table) else self.table
        else:
            frame = self.original.loc[self.table.index]
        return complete_rows(select(frame, [name]), "raise", new=True)[name]

    def _no_rows(self) -> BayesRegError:
        if self.stream is not None:
            return BayesRegError(
                f"This needs every training row in memory, and they are in a Dask table. Score "
                f"held-out rows with test_log_likelihood, or fit a sample: {SAMPLE_ADVICE}."
            )
        return BayesRegError(
            "This needs the training rows, which were not saved with this fit. Summaries, "
            "predictions, and checks and scores on data that you pass still work."
        )

    def at_hand(self, data: Any, *more: str, **wanted: Any) -> Any:
        """``data`` itself; of a Dask table, a stated subsample of the columns ``wanted``."""
        if not is_dask(data):
            return data
        return subsample.draw(data, [*self.recipe.select(header(data), **wanted), *more])

    def rows_of(self, data: Any, *, response: bool, only: Only = None, groups: bool = True) -> Rows:
        """Encode ``data``; None stands for the training rows. A Dask table is subsampled."""
        if data is None:
            return self.training if self.stream is None else self.recipe.encode(self.table)
        data = self.at_hand(data, response=response, only=only, groups=groups)
        rows = self.recipe.new_rows(data, response=response, only=only, groups=groups)
        if response:
            self.family.check(rows.response, rows.known, rows.index, self.recipe.response.text)
        return rows

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """The log prior of each parameter as reported, with no Jacobian: draws by theta."""
        densities = np.empty_like(theta)
        for block in self.blocks:
            densities[:, block.slots] = block.log_prior(theta)
        return densities

    def require_proper(self, what: str) -> None:
        """Refuse ``what`` under an improper prior."""
        if flat := [label for b in self.blocks if not b.proper for label in b.labels]:
            raise BayesRegError(
                f"{what} is not defined under an improper prior, and {flat[:8]} have flat ones. "
                f"Give them proper priors, such as the defaults."
            )

    def root(self, *, partial: bool = False) -> Root | None:
        """The coefficients' prior as one `Root`; with ``partial``, just its Gaussian part."""
        width = self.layout.width
        roots = [block.root(width) for block in self.blocks if block.slots[0] < width]
        gaussian = [Root(np.zeros((0, width)), np.zeros(0), 0.0), *filter(None, roots)]
        if not partial and len(gaussian) <= len(roots):
            return None
        matrices, targets, log_dets = zip(*gaussian, strict=True)
        return Root(np.vstack(matrices), np.concatenate(targets), sum(log_dets))

    def curvature(self, theta: np.ndarray, basis: np.ndarray) -> likelihood.Curvature:
        """The exact curvature of a likelihood without group terms."""
        if self.linear:
            return likelihood.gaussian_curvature(self.summary, theta, basis)
        if self.stream is not None:
            return self.stream.curvature(self.layout, theta, basis)
        return likelihood.row_curvature(self.family, self.layout, self.training, theta, basis)
