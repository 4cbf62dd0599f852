"""Warn where a survey's averages by group are not the means that its responses show.

A model's average over a group's rows is the group's mean only if the model can tell that group from
the others. Survey software averages the responses themselves, and a reader expects as much.
"""

from __future__ import annotations

import numpy as np

from bayesreg.base.errors import EstimateWarning, listing, warn
from bayesreg.model import units
from bayesreg.model.spec import Spec
from bayesreg.posterior.effects.population import Population

# Each group takes a pass over the rows, so only the largest are looked at.
_MOST_GROUPS = 50
_FEWEST_ROWS = 10
_ERRORS = 3


def warn_of_missed_groups(spec: Spec, people: Population, draws: np.ndarray) -> None:
    """Warn if a group's weighted mean response is over three errors from the model's average.

    ``draws`` are those of the model's average, for each group of ``people``.
    """
    if not (spec.recipe.survey and people.training) or people.groups is None:
        return
    if (y := spec.response.observed_means(rows := spec.training)) is None:
        return
    y = y[people.positions]
    design = units.of_training_rows(spec).survey
    assert design is not None
    variance = np.cov(y, aweights=people.weights, ddof=0)
    missed = []
    for k in np.argsort([-len(at) for at in people.parts], kind="stable")[:_MOST_GROUPS]:
        if len(at := people.parts[k]) < _FEWEST_ROWS:
            break
        shares = people.weights[at] / people.weights[at].sum()
        seen = shares @ y[at]
        deviations = np.bincount(people.positions[at], shares * (y[at] - seen), len(rows))
        # A group whose responses happen to agree still has the error of any such sample.
        error = np.fmax(design.error(deviations).se, np.sqrt(variance * shares @ shares))
        if abs(seen - draws[k].mean()) > _ERRORS * np.hypot(error, draws[k].std()):
            missed.append((k, seen))
    if missed:
        names = listing(people.groups.names)
        k, seen = missed[0]
        warn(
            f"The model misses how the response differs by {names}: for "
            f"{listing(people.groups[[k]])} its average is {draws[k].mean():.4g}, and the weighted "
            f"mean of the responses is {seen:.4g}. For the population's means, put {names} in the "
            f"formula as a factor.",
            EstimateWarning,
        )
