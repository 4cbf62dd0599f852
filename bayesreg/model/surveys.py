"""What a survey's design rules out in a model, and its line in the printout."""

from __future__ import annotations

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.model.spec import Spec
from bayesreg.model.units import sampled_units


def check(spec: Spec) -> None:
    """Refuse a survey's model for which no design-based covariance can be estimated."""
    if spec.recipe.survey is None:
        return
    if len(spec.layout.indices("monotone")):
        raise BayesRegError(
            "mo() cannot be fitted to a survey, since a design-based spread would not keep its "
            "steps in one direction. Write the column as a factor, C(x), or as a number."
        )
    limits.enforce(
        len(spec.layout.indices("coef", "family", "further", "basis", "effect")),
        limits.SURVEY_PARAMETERS,
        "The number of parameters with a design-based spread",
        "Drop a group term with many levels; clusters= allows for rows that are alike.",
    )
    sampled = sampled_units(spec)
    if sampled.occupied.sum() < 2:
        what = "row" if sampled.cluster is None else "cluster"
        raise BayesRegError(f"A design-based spread needs many {what}s, and there is 1 {what}.")


def describe(spec: Spec) -> list[tuple[str, str]]:
    """The lines of a model's printout about its design."""
    survey = spec.recipe.survey
    weights = spec.recipe.survey_weights
    if survey is None:
        return []

    def named(column: str | None) -> str:
        """A column's name in brackets, unless it came as an array."""
        return f" ({column})" if column and not column.startswith("(") else ""

    parts = [f"weights{named(weights.column)}"] if weights else []
    sizes = None if spec.rows is None else sampled_units(spec).occupied
    if survey.clusters:
        count = "" if sizes is None else f"{sizes.sum():,} "
        parts.append(f"{count}clusters{named(survey.clusters)}")
    if survey.strata:
        parts.append(f"{'' if sizes is None else f'{len(sizes):,} '}strata{named(survey.strata)}")
    if emptied := sum(count for _, count in survey.emptied):
        parts.append(f"{emptied:,} {'clusters' if survey.clusters else 'rows'} outside the fit")
    return [("survey", f"{', '.join(parts)}; the spread is design-based")]
