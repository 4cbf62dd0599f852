"""The part of `Fit` that answers an analyst's questions: effects, averages and ratios."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bayesreg.base.progress import stage
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior import contrasts
from bayesreg.posterior.effects import best, marginal_effects, margins, ratios
from bayesreg.posterior.effects.comparisons import Pairs
from bayesreg.posterior.effects.estimand import Groups
from bayesreg.posterior.intervals import Rope, Summariser


class Questions:
    """Methods of `Fit`; not a class to use by itself."""

    _posterior: Posterior

    @stage("Averaging the effects")
    def effects(
        self,
        name: str | Sequence[str] | None = None,
        *,
        prob: float = 0.9,
        data: Any = None,
        values: Sequence[Any] | None = None,
        parameter: str | None = None,
        by: Any = None,
        weights: Any = None,
        kind: str = "difference",
        groups: Groups = None,
        seed: int = 0,
        pairs: Pairs = "baseline",
        rope: Rope = None,
        interval: str = "eti",
    ) -> pd.DataFrame:
        """Average the effect of a column on the mean response, through every term that uses it.

        A number gets the average slope, mean_i d E[y_i] / dx, and a column that had two values
        in training the change from the lower to the higher. A factor gets each level less the
        baseline, as ``"g: b - a"``. A number that has no slope, as in ``I(x > 3)``, gets its upper
        less its lower quartile, labelled likewise.

        Without ``data``, the effect is that in the population which the rows were drawn from: group
        effects are averaged over their fitted distribution, and a survey's interval includes the
        sampling of its rows. So with an identity link, the effect of x is its coefficient.

        Parameters
        ----------
        name : str or list, optional
            A column of the table, not a term: ``"x"`` for ``log(x)``. By default all.
        prob : float
            The mass of the interval.
        data : table or array, optional
            Give the effect in these very rows, each with its own levels' group effects.
        values : list, optional
            Levels or numbers to contrast instead. The first is the baseline.
        parameter : str, optional
            Give the effects on a parameter with a formula, such as ``"sigma"``, on its own scale.
        by : str, list of str or array, optional
            Average within each level of these columns, which need not be in the model.
        weights : str or array, optional
            Any numbers from zero up. By default the fit's frequency or survey weights times a
            binomial's trials, if the rows have those columns; ``weights=1`` counts every row alike.
        kind : {"difference", "ratio"}
            A ratio is of two averages, in each draw, and is labelled ``"g: b / a"``. For a number
            that has a slope, it is of x + 1 against x.
        groups : {"population", True, False}, optional
            ``"population"`` averages over the distribution of each group term's effects, within
            each draw, unless ``by`` names its column. True uses the effects of each row's own
            levels, and False sets all to zero. By default "population", or with ``data`` True.
        seed : int
            Of the effects of groups that the fit has not seen.
        pairs : {"baseline", "all", "sequential"} or mapping
            Compare each level with the baseline, with every other level, or with the one before
            it. A mapping gives your own contrasts of one column, each under its label, as in
            ``{"drugs against placebo": {"a": 0.5, "b": 0.5, "placebo": -1}}``. The weights of a
            contrast must add up to 0. As a ratio, it divides the average of the levels that have
            positive weights by that of the others.
        rope : (float, float) or float, optional
            A region of practical equivalence, in the units of the effect. It adds the posterior
            probabilities of being below, inside and above the region. ``rope=0``, or ``rope=1``
            for a ratio, gives the probability of each direction.
        interval : {"eti", "hdi"}
            The equal-tailed interval, or the highest-density one, which is the shortest.

        Returns
        -------
        pandas.DataFrame
            mean, sd, lower and upper, in the units of the formula's left-hand side, or as a
            probability for binary and binomial models. ``rope`` adds p_below, p_rope and p_above.
            The index is the effect, then the columns of ``by``, then the category of an ordinal
            or categorical model. ``attrs["estimand"]``
            says in a sentence what is estimated, ``attrs["mcse"]`` maps each row to the Monte Carlo
            error of its mean, and ``attrs["new_levels"]`` lists any groups that the fit has not
            seen. ``attrs["medians"]`` lists any rows whose posterior has so long a tail that the
            table gives its median and a robust sd, with a warning.

        Examples
        --------
        >>> import bayesreg as br
        >>> data = br.datasets.load("penguins").dropna()
        >>> fit = br.linear("body_mass_g ~ species * center(flipper_length_mm)", data).fit("exact")
        >>> list(fit.effects("species").index)
        ['species: Chinstrap - Adelie', 'species: Gentoo - Adelie']
        >>> list(fit.effects("species", pairs="sequential").index)
        ['species: Chinstrap - Adelie', 'species: Gentoo - Chinstrap']
        """
        summariser = Summariser.of(prob, interval, rope, null=1.0 if kind == "ratio" else 0.0)
        rows = {"data": data, "by": by, "weights": weights, "groups": groups, "seed": seed}
        return marginal_effects.effects(
            self._posterior,
            name,
            values=values,
            pairs=pairs,
            parameter=parameter,
            kind=kind,
            **rows,
        ).table(summariser)

    @stage("Averaging the effects")
    def effect_draws(
        self,
        name: str | Sequence[str] | None = None,
        *,
        data: Any = None,
        values: Sequence[Any] | None = None,
        parameter: str | None = None,
        by: Any = None,
        weights: Any = None,
        kind: str = "difference",
        groups: Groups = None,
        seed: int = 0,
        pairs: Pairs = "baseline",
    ) -> pd.DataFrame:
        """Give the draws behind `effects`: a row per draw, and a column per row of its table.

        The rows are those of ``draws()`` and `average_draws`, so any function of them has its own
        posterior.

        Parameters
        ----------
        name, data, values, parameter, by, weights, kind, groups, seed, pairs
            As in `effects`.

        Returns
        -------
        pandas.DataFrame
        """
        rows = {"data": data, "by": by, "weights": weights, "groups": groups, "seed": seed}
        return marginal_effects.effects(
            self._posterior,
            name,
            values=values,
            pairs=pairs,
            parameter=parameter,
            kind=kind,
            **rows,
        ).draws()

    @stage("Averaging the predictions")
    def average(
        self,
        data: Any = None,
        *,
        by: Any = None,
        weights: Any = None,
        at: Mapping[str, Any] | None = None,
        prob: float = 0.9,
        parameter: str | None = None,
        groups: Groups = None,
        seed: int = 0,
        rope: Rope = None,
        interval: str = "eti",
    ) -> pd.DataFrame:
        """Average the mean response over rows, within each draw.

        Without ``data``, this is the mean in the population that the rows were drawn from, as in
        `effects`. With a census of cells as ``data``, it is poststratification.

        Parameters
        ----------
        data : table or array, optional
            Average over these very rows. A level of a group term that the fit has not seen gets a
            new effect in each draw, which all its rows share. If it has seen none of a column's
            labels, the call is refused unless ``groups`` is given.
        by, weights, prob, groups, seed
            As in `effects`. A group term also keeps its levels if ``at`` names its column.
        at : mapping, optional
            Set a column to a value in every row, or to each of a list in turn: adjusted means.
            Several columns give every combination. ``data`` need not have them.
        parameter : str, optional
            Average a parameter such as ``"sigma"``, and not the mean.
        rope : (float, float) or float, optional
            Add the probabilities that the average is below, inside and above this range. One
            number is a threshold, such as ``rope=0.5`` for a majority.
        interval : {"eti", "hdi"}
            As in `effects`.

        Returns
        -------
        pandas.DataFrame
            mean, sd, lower and upper, under the columns of ``at``, then those of ``by``, then any
            category. With none of the first two, the row is ``"all"``. ``attrs`` are those of
            `effects`.

        Examples
        --------
        >>> import bayesreg as br
        >>> data = br.datasets.load("penguins").dropna()
        >>> fit = br.linear("body_mass_g ~ species + sex", data).fit("exact")
        >>> list(fit.average(by="island").index)
        ['Biscoe', 'Dream', 'Torgersen']
        """
        summariser = Summariser.of(prob, interval, rope, null=None)
        rows = {"data": data, "by": by, "weights": weights, "groups": groups, "seed": seed}
        return margins.averages(self._posterior, at, parameter, **rows).table(summariser)

    @stage("Averaging the predictions")
    def average_draws(
        self,
        data: Any = None,
        *,
        by: Any = None,
        weights: Any = None,
        at: Mapping[str, Any] | None = None,
        parameter: str | None = None,
        groups: Groups = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Give the draws behind `average`: a row per draw, and a column per row of its table.

        Parameters
        ----------
        data, by, weights, at, parameter, groups, seed
            As in `average`.

        Returns
        -------
        pandas.DataFrame
        """
        rows = {"data": data, "by": by, "weights": weights, "groups": groups, "seed": seed}
        return margins.averages(self._posterior, at, parameter, **rows).draws()

    @stage("Comparing the levels")
    def best(
        self,
        name: str,
        *,
        higher: bool = True,
        by: Any = None,
        values: Sequence[Any] | None = None,
        prob: float = 0.9,
        interval: str = "eti",
        data: Any = None,
        weights: Any = None,
        parameter: str | None = None,
        groups: Groups = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Say how likely each level of a factor is to be the best, and what choosing it may lose.

        A level's mean is that of ``average(at={name: level})``: every row is given that level, and
        keeps its other predictors. A group, such as a class in ``(1 | class)``, brings with it the
        columns that have one value in each group, such as its school.

        Parameters
        ----------
        name : str
            A factor, a column with two values, or a column that labels groups.
        higher : bool
            Whether a higher mean is better. Pass False for a cost, or for the risk of a harm.
        by : str, list of str or array, optional
            Find the best level within each group of rows. Groups that are nested in a column named
            here compete only with those beside them.
        values : list, optional
            The levels or numbers to choose among; by default all the levels.
        prob, interval, data, weights, groups, seed
            As in `effects`.
        parameter : str, optional
            Compare a parameter with a formula, such as ``"sigma"``, and not the mean.

        Returns
        -------
        pandas.DataFrame
            A row for each level, with its mean, lower and upper. ``p_best`` is the posterior
            probability that it has the best mean. ``expected_loss`` is the posterior mean of how
            far it falls short of the best, in the units of the mean. The index has the level, then
            the columns of ``by``. An ordinal or categorical model adds the category, and compares
            the levels on the probability of each. ``attrs`` are those of `effects`, with the Monte
            Carlo errors ``"mcse_p_best"`` and ``"mcse_expected_loss"``.

        Examples
        --------
        >>> import bayesreg as br
        >>> data = br.datasets.load("penguins").dropna()
        >>> fit = br.linear("body_mass_g ~ species + sex", data).fit("exact")
        >>> fit.best("species")["p_best"].idxmax()
        'Gentoo'
        """
        summariser = Summariser.of(prob, interval)
        rows = {"data": data, "by": by, "weights": weights, "groups": groups, "seed": seed}
        return best.table(
            self._posterior,
            name,
            summariser,
            higher=higher,
            values=values,
            parameter=parameter,
            **rows,
        )

    def rate_ratios(self, *, prob: float = 0.9) -> pd.DataFrame:
        """Summarise exp(slope) where it is a ratio of means, as in a Poisson or gamma model.

        A model whose mean is not proportional to exp(eta), such as a truncated one, is refused. A
        slope whose column also moves the mean through another formula is left out, with a warning.
        ``effects(kind="ratio")`` serves both.

        Parameters
        ----------
        prob : float
            The mass of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            Like the table of `odds_ratios`.
        """
        return ratios.rates(self._posterior, prob)

    def odds_ratios(self, *, prob: float = 0.9) -> pd.DataFrame:
        """Summarise exp(slope) for each slope of a model with the logit link.

        An ordinal model's are odds of a higher level, at any cutpoint, and a categorical one's of
        each level against the first. Coefficients that stand in for the intercept, as in
        ``y ~ 0 + g``, are log odds and are left out.

        Parameters
        ----------
        prob : float
            The mass of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            mean, sd, lower, upper and median. Quote the median: a ratio's posterior is skewed.
            ``attrs["mcse"]`` maps each row to the Monte Carlo error of its mean.
        """
        return ratios.odds(self._posterior, prob)

    def time_ratios(self, *, prob: float = 0.9) -> pd.DataFrame:
        """Summarise exp(slope) of a Weibull or lognormal model: the factor on the time to an event.

        It multiplies the median and every other quantile, so above 1 means later.

        Parameters
        ----------
        prob : float
            The mass of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            Like the table of `odds_ratios`.
        """
        return ratios.times(self._posterior, prob)

    def hazard_ratios(self, *, prob: float = 0.9) -> pd.DataFrame:
        """Summarise exp(-alpha slope) of a Weibull model: the factor on the hazard at every time.

        Above 1 means sooner.

        Parameters
        ----------
        prob : float
            The mass of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            Like the table of `odds_ratios`.
        """
        return ratios.hazards(self._posterior, prob)

    def probability(
        self,
        name: str | Mapping[str, float],
        *,
        above: float | None = None,
        below: float | None = None,
    ) -> contrasts.Probability:
        """Give the posterior probability that a parameter, or a linear contrast, is in a range.

        Parameters
        ----------
        name : str or mapping
            A name from ``summary()``, a contrast such as ``"g[T.b] - g[T.c]"``, or its weights as
            ``{"g[T.b]": 1, "g[T.c]": -1}``. Text is parsed, and never run.
        above, below : float, optional
            One bound or both. With neither, ``above=0``.

        Returns
        -------
        float
            It also has the attributes ``mcse`` and ``method``.
        """
        return contrasts.probability(self._posterior, name, above, below)
