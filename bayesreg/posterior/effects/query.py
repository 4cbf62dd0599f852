"""What ``effects`` and ``average`` share: reading their options, and labelling their answers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.data.labels import as_name
from bayesreg.data.rows import Columns
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior import estimates, survey_sampling
from bayesreg.posterior.effects import estimand as estimands
from bayesreg.posterior.effects import population
from bayesreg.posterior.effects.answers import Answers
from bayesreg.posterior.effects.subsample_noise import SubsampleNoise
from bayesreg.posterior.prediction import heavy_tails
from bayesreg.posterior.prediction.population_predictor import PopulationPredictor
from bayesreg.posterior.prediction.predictor import parameters_behind
from bayesreg.posterior.prediction.tables import crossed


class Query:
    """A checked request for averages of the mean, or of a ``parameter``, over ``people``.

    It reads the options of ``Fit.average``, whose ``at=`` gave the ``settings``. ``only`` names the
    parameters whose terms it needs, and ``readers`` the expressions there that read each column.
    Any columns in ``along`` are set too, in step with the ``settings``.
    Averagers add the ``group_terms`` that they have encoded, which name any new levels.
    """

    def __init__(
        self,
        posterior: Posterior,
        parameter: str | None,
        settings: Mapping[str, list[Any]],
        data: Any = None,
        by: Any = None,
        weights: Any = None,
        groups: Any = None,
        seed: int = 0,
        along: Mapping[str, list[Any]] | None = None,
    ) -> None:
        """Check the options, read the rows, and decide how each random effect is treated."""
        self.posterior = posterior
        self.parameter = parameter
        self.spec = spec = posterior.spec
        self.only = only = parameters_behind(spec, parameter)
        self.groups = estimands.choice(groups, data)
        self.at = list(settings)
        self.along = along or {}
        # The table need not have a column that is set.
        spare = estimands.placeholders(spec, self.groups, by) | {
            k: v[0] for k, v in {**settings, **self.along}.items()
        }
        self.people = population.Population(
            spec, population.completed(spec, data, spare), only, by, weights
        )
        self.estimand = estimands.of(self, settings, self.along)
        if groups is None and data is not None:
            estimands.check_labels(self, [*settings, *self.along])
        self.readers = estimands.readers(spec, only)
        self.seed = check_seed(seed)
        self.group_terms: list[Columns] = []

    def predictor(self, theta: np.ndarray, ranks: np.ndarray | None = None) -> PopulationPredictor:
        """A predictor for the draws ``theta``, with random effects treated as the user asked."""
        _, integrated, zeroed = self.estimand
        return PopulationPredictor(
            self.spec, theta, self.seed, self.parameter, integrated, zeroed, ranks
        )

    @cached_property
    def sampling(self) -> Any:
        """What adds the error of sampling the rows to an average; None if there is no such error.

        The rows are a sample if they are a survey's own, or a random part of a large Dask table. A
        parameter that is the same in all rows has no such error.
        """
        if self.parameter in self.spec.layout.scalars:
            return None
        if self.people.share < 1:
            return SubsampleNoise(self.posterior, self.people.share)
        return survey_sampling.of(self.posterior) if self.people.training else None

    def check_size(self, count: int, copies: int) -> None:
        """Raise an error if draws of ``count`` averages per subgroup would not fit in memory."""
        answers = count * len(self.people.parts) * prod(self.spec.response.mean_shape)
        limits.check_table(len(self.posterior.flat), answers, copies=copies)

    def answers(
        self,
        draws: np.ndarray,
        index: pd.Index | None,
        what: str,
        treated: Mapping[str, estimands.Estimand] | None = None,
    ) -> Answers:
        """Attach row labels and a description of the estimand to draws of averages or effects.

        The axes of ``draws`` are any ``index``, the subgroups, any categories of the response, and
        the draws. ``what`` starts the description. ``treated`` has the estimand of each column's
        effect, since those may differ.
        """
        spec = self.spec
        axes = index, self.people.groups, spec.response.answer_axis(spec.recipe)
        labels = reduce(crossed, (axis for axis in axes if axis is not None))
        new = population.new_levels(spec, self.group_terms)
        hidden = " before censoring" if spec.recipe.observation.censoring else ""
        subject = self.parameter or spec.response.mean_in_words + hidden
        each = treated or {"": self.estimand}
        said: dict[str, list[str]] = {}
        for name, own in each.items():
            text = own.sentence(spec, f"{what} {subject}", self.people, new, self.at)
            said.setdefault(text, []).append(as_name(name))
        apart = (f"For {', '.join(names)}: {text}" for text, names in said.items())
        return Answers(
            draws.reshape(len(labels), -1).T,
            labels,
            self.posterior.shape,
            new,
            " ".join(apart if len(said) > 1 else said),
            heavy_tails.may_be_heavy(spec, self.parameter)
            and bool(new or any(own.integrated for own in each.values())),
            estimates.provenance(self.posterior),
        )
