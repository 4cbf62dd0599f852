"""Small frozen results: a number with its errors and its method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.base.display import Card, Facts

# Above this, an approximation passes its check only if its importance weights are nearly equal.
HIGH_PARETO_K = 0.7


def total_and_se(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float, float]:
    """The weighted sum of ``values``, its standard error, and the sum of the weights.

    Rows are independent, and the weights count repeats of a row. The error is sqrt(n) times the
    sample sd, or NaN with fewer than two rows or a sum that is not finite.
    """
    w = np.ones(len(values)) if weights is None else weights
    n = float(w.sum())
    total = float(w @ values)
    if n < 2 or not np.isfinite(total):
        return total, float("nan"), n
    return total, float(np.sqrt(n * (w @ (values - total / n) ** 2) / (n - 1))), n


@dataclass(frozen=True, repr=False, eq=False)
class Score(Card):
    """A log predictive score, sum over rows of log E[p(y_m | x_m, w)], with every constant.

    Attributes
    ----------
    total : float
        The sum over rows, each counted by its frequency weight.
    mean : float
        ``total / n``.
    se : float
        Standard error of ``total`` across the independent ``units``.
    mcse : float
        Monte Carlo error of ``total``; 0 for a closed form, a quadrature or a plug-in.
    pointwise : pandas.Series
        The score of one unit of each row, under the table's own index.
    n : float
        The number of rows, or the sum of their weights.
    method : str
        How the expectation was computed.
    note : str
        A caution, such as that training rows give an optimistic score.
    units : str
        What is taken as independent, such as "120 rows" or "18 levels of Subject".
    df : float
        The degrees of freedom of ``se``. With few units, take an interval from Student's t.
    """

    total: float
    mean: float
    se: float
    mcse: float
    pointwise: pd.Series
    n: float
    method: str
    note: str = ""
    units: str = "rows"
    df: float = float("nan")

    def _card(self) -> Facts:
        """The title and the labelled rows of the printed score."""
        degrees = "" if np.isnan(self.df) else f" ({self.df:,.0f} degrees of freedom)"
        rows = [
            ("total", f"{self.total:.2f} (se {self.se:.2f}, Monte Carlo error {self.mcse:.2g})"),
            ("per row", f"{self.mean:.4f} over {self.n:,.0f} rows"),
            ("units", self.units + degrees),
            ("method", self.method),
        ]
        return "Log score", rows + ([("note", self.note)] if self.note else [])


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Card):
    """A number with its Monte Carlo error and the method that gave it.

    Attributes
    ----------
    value : float
        The estimate, which ``float(estimate)`` also gives.
    mcse : float
        The Monte Carlo error of ``value``; 0 where the method is exact.
    method : str
        How it was computed.
    """

    value: float
    mcse: float
    method: str

    def __float__(self) -> float:
        """The estimated value, without its Monte Carlo error."""
        return self.value

    def _card(self) -> Facts:
        """The title and the labelled rows of the printed estimate."""
        value = f"{self.value:.4f} (Monte Carlo error {self.mcse:.2g})"
        return type(self).__name__, [("value", value), ("method", self.method)]


@dataclass(frozen=True, repr=False, eq=False)
class Elbo(Estimate):
    """The evidence lower bound, ELBO = E_q[log p(y | w)] - KL(q || prior).

    Attributes
    ----------
    expected_log_likelihood, kl_to_prior : float
        The two terms.
    gap : float
        log p(y) - ELBO, which is KL(q || posterior). NaN where the evidence is refused.
    gap_mcse : float
        Monte Carlo error of ``gap``.
    history : numpy.ndarray
        The optimiser's objective at each iteration; one value for a Laplace fit.
    value, mcse, method
        The bound, its Monte Carlo error and its method, as in `Estimate`.
    """

    expected_log_likelihood: float
    kl_to_prior: float
    gap: float
    gap_mcse: float
    history: np.ndarray

    def _card(self) -> Facts:
        """The printed estimate, followed by the bound's two terms and its gap to the evidence."""
        return "ELBO", [
            *super()._card()[1],
            ("E_q[log p(y | w)]", f"{self.expected_log_likelihood:.4f}"),
            ("KL(q || prior)", f"{self.kl_to_prior:.4f}"),
            ("gap to the evidence", f"{self.gap:.4f} (Monte Carlo error {self.gap_mcse:.2g})"),
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Card):
    """The checks of one fit.

    Attributes
    ----------
    problems : tuple of str
        Each failed check, with its cause and remedy.
    pareto_k : float or None
        Tail shape of the importance weights, for an approximation.
    values : dict
        What was measured, such as ``max_r_hat``, ``min_ess_bulk`` and ``divergences``. A cubic
        `form` adds ``compression_error``, a bound on its errors over their Monte Carlo errors.
    """

    problems: tuple[str, ...]
    pareto_k: float | None
    values: dict[str, float]

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    @property
    def form(self) -> str:
        """The form of the likelihood that NUTS sampled, ``cubic``, ``integrated`` or ``full``."""
        forms = dict.fromkeys(("integrated_effects", "integrated_slopes"), "integrated")
        forms["compression_error"] = "cubic"
        return next((form for key, form in forms.items() if key in self.values), "full")

    def _card(self) -> Facts:
        """The verdict as a title, over the measured values and the failed checks."""
        rows = [("form", self.form)] if "divergences" in self.values else []
        texts = {name: f"{value:,.5g}" for name, value in self.values.items()}
        if self.ok and self.values.get("pareto_k", 0) > HIGH_PARETO_K:
            texts["pareto_k"] += " (high, but harmless, since the weights are nearly equal)"
        rows += texts.items()
        title = "Diagnostics: " + ("all checks passed" if self.ok else "not all checks passed")
        return title, rows + [("problem", text) for text in self.problems]
