"""Tables that rank several fits of the same rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.base.errors import ApproximationWarning, BayesRegError, check_flag, warn
from bayesreg.data.rows import Rows
from bayesreg.data.units import Units
from bayesreg.inference.posterior import Posterior
from bayesreg.model import units
from bayesreg.model.spec import Spec
from bayesreg.posterior.scores import comparable, evidence, kfold, log_scores, loo

type Posteriors = Mapping[Any, Posterior]

# Below this many nats, a difference is small and its standard error is unreliable.
SMALL_DIFFERENCE = 4


def _for_each_model[T](
    posteriors: Posteriors, compute: Callable[[Any, Posterior], T]
) -> dict[Any, T]:
    """``compute(name, posterior)`` for each model, by name. An error says which model it is of."""
    by_name = {}
    for name, posterior in posteriors.items():
        try:
            by_name[name] = compute(name, posterior)
        except BayesRegError as error:
            raise BayesRegError(f"Model {name!r}: {error}") from None
    return by_name


def _check_comparable(posteriors: Posteriors, rows_of: Callable[..., Rows | None]) -> None:
    """Refuse, or warn, unless the models score the same observations in ``rows_of`` each."""
    specs = {name: posterior.spec for name, posterior in posteriors.items()}
    comparable.check(specs, _for_each_model(posteriors, rows_of))


def _training_specs(posteriors: Posteriors) -> list[Spec]:
    """The models, once it is checked that they can be cross-validated on the same training rows."""
    _for_each_model(posteriors, lambda _, p: p.spec.refuse_survey("Cross-validation, or LOO,"))
    _check_comparable(posteriors, lambda _, p: p.spec.training)
    return [posterior.spec for posterior in posteriors.values()]


def stacking(elpd: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The stacking weights: those of the mixture of the models that has the best log score.

    ``elpd`` is models by rows, and ``counts`` weights the rows (Yao, Vehtari, Simpson and Gelman,
    2018). ArviZ's own takes no frequency weights, and underflows on a row that every model misses.
    """
    density = np.exp(elpd - elpd.max(axis=0))
    share = counts / counts.sum()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the mixture's mean log score, plus the sum of the weights; and its gradient."""
        # With this penalty the weights sum to 1 at the optimum, so bounds are all that is needed.
        mixed = weights @ density
        return weights.sum() - share @ np.log(mixed), 1 - density @ (share / mixed)

    weights = np.full(len(elpd), 1 / len(elpd))
    bounds = [(1e-12, None)] * len(elpd)
    options = {"ftol": 1e-15, "gtol": 1e-10}
    weights = optimize.minimize(loss, weights, jac=True, bounds=bounds, options=options).x
    weights[weights < 1e-10] = 0
    return weights / weights.sum()


def _ranked_table(names: Any, columns: dict[str, Any], mcse: list[float]) -> pd.DataFrame:
    """A table of the models, sorted by its first column, whose Monte Carlo errors are ``mcse``."""
    table = pd.DataFrame(columns, pd.Index(list(names), name="model", tupleize_cols=False))
    table = table.sort_values(table.columns[0], ascending=False, kind="stable")
    errors = dict(zip(names, mcse, strict=True))
    table.attrs["mcse"] = {name: float(errors[name]) for name in table.index.tolist()}
    return table


class _Lead:
    """How far the first model is ahead of each other one, with the errors of that ``value``.

    ``elpd`` is models by rows, and ``mcse`` has the Monte Carlo error of each model's total.
    """

    def __init__(self, elpd: np.ndarray, mcse: np.ndarray, independent: Units) -> None:
        """Compute the first model's elpd lead over each other, its errors, and if it is clear."""
        differences = elpd[0] - elpd[1:]
        self.value = differences @ independent.weights
        self.se, df = np.array([independent.error(difference) for difference in differences]).T
        self.mcse = np.hypot(mcse[0], mcse[1:])
        # A lead is clear if it is over 4 nats and over two errors. With few units, the 2 gives way
        # to the same quantile of Student's t.
        margin = np.hypot(special.stdtrit(df, special.ndtr(2)) * self.se, 2 * self.mcse)
        self.clear = self.value > np.maximum(SMALL_DIFFERENCE, margin)

    def text(self, at: int) -> str:
        """The lead over one model in words, with its errors."""
        noisy = self.mcse[at] > max(self.se[at] / 2, 0.5)
        shown = f", Monte Carlo error {self.mcse[at]:.1f}" if noisy else ""
        return f"{abs(self.value[at]):.1f} nats (se {self.se[at]:.1f}{shown})"


def _score_verdict(names: list[Any], elpd: np.ndarray, mcse: np.ndarray, independent: Units) -> str:
    """Say in a sentence whether the first model, which scores best, is clearly the best."""
    best, *others = names
    lead = _Lead(elpd, mcse, independent)
    at = int(lead.clear.argmin())
    if lead.clear.all():
        return f"{best!r} predicts best: it leads {others[at]!r} by {lead.text(at)}."
    if (given := _Lead(elpd, mcse, independent.given_seen_levels())).clear.all():
        return (
            f"{best!r} predicts best for the groups that were fitted: it leads {others[at]!r} by "
            f"{given.text(at)}. With {independent.describe()}, it is not clear that it would "
            f"in other groups (se {lead.se[at]:.1f})."
        )
    if np.isnan(lead.se[at]) and np.isfinite(lead.value[at]):
        return (
            f"No clear winner: {best!r} leads {others[at]!r} by {lead.value[at]:.1f} nats, but "
            f"that has no standard error. The independent units are {independent.describe()}."
        )
    return f"No clear winner: {best!r} leads {others[at]!r} by only {lead.text(at)}."


def _table_of_scores(
    posteriors: Posteriors,
    elpd: np.ndarray,
    mcse: list[float],
    independent: Units,
    more: dict[str, Any],
) -> pd.DataFrame:
    """Rank models by their total log scores, with errors, differences and a verdict.

    ``elpd`` is models by rows, and ``more`` holds other columns of the table.
    """
    totals = elpd @ independent.weights
    order = np.argsort(-totals, kind="stable")
    differences = elpd - elpd[order[0]]
    dse, df = zip(*map(independent.error, differences), strict=True)
    columns = {
        "elpd": totals,
        "se": [independent.error(row).se for row in elpd],
        "elpd_diff": differences @ independent.weights,
        "dse": dse,
    }
    table = _ranked_table(posteriors, columns | more, mcse)
    names = table.index.tolist()
    table.attrs |= {
        "units": units.describe(next(iter(posteriors.values())).spec.recipe, independent),
        "df": {name: df[at] for name, at in zip(names, order, strict=True)},
        "verdict": _score_verdict(names, elpd[order], np.nan_to_num(mcse)[order], independent),
    }
    return table


def by_loo(posteriors: Posteriors, refit: bool) -> pd.DataFrame:
    """Rank fits by their leave-one-out log scores."""
    independent = kfold.training_units(_training_specs(posteriors))
    check_flag("refit", refit)

    def compute(name: Any, posterior: Posterior) -> loo.Pointwise:
        """One model's leave-one-out scores: refitted where PSIS failed, or with a warning."""
        pointwise = loo.pointwise(posterior, posterior.spec.training)
        if refit:
            return loo.refitted(posterior, pointwise, f"Model {name!r}: ")[0]
        if pointwise.failed.any():
            warn(
                f"Model {name!r}: {loo.high_k(posterior, pointwise.failed)}, so its LOO is "
                f"unreliable and probably too high. Pass refit=True, or by='kfold'.",
                ApproximationWarning,
            )
        return pointwise

    scored = _for_each_model(posteriors, compute).values()
    elpd = np.array([each.elpd for each in scored])
    columns: dict[str, Any] = {
        "weight": stacking(elpd, independent.weights),
        "p": [independent.weights @ each.p_loo for each in scored],
        "high_k": [int(each.failed.sum()) for each in scored],
    }
    table = _table_of_scores(posteriors, elpd, [each.mcse for each in scored], independent, columns)
    if any(columns["high_k"]):
        advice = "fit with more draws" if refit else "pass refit=True"
        table.attrs["verdict"] += f" Some Pareto k are too high, so this is unreliable; {advice}."
    return table


def by_kfold(posteriors: Posteriors, k: int, groups: Any, seed: int) -> pd.DataFrame:
    """Rank fits by their log scores in cross-validation on the same folds."""
    specs = _training_specs(posteriors)
    # A loaded fit keeps only the columns of its own formula.
    holder = next((s for s in specs if isinstance(groups, str) and groups in s.table), specs[0])
    whole = kfold.held_out_groups(holder, groups)
    independent = kfold.training_units(specs, whole)
    scored = _for_each_model(
        posteriors,
        lambda name, p: kfold.cross_validate(p, independent, k, whole, seed, f"Model {name!r}: "),
    ).values()
    of_entries = next(iter(scored)).units
    elpd = np.array([each.elpd for each in scored])
    fitted = [independent.weights @ kfold.in_sample(p) for p in posteriors.values()]
    columns = {
        "weight": stacking(elpd, of_entries.weights),
        "p": fitted - elpd @ of_entries.weights,
    }
    return _table_of_scores(posteriors, elpd, [each.mcse for each in scored], of_entries, columns)


def by_test(posteriors: Posteriors, data: Any, clusters: Any) -> pd.DataFrame:
    """Rank fits by their log scores on the held-out rows ``data``."""
    sources = _for_each_model(posteriors, lambda _, posterior: posterior.spec.open(data))
    first = next(iter(sources.values()))
    if first.out_of_core:  # One subsample must serve all the models.
        names = [name for source in sources.values() for name in source.reader.columns]
        for posterior in posteriors.values():
            names += filter(first.offers, posterior.spec.recipe.sampled_by)
        table = first.sample(*names, clusters, option="clusters").table
        sources = _for_each_model(posteriors, lambda _, posterior: posterior.spec.open(table))
    _check_comparable(posteriors, lambda name, _: sources[name].all_rows())
    own = _for_each_model(
        posteriors, lambda name, p: units.units_of(p.spec.recipe, sources[name].sample(), clusters)
    )
    scored = _for_each_model(
        posteriors, lambda name, p: log_scores.of_source(p, sources[name], known=own[name])
    )
    elpd = np.array([score.pointwise.to_numpy() for score in scored.values()])
    errors = [score.mcse for score in scored.values()]
    return _table_of_scores(posteriors, elpd, errors, units.common(own.values()), {"mcse": errors})


def by_evidence(posteriors: Posteriors) -> pd.DataFrame:
    """Rank by the marginal likelihood, with equal prior probabilities."""
    _for_each_model(posteriors, lambda _, posterior: posterior.spec.refuse_survey("The evidence"))
    _check_comparable(posteriors, lambda _, posterior: posterior.spec.rows)
    estimates = _for_each_model(
        posteriors, lambda _, posterior: evidence.log_evidence(posterior)
    ).values()
    values = np.array([estimate.value for estimate in estimates])
    errors = [estimate.mcse for estimate in estimates]
    columns = {
        "log_evidence": values,
        "mcse": errors,
        "log_bayes_factor": values - values.max(),
        "probability": special.softmax(values),
        "method": [estimate.method for estimate in estimates],
    }
    table = _ranked_table(posteriors, columns, errors)
    table.attrs["verdict"] = _evidence_verdict(table)
    return table


def _evidence_verdict(table: pd.DataFrame) -> str:
    """Say how strongly the evidence favours the first model."""
    best, second = table.index.tolist()[:2]
    difference = -table["log_bayes_factor"].iloc[1]
    error = np.hypot(*table["mcse"].iloc[:2])
    # Kass and Raftery's bands, which they state for twice the log Bayes factor.
    words = ("barely", "positively", "strongly", "very strongly")
    strength = words[np.searchsorted([1, 3, 5], difference - 2 * error)]
    return (
        f"The evidence {strength} favours {best!r} over {second!r}: the log Bayes factor is "
        f"{difference:.2f}. It depends on the width of the priors."
    )
