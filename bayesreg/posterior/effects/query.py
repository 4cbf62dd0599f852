"""What ``effects`` and ``average`` share: reading their options, and labelling their answers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.base import limits
from bayesreg.data.rows import MU, Rows
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.model.recipes.recipe import Only
from bayesreg.posterior import survey_sampling
from bayesreg.posterior.effects import estimand as estimands
from bayesreg.posterior.effects import population
from bayesreg.posterior.effects.additive import AdditiveAverager, LinearAverager
from bayesreg.posterior.effects.answers import Answers
from bayesreg.posterior.effects.averages import Averager
from bayesreg.posterior.effects.sampled_rows import Sampling, SubsampleNoise
from bayesreg.posterior.prediction import heavy_tails
from bayesreg.posterior.prediction.predictor import mean_function, parameters_behind
from bayesreg.posterior.prediction.tables import crossed


class Query(NamedTuple):
    """A checked request for averages of the mean, or of a ``parameter``, over ``people``.

    ``only`` names the parameters whose terms it needs, and ``groups`` is the user's option.
    """

    posterior: Posterior
    parameter: str | None
    only: Only
    groups: bool | str
    people: population.Population
    estimand: estimands.Estimand
    seed: int

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        parameter: str | None,
        settings: Mapping[str, list[Any]],
        data: Any = None,
        by: Any = None,
        weights: Any = None,
        groups: Any = None,
        seed: int = 0,
    ) -> Query:
        """Read the options of ``Fit.average``, whose ``at=`` gave the ``settings``."""
        spec = posterior.spec
        only, chosen = parameters_behind(spec, parameter), estimands.choice(groups, data)
        # The table need not have a column that is set.
        spare = estimands.placeholders(spec, chosen, by) | {k: v[0] for k, v in settings.items()}
        people = population.of(spec, population.completed(spec, data, spare), only, by, weights)
        estimand = estimands.of(spec, chosen, only, people, settings)
        if groups is None and data is not None:
            estimands.check_labels(estimand, people.frame, settings)
        return cls(posterior, parameter, only, chosen, people, estimand, check_seed(seed))

    def averager(self) -> Averager:
        """The quickest of the averagers that the form of the model allows."""
        posterior, parameter, only, _, people, estimand, seed = self
        mean, kind = mean_function(posterior.spec, posterior.flat), Averager
        if posterior.spec.layout.additive:
            kind = AdditiveAverager
            if mean.sole_parameter(parameter) == MU and mean.link_of[MU] == "identity":
                kind = LinearAverager
                # Group effects average to zero.
                estimand = estimands.Estimand({}, {}, estimand.integrated | estimand.zeroed)
        return kind(posterior, people, estimand, parameter, only, seed)

    def sampling(self) -> Sampling | None:
        """How the rows were sampled; None if they were not, or if all rows have one value."""
        if self.parameter in self.posterior.spec.layout.scalars:
            return None
        if self.people.share < 1:
            return SubsampleNoise(self.posterior, self.people.share)
        return survey_sampling.of(self.posterior) if self.people.training else None

    def check_size(self, count: int, copies: int) -> None:
        """Refuse ``count`` averages for each group of rows, if their draws would not fit."""
        answers = count * len(self.people.parts) * prod(self.posterior.spec.response.mean_shape)
        limits.check_table(len(self.posterior.flat), answers, copies=copies)

    def answers(
        self, draws: np.ndarray, index: pd.Index | None, what: str, grouped: list[Rows]
    ) -> Answers:
        """Label ``draws``, which run over any ``index``, groups of rows, a row's answers and draws.

        ``what`` starts the estimand's sentence, and the terms of ``grouped`` name any new levels.
        """
        spec = self.posterior.spec
        axes = index, self.people.groups, spec.response.answer_axis(spec.recipe)
        labels = reduce(crossed, (axis for axis in axes if axis is not None))
        new = population.new_levels(spec, grouped)
        subject = self.parameter if self.parameter else spec.response.mean_in_words
        return Answers(
            draws.reshape(len(labels), -1).T,
            labels,
            self.posterior.shape,
            new,
            self.estimand.sentence(spec, f"{what} {subject}", self.people, new),
            heavy_tails.may_be_heavy(spec, self.parameter)
            and bool(self.estimand.integrated or new),
        )
