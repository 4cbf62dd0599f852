"""How each kind of response is learned from a table, coded and described."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.formulas.algebra import Source, Terms
from bayesreg.data.formulas.design import Design
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.moments import Moments
from bayesreg.data.response import Coding
from bayesreg.data.response_levels import Categories
from bayesreg.data.rows import Rows
from bayesreg.model.responses.base import Kind

# Whole numbers within a range of this width repeat often.
_FEW_VALUES = 20
# Rows that determine every coefficient are first sought among about this many.
_SAMPLE = 4000

# Learns the fixed columns of a formula from its terms, and the names that they may not take.
type DesignLearner = Callable[[Terms, set[str]], Design]


class ResponseColumn(NamedTuple):
    """The training response before it is coded, with the options ``event=`` and ``levels=``.

    ``dtype`` is the column's type in the user's table, or None if the formula calculates it.
    """

    text: str
    values: pd.Series
    dtype: Any
    event: Any
    levels: Any


class ScalarRules(NamedTuple):
    """Whether a parameter must be ``positive``, and whether the user wrote its default prior."""

    positive: bool
    users_prior: bool


class Confounded(NamedTuple):
    """The positions of design ``columns`` that are undetermined, and the ``reason`` in words."""

    columns: np.ndarray
    reason: str


def collinear_columns(null: np.ndarray) -> np.ndarray:
    """The indices of the design's collinear columns, from its null vectors (rows of ``null``)."""
    return np.flatnonzero(np.abs(null).max(axis=0, initial=0) > 1e-6)


class Number(Kind):
    """A real number."""

    # What to say of a response of labels that has very many.
    too_many_labels = ""

    # Learning from the table.

    def known_values(self, sigma: Any, trials: Any) -> tuple[str, Any] | None:
        """The name and value of whichever of ``sigma=`` and ``trials=`` the family takes."""
        family = self.family
        if (family.requires == "trials") != (trials is not None):
            hint = " For one outcome a row, as in R's binomial(), pass family='bernoulli'."
            raise BayesRegError(
                f"trials= goes with family='binomial' or 'betabinomial', and those need it; got "
                f"family={family.name!r} {'without' if trials is None else 'with'} trials=."
                f"{hint if family.name == 'binomial' else ''}"
            )
        return (family.known, trials if sigma is None else sigma) if family.known else None

    def check_can_have_formula(self, name: str) -> None:
        """Refuse a formula for anything but a parameter that the family estimates."""
        family = self.family
        if name == family.known:
            raise BayesRegError(f"{name} has both a formula and known values, {name}=; keep one.")
        if name not in family.modelled:
            raise BayesRegError(
                f"{name!r} has a formula, but is no parameter of the {family.name} family, which "
                f"has {listing(family.modelled) or 'none'} besides the first formula's. A model "
                f"has one response."
            )

    def learn_categories(self, y: ResponseColumn) -> Categories | None:
        """None, since a numeric response has no levels; raise if ``levels=`` was given."""
        if y.levels is not None:
            raise BayesRegError(
                f"levels= is for family='ordinal' or 'categorical', not for {self.family.name}; "
                f"remove it."
            )
        return None

    def learn_event(self, y: ResponseColumn) -> Coding | None:
        """None, since only a binary response has an event label; raise if ``event=`` was given."""
        if y.event is not None:
            raise BayesRegError(f"event={y.event!r} is for a binary response; remove it.")
        return None

    def check_saved_categories(self, categories: Categories | None) -> None:
        """Refuse a saved fit that has levels for a kind without them, or lacks them."""
        if self.family.categorical != bool(categories):
            raise ValueError(f"the levels do not suit the family {self.family.name!r}")

    def label_sources(self, formula: Formula) -> tuple[Source, ...]:
        """The formula's expressions to read as labels even if numeric: none for a numeric y."""
        return ()

    def predictor_formulas(self, formula: Formula) -> list[tuple[Formula, str | None]]:
        """The formula of each linear predictor, with the level of y that it is for, if any."""
        return [(part, None) for part in formula.parts]

    def learn_design(self, formula: Formula, learn: DesignLearner, n_rows: int) -> Design:
        """Build one formula's fixed-effects design by ``learn``, reserving parameter names."""
        return learn(formula.terms, {"Intercept", *self.family.parameters})

    # The parameters that the family adds to those of the formulas.

    def scalar_parameters(self) -> dict[str, ScalarRules]:
        """The family's parameters that are single numbers unless they are given a formula."""
        users = self.family.free_parameters
        return dict.fromkeys(self.family.parameters, ScalarRules(not users, users))

    def cutpoint_labels(self) -> tuple[str, ...]:
        """The label of each cutpoint between ordered levels, such as ``Low|Medium``."""
        return tuple(name.removeprefix("cut[")[:-1] for name in self.family.cuts)

    # What the training rows determine.

    def empty_levels(self, rows: Rows) -> np.ndarray:
        """The indices of the ordinal levels that no row has: none, as y has no levels."""
        return np.zeros(0, dtype=np.int64)

    def confounded_columns(self, moments: Moments, rows: Rows | None) -> Confounded:
        """The design columns that are unidentified though the design has full rank, and why.

        In a hurdle model they are those that are collinear within the positive rows.
        """
        columns = np.zeros(0, dtype=np.int64)
        if rows is not None and self.family.untruncated.positive:
            above = np.flatnonzero(rows.response > 0)
            for at in (above[:: len(above) // _SAMPLE + 1], above) if len(above) else ():
                if not len(columns := collinear_columns(Moments.of(rows.take(at).fixed()).null)):
                    break
        return Confounded(columns, "are constant or collinear where the response is above zero")

    def search_for_separation(
        self, subsets: list[Rows], maximise: Callable[[Rows], tuple[list[int], bool]]
    ) -> list[int]:
        """The coefficients that stay unbounded as the likelihood is maximised on growing subsets.

        ``maximise`` gives those of one subset, and whether it found a strict maximum. Only levels,
        hurdles and censoring need this search; `separable` gives other families a quicker test.
        """
        unbounded: list[int] = []
        family = self.family
        for rows in subsets if family.categorical or family.positive or family.censored else ():
            unbounded, strict = maximise(rows)
            if strict and not unbounded:
                break
        return unbounded

    def separation_reason(self, names: str, first_formula_only: bool) -> str:
        """Why the likelihood keeps rising along the coefficients ``names``, in words."""
        if self.family.censored:
            return f"nothing bounds {names}, as when every row of a level is censored"
        if self.family.positive and first_formula_only:
            return f"the likelihood of the positive values keeps rising along {names}"
        return f"the outcomes are separated: {names} can predict some rows perfectly"

    def collapsible_parameter(self) -> str:
        """The dispersion's name, since an exact fit drives it to 0 or infinity; or ""."""
        return self.family.dispersion or ""

    def noise_scale_moments(self, moments: Moments, rows: Rows | None) -> Moments | None:
        """The least-squares summaries of y or of log(y), whichever has noise of unknown sd added.

        They are ``moments`` for y, and come from ``rows`` for log(y). None if neither has such
        noise.
        """
        return (
            moments if self.family.additive and self.family.noise else self.log_scale_moments(rows)
        )

    def log_scale_moments(self, rows: Rows | None) -> Moments | None:
        """The moments of the fixed columns and log(y), for y > 0, if the noise adds to log(y)."""
        if rows is None or not (self.family.multiplicative and self.family.noise):
            return None
        rows = rows.fixed().take(rows.response > 0)
        return Moments.of(replace(rows, y=np.log(rows.response))) if len(rows) else None

    # A quick log-linear regression, which tests whether an offset is the log of an exposure.

    def proportional_part(self, y: np.ndarray) -> np.ndarray:
        """The responses with which to test an exposure offset: y where positive, else NaN."""
        return np.where(y > 0, y, np.nan)

    def log_link_step(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The working response and weights of one step of reweighted least squares at ``eta``.

        Amounts are fitted by least squares on their logs, and counts by Poisson quasi-likelihood.
        """
        return np.log(y), np.ones(len(y))

    # Printing, and the seed of a model's random numbers.

    def equation_symbol(self) -> tuple[str, str]:
        """The symbol and the link on the left of the first formula's printed equation."""
        return "mu", self.family.link

    def coding_lines(self, name: str, coding: Coding | None) -> list[tuple[str, str]]:
        """The (label, text) lines of a printout that say how the response ``name`` is coded."""
        return []

    def distribution_name(self) -> str:
        """The name of y's distribution, which is the same however y was coded."""
        return self.family.name

    def small_counts(self, y: np.ndarray, span: float) -> list[float]:
        """``y`` as a list if it is whole numbers whose range ``span`` is at most 20; else [].

        Such data sets can share all their moments, so the values go into the model's random seed.
        """
        return y.tolist() if span <= _FEW_VALUES and (y % 1 == 0).all() else []
