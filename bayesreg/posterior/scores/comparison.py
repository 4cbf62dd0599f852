"""Tables that rank several fits of the same rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.base.errors import ApproximationWarning, BayesRegError, warn
from bayesreg.data.rows import Rows
from bayesreg.data.units import Units
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.posterior.prediction import predictive_of
from bayesreg.posterior.scores import comparable, evidence, kfold, log_scores, loo

type Posteriors = Mapping[Any, Posterior]

# Below this many nats, a difference is small and its standard error is unreliable.
SMALL_DIFFERENCE = 4


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    try:
        yield
    except BayesRegError as error:
        raise BayesRegError(f"Model {name!r}: {error}") from None


def _check(posteriors: Posteriors, rows: Mapping[Any, Rows | None]) -> None:
    comparable.check({name: posterior.spec for name, posterior in posteriors.items()}, rows)


def _each[T](posteriors: Posteriors, work: Callable[[Any, Posterior], T]) -> dict[Any, T]:
    by_name = {}
    for name, posterior in posteriors.items():
        with _naming(name):
            by_name[name] = work(name, posterior)
    return by_name


def _training(posteriors: Posteriors) -> Rows:
    _each(
        posteriors, lambda _, posterior: posterior.spec.refuse_survey("Cross-validation, or LOO,")
    )
    rows = _each(posteriors, lambda _, posterior: posterior.spec.training)
    _check(posteriors, rows)
    return next(iter(rows.values()))


def stacking(elpd: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mixture weights with the best score, from models by rows.

    ArviZ's own takes no frequency weights, and underflows on a row that every model misses.
    """
    density, share = np.exp(elpd - elpd.max(axis=0)), counts / counts.sum()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # With this penalty the weights sum to 1 at the optimum, so bounds are all that is needed.
        mixed = weights @ density
        return weights.sum() - share @ np.log(mixed), 1 - density @ (share / mixed)

    weights = np.full(len(elpd), 1 / len(elpd))
    bounds, options = [(1e-12, None)] * len(elpd), {"ftol": 1e-15, "gtol": 1e-10}
    weights = optimize.minimize(loss, weights, jac=True, bounds=bounds, options=options).x
    weights[weights < 1e-10] = 0
    return weights / weights.sum()


def _ranked(names: Any, columns: dict[str, Any], mcse: list[float]) -> pd.DataFrame:
    """Sort by the first column, whose Monte Carlo errors are ``mcse``."""
    table = pd.DataFrame(columns, pd.Index(list(names), name="model", tupleize_cols=False))
    table = table.sort_values(table.columns[0], ascending=False, kind="stable")
    errors = dict(zip(names, mcse, strict=True))
    table.attrs["mcse"] = {name: float(errors[name]) for name in table.index.tolist()}
    return table


class _Lead(NamedTuple):
    """How far the best model is ahead of each other one, in the order of the table."""

    value: np.ndarray
    se: np.ndarray
    df: np.ndarray
    mcse: np.ndarray

    @classmethod
    def of(cls, elpd: np.ndarray, mcse: np.ndarray, found: Units) -> _Lead:
        """From models by rows, with the best first."""
        gaps = elpd[0] - elpd[1:]
        se, df = np.array([found.error(gap) for gap in gaps]).T
        return cls(gaps @ found.weights, se, df, np.hypot(mcse[0], mcse[1:]))

    @property
    def clear(self) -> np.ndarray:
        """Whether each is beyond two errors, or what Student's t makes of two with few units."""
        errors = special.stdtrit(self.df, special.ndtr(2))
        return self.value > np.maximum(SMALL_DIFFERENCE, np.hypot(errors * self.se, 2 * self.mcse))

    def text(self, at: int) -> str:
        """One of them, with its errors."""
        noisy = self.mcse[at] > max(self.se[at] / 2, 0.5)
        shown = f", Monte Carlo error {self.mcse[at]:.1f}" if noisy else ""
        return f"{abs(self.value[at]):.1f} nats (se {self.se[at]:.1f}{shown})"


def _winner(names: list[Any], elpd: np.ndarray, mcse: np.ndarray, found: Units) -> str:
    """Say whether the first model is clearly the best."""
    (best, *others), lead = names, _Lead.of(elpd, mcse, found)
    at = int(lead.clear.argmin())
    if lead.clear.all():
        return f"{best!r} predicts best: it leads {others[at]!r} by {lead.text(at)}."
    if (given := _Lead.of(elpd, mcse, found.given_seen_levels())).clear.all():
        return (
            f"{best!r} predicts best for the groups that were fitted: it leads {others[at]!r} by "
            f"{given.text(at)}. With {found.describe()}, it is not clear that it would in other "
            f"groups (se {lead.se[at]:.1f})."
        )
    if np.isnan(lead.se[at]) and np.isfinite(lead.value[at]):
        return (
            f"No clear winner: {best!r} leads {others[at]!r} by {lead.value[at]:.1f} nats, but "
            f"that has no standard error. The independent units are {found.describe()}."
        )
    return f"No clear winner: {best!r} leads {others[at]!r} by only {lead.text(at)}."


def _by_scores(
    posteriors: Posteriors, elpd: np.ndarray, mcse: list[float], found: Units, more: dict[str, Any]
) -> pd.DataFrame:
    """Rank by the totals of ``elpd``, which is models by rows; ``more`` are further columns."""
    totals = elpd @ found.weights
    order = np.argsort(-totals, kind="stable")
    gaps = elpd - elpd[order[0]]
    paired = [found.error(gap) for gap in gaps]
    columns = {
        "elpd": totals,
        "se": [found.error(row).se for row in elpd],
        "elpd_diff": gaps @ found.weights,
        "dse": [error.se for error in paired],
    }
    table = _ranked(posteriors, columns | more, mcse)
    names = table.index.tolist()
    table.attrs |= {
        "units": units.describe(next(iter(posteriors.values())).spec.recipe, found),
        "df": {name: paired[at].df for name, at in zip(names, order, strict=True)},
        "verdict": _winner(names, elpd[order], np.nan_to_num(mcse)[order], found),
    }
    return table


def by_loo(posteriors: Posteriors, refit: bool, progress: bool | None) -> pd.DataFrame:
    """Rank by PSIS-LOO."""
    rows, refit = _training(posteriors), loo.check_refit(refit)

    def work(name: Any, posterior: Posterior) -> loo.Pointwise:
        pointwise = loo.pointwise(posterior, posterior.spec.training)
        if refit:
            return loo.refitted(posterior, pointwise, progress, f"Model {name!r}: ")[0]
        if pointwise.failed.any():
            warn(
                f"Model {name!r}: {loo.high_k(posterior, pointwise.failed)}, so its LOO is "
                f"unreliable and probably too high. Pass refit=True, or by='kfold'.",
                ApproximationWarning,
            )
        return pointwise

    scored = _each(posteriors, work).values()
    elpd = np.array([each.elpd for each in scored])
    columns: dict[str, Any] = {
        "weight": stacking(elpd, rows.counts),
        "p": [rows.counts @ (each.fitted - each.elpd) for each in scored],
        "high_k": [int(each.failed.sum()) for each in scored],
    }
    found = kfold.units_of([posterior.spec for posterior in posteriors.values()], None)
    table = _by_scores(posteriors, elpd, [each.mcse for each in scored], found, columns)
    if any(columns["high_k"]):
        advice = "fit with more draws" if refit else "pass refit=True"
        table.attrs["verdict"] += f" Some Pareto k are too high, so this is unreliable; {advice}."
    return table


def by_kfold(
    posteriors: Posteriors, k: int, groups: Any, seed: int, progress: bool | None
) -> pd.DataFrame:
    """Rank by cross-validation on the same folds."""
    rows, specs = _training(posteriors), [posterior.spec for posterior in posteriors.values()]
    # A loaded fit keeps only the columns of its own formula.
    holder = next((s for s in specs if isinstance(groups, str) and groups in s.table), specs[0])
    whole = kfold.held_whole(holder, groups)
    scored = _each(
        posteriors, lambda name, p: kfold.held_out(p, k, whole, seed, progress, f"Model {name!r}: ")
    )
    first, elpd = next(iter(scored.values())), np.array([each.elpd for each in scored.values()])
    fitted = [predictive_of(p).corrected_density(p.spec.training).elpd for p in posteriors.values()]
    columns = {
        "weight": stacking(elpd, first.units),
        "p": np.array(fitted) @ rows.counts - elpd @ first.units,
    }
    found = kfold.of_entries(kfold.units_of(specs, whole), first)
    return _by_scores(posteriors, elpd, [each.mcse for each in scored.values()], found, columns)


def by_test(posteriors: Posteriors, data: Any, clusters: Any) -> pd.DataFrame:
    """Rank by the log score of held-out rows."""
    sources = _each(posteriors, lambda _, posterior: posterior.spec.open(data))
    if (
        first := next(iter(sources.values()))
    ).out_of_core:  # One subsample must serve all the models.
        names = [name for source in sources.values() for name in source.reader.columns]
        for posterior in posteriors.values():
            names += filter(first.offers, posterior.spec.recipe.sampled_by)
        table = first.sample(*names, clusters, option="clusters").table
        sources = _each(posteriors, lambda _, posterior: posterior.spec.open(table))
    _check(posteriors, _each(posteriors, lambda name, _: sources[name].all_rows()))
    own = _each(
        posteriors, lambda name, p: units.units_of(p.spec.recipe, sources[name].sample(), clusters)
    )
    scored = _each(
        posteriors, lambda name, p: log_scores.of_source(p, sources[name], known=own[name])
    )
    elpd = np.array([score.pointwise.to_numpy() for score in scored.values()])
    errors = [score.mcse for score in scored.values()]
    return _by_scores(posteriors, elpd, errors, units.common(own.values()), {"mcse": errors})


def by_evidence(posteriors: Posteriors) -> pd.DataFrame:
    """Rank by the marginal likelihood, with equal prior probabilities."""
    _each(posteriors, lambda _, posterior: posterior.spec.refuse_survey("The evidence"))
    _check(posteriors, {name: posterior.spec.rows for name, posterior in posteriors.items()})
    estimates = _each(posteriors, lambda _, posterior: evidence.log_evidence(posterior)).values()
    values = np.array([estimate.value for estimate in estimates])
    columns = {
        "log_evidence": values,
        "mcse": [estimate.mcse for estimate in estimates],
        "log_bayes_factor": values - values.max(),
        "probability": special.softmax(values),
        "method": [estimate.method for estimate in estimates],
    }
    table = _ranked(posteriors, columns, [estimate.mcse for estimate in estimates])
    table.attrs["verdict"] = _favoured(table)
    return table


def _favoured(table: pd.DataFrame) -> str:
    """Say how strongly the evidence favours the first model."""
    best, second = table.index.tolist()[:2]
    gap, error = -table["log_bayes_factor"].iloc[1], np.hypot(*table["mcse"].iloc[:2])
    # Kass and Raftery's bands, which they state for twice the log Bayes factor.
    words = ("barely", "positively", "strongly", "very strongly")
    strength = words[np.searchsorted([1, 3, 5], gap - 2 * error)]
    return (
        f"The evidence {strength} favours {best!r} over {second!r}: the log Bayes factor is "
        f"{gap:.2f}. It depends on the width of the priors."
    )
