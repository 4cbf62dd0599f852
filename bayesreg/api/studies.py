"""Studies that take several fits: `compare`, `forest` and `asymptotics`."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesreg.api.fit import Fit
from bayesreg.api.model import Model
from bayesreg.base.errors import BayesRegError, check_choice, check_flag
from bayesreg.base.progress import stage
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.scores import comparison, large_samples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Asymptotics", "Comparison", "asymptotics", "compare", "forest"]


class _Study(pd.DataFrame):
    """A DataFrame that prints its conclusion. Any table derived from it is a plain one."""

    @property
    def verdict(self) -> str:
        """The conclusion in words."""
        return self.attrs["verdict"]

    def _footnotes(self) -> list[str]:
        """The lines that are printed below the table: the verdict, and any notes."""
        notes = self.attrs.get("notes", {})
        return [self.verdict, *(f"With {size:,} rows: {text}." for size, text in notes.items())]

    def __repr__(self) -> str:
        return "\n".join([self.to_string(float_format="{:.3f}".format), *self._footnotes()])

    def _repr_html_(self) -> str:
        """The table and its footnotes, for a notebook."""
        lines = "".join(f"<p>{escape(line)}</p>" for line in self._footnotes())
        return f"<div>{self.to_html(float_format='{:.3f}'.format)}{lines}</div>"


class Comparison(_Study):
    """The DataFrame from `compare`, with a ``verdict`` in words and a ``plot()``."""

    def _footnotes(self) -> list[str]:
        """The units of the standard errors and the Monte Carlo errors, then the verdict."""
        lines = []
        if "units" in self.attrs:
            lines.append(f"Independent units of se and dse: {self.attrs['units']}.")
        if "mcse" not in self:
            errors = (f"{name!r} {value:.2g}" for name, value in self.attrs["mcse"].items())
            lines.append(f"Monte Carlo errors of elpd: {', '.join(errors)}.")
        return [*lines, *super()._footnotes()]

    @stage("Plotting")
    def plot(self) -> Figure:
        """Plot each model's difference from the best, with its error."""
        from bayesreg.plots import studies

        return studies.comparison(self)


class Asymptotics(_Study):
    """The DataFrame from `asymptotics`, with a ``verdict`` in words and a ``plot()``."""

    @stage("Plotting")
    def plot(self) -> Figure:
        """Plot the distances against the number of rows."""
        from bayesreg.plots import studies

        return studies.asymptotics(self)


def _as_study[T: _Study](kind: type[T], table: pd.DataFrame, **attrs: Any) -> T:
    """``table`` as a study of this ``kind``, with more ``attrs``."""
    study = kind(table)
    study.attrs = table.attrs | attrs
    return study


def _posteriors(fits: Any, least: int, takes: str) -> dict[Any, Posterior]:
    """The posterior of each of at least ``least`` named ``fits``, or an error.

    ``takes`` opens its message, as in "compare takes two".
    """
    if not isinstance(fits, Mapping) or len(fits) < least:
        got = f"{len(fits)} of them" if isinstance(fits, Mapping) else f"a {type(fits).__name__}"
        raise BayesRegError(
            f"{takes} or more named fits, as in {{'a': fit_a, 'b': fit_b}}; got {got}."
        )
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            hint = "Call its fit() first" if isinstance(fit, Model) else "Pass regression fits"
            raise BayesRegError(f"{name!r} is a {type(fit).__name__}, not a Fit. {hint}.")
    return {name: fit._posterior for name, fit in fits.items()}


def compare(
    fits: Mapping[Any, Fit],
    *,
    by: str = "loo",
    data: Any = None,
    clusters: Any = None,
    refit: bool = False,
    k: int | None = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Comparison:
    """Rank fits of the same response, the best first.

    Parameters
    ----------
    fits : mapping
        Two or more fits by name, from any method.
    by : {"loo", "kfold", "test", "evidence"}
        The score: the log score by leave-one-out, by k-fold cross-validation or on held-out rows,
        or the log marginal likelihood.
    data : table or (X, y)
        For ``"test"``: the held-out rows.
    clusters : str or array, optional
        For ``"test"``, as in `Fit.test_log_likelihood`.
    refit : bool
        For ``"loo"``, as in `Fit.loo`.
    k, groups, seed
        For ``"kfold"``, as in `Fit.kfold`. Every model gets the same folds; 10 by default.
    progress : bool, optional
        By default, terminals and notebooks show the stage of a call that takes over a second.

    Returns
    -------
    Comparison
        A DataFrame with a row for each model, a ``verdict`` and a ``plot()``. The log scores give
        ``elpd`` and its ``se``, and ``elpd_diff`` from the best with its paired error ``dse``.
        Cross-validation adds the stacking ``weight`` and the effective number of parameters ``p``;
        LOO also counts the unreliable rows in ``high_k``. The evidence gives ``log_evidence``,
        ``mcse``, ``log_bayes_factor`` against the best, ``probability`` under equal prior odds,
        and ``method``. ``attrs["mcse"]`` maps each model to the Monte Carlo error of its ``elpd``
        or ``log_evidence``. ``attrs["units"]`` says what the standard errors take as independent,
        and ``attrs["df"]`` has the degrees of freedom of each ``dse``.

    Raises
    ------
    BayesRegError
        If the responses differ, as y and log(y) do, or the rows that are scored, their weights,
        their trials or the label that counts as 1.

    Examples
    --------
    >>> import bayesreg as br
    >>> data = br.datasets.load("penguins").dropna()
    >>> fits = {x: br.linear(f"body_mass_g ~ {x}", data).fit("exact") for x in ("sex", "species")}
    >>> list(br.compare(fits, by="evidence").index)
    ['species', 'sex']
    """
    check_choice("value of by=", by, ("loo", "kfold", "test", "evidence"))
    posteriors = _posteriors(fits, 2, "compare takes two")
    owners = {"data": (data, "test"), "k": (k, "kfold"), "groups": (groups, "kfold")}
    owners |= {"clusters": (clusters, "test"), "refit": (refit or None, "loo")}
    for option, (value, owner) in owners.items():
        if value is not None and by != owner:
            raise BayesRegError(f"{option}= goes with by={owner!r}, not with by={by!r}.")
    with stage("Comparing the fits", progress=progress):
        if by == "loo":
            table = comparison.by_loo(posteriors, refit)
        elif by == "kfold":
            table = comparison.by_kfold(posteriors, 10 if k is None else k, groups, seed)
        elif by == "evidence":
            table = comparison.by_evidence(posteriors)
        elif data is None:
            raise BayesRegError("by='test' needs the held-out rows; pass them as data=.")
        else:
            table = comparison.by_test(posteriors, data, clusters)
    return _as_study(Comparison, table, by=by)


@stage("Plotting")
def forest(
    fits: Mapping[Any, Fit],
    names: str | Iterable[str] | None = None,
    *,
    effects: bool = False,
    prob: float = 0.9,
    standardized: bool = False,
    sort: bool = False,
    **options: Any,
) -> Figure:
    """Plot the coefficients or the effects of several fits side by side.

    A row that only some fits have is drawn for those. The caption says if the fits' scales differ,
    as they do under other links or responses.

    Parameters
    ----------
    fits : mapping
        Up to 10 fits by name, from any method.
    names : str or list of str, optional
        Parameters or whole terms, as for ``fit.plot.forest``; with ``effects``, columns. By default
        the slopes, without intercepts, cutpoints or scales; or all columns.
    effects : bool
        Draw the rows of `Fit.effects`, which are on the response's scale whatever the link.
    prob : float
        The mass of the equal-tailed interval.
    standardized : bool
        Rescale each fit's slopes as its ``summary(standardized=True)`` does.
    sort : bool
        Put the terms with the largest absolute coefficients first.
    **options
        Of `Fit.effects`, such as ``by=`` and ``data=``. ``kind="ratio"`` gets a log axis.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesreg as br
    >>> data = br.datasets.load("penguins").dropna()
    >>> sides = {"raw": "sex", "adjusted": "sex + species"}
    >>> fits = {k: br.linear(f"body_mass_g ~ {x}", data).fit("exact") for k, x in sides.items()}
    >>> br.forest(fits, "sex").axes[0].get_yticklabels()[0].get_text()
    'sex[T.male]'
    """
    from bayesreg.plots import forest_of_effects, forest_of_parameters

    posteriors = _posteriors(fits, 1, "forest takes one")
    if not isinstance(effects, bool):
        raise BayesRegError(
            f"effects must be True or False; got {effects!r}. Choose columns with names=."
        )
    for option in options:
        check_choice("option", option, list(inspect.signature(Fit.effects).parameters)[2:])
        if not effects:
            raise BayesRegError(f"{option}= goes with effects=True, not with coefficients.")
    for option, value in {"standardized": standardized, "sort": sort}.items():
        if check_flag(option, value) and effects:
            raise BayesRegError(f"{option}= goes with coefficients, not with effects=True.")
    if effects:
        return forest_of_effects.effects(posteriors, names, prob, options)
    return forest_of_parameters.coefficients(posteriors, names, prob, standardized, sort)


def asymptotics(
    model: Model,
    *,
    sizes: Iterable[int] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Asymptotics:
    """Show how the posterior nears Normal(MLE, inverse information) as rows are added.

    Each subset holds the smaller ones, and all share the priors of ``model``. Their posteriors come
    from the exact method where it applies, and otherwise from NUTS.

    Parameters
    ----------
    model : Model
        Without group terms or a learned scale.
    sizes : list of int, optional
        Numbers of rows, counted by their weights. By default six, up to all rows.
    seed : int
        The seed of the subsets and of their fits.
    progress : bool, optional
        By default, terminals and notebooks show the stage of a call that takes over a second.

    Returns
    -------
    Asymptotics
        A DataFrame with a row for each size, a ``verdict`` and a ``plot()``. ``map_to_mle`` and
        ``mean_to_mle`` are the largest distances over the parameters, in posterior sds.
        ``sd_ratio`` is the posterior's sd over the Gaussian's, where they differ most, and
        ``total_variation`` the distance between the two, with its ``mcse``. ``laplace_shift`` is
        the largest error in a mean of ``method="laplace"``, in posterior sds; ``laplace_ok`` asks
        for at most 0.2, and for that fit's own checks, such as ``pareto_k``. ``attrs["notes"]``
        gives the reason for each NaN.
    """
    if not isinstance(model, Model):
        hint = " Pass fit.model." if isinstance(model, Fit) else ""
        raise BayesRegError(f"asymptotics takes a Model; got a {type(model).__name__}.{hint}")
    with stage("Growing the sample", progress=progress):
        table = large_samples.study(model._spec, sizes, seed)
    return _as_study(Asymptotics, table, verdict=large_samples.verdict(table))
