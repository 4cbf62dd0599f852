"""Tables that rank several fits of the same rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.analysis import comparable, evidence, kfold, loo, scores
from bayesreg.base.errors import ApproximationWarning, BayesRegError, warn
from bayesreg.base.results import total_and_se
from bayesreg.data.rows import Rows
from bayesreg.data.survey import kish
from bayesreg.inference.posterior import Posterior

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


def _paired(terms: np.ndarray, weights: np.ndarray | None) -> dict[str, np.ndarray]:
    """Totals and differences from the best, with errors, from models by independent terms."""
    totals, errors, _ = np.array([total_and_se(row, weights) for row in terms]).T
    best = terms[totals.argmax()]
    differences, paired, _ = np.array([total_and_se(row - best, weights) for row in terms]).T
    return {"elpd": totals, "se": errors, "elpd_diff": differences, "dse": paired}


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
    columns = _paired(elpd, rows.weights) | {
        "weight": stacking(elpd, rows.counts),
        "p": [rows.counts @ (each.fitted - each.elpd) for each in scored],
        "high_k": [int(each.failed.sum()) for each in scored],
    }
    return _ranked(posteriors, columns, [each.mcse for each in scored])


def by_kfold(
    posteriors: Posteriors, k: int, groups: Any, seed: int, progress: bool | None
) -> pd.DataFrame:
    """Rank by cross-validation on the same folds."""
    rows, specs = _training(posteriors), [posterior.spec for posterior in posteriors.values()]
    # A loaded fit keeps only the columns of its own formula.
    holder = next((s for s in specs if isinstance(groups, str) and groups in s.table), specs[0])
    codes = kfold.group_codes(holder, groups)
    scored = _each(
        posteriors, lambda name, p: kfold.held_out(p, k, codes, seed, progress, f"Model {name!r}: ")
    )
    first, elpd = next(iter(scored.values())), np.array([each.elpd for each in scored.values()])
    terms, weights = zip(*(kfold.clustered(row, first, codes) for row in elpd), strict=True)
    fitted = [p.predictive().corrected_density(p.spec.training).elpd for p in posteriors.values()]
    columns = _paired(np.array(terms), weights[0]) | {
        "weight": stacking(elpd, first.units),
        "p": np.array(fitted) @ rows.counts - elpd @ first.units,
    }
    return _ranked(posteriors, columns, [each.mcse for each in scored.values()])


def by_test(posteriors: Posteriors, data: Any) -> pd.DataFrame:
    """Rank by the log score of held-out rows."""
    sources = _each(posteriors, lambda _, posterior: posterior.spec.open(data))
    if (first := next(iter(sources.values()))).costly:  # One subsample must serve all the models.
        table = first.sample(
            *(name for source in sources.values() for name in source.reader.columns)
        ).table
        sources = _each(posteriors, lambda _, posterior: posterior.spec.open(table))
    rows = _each(posteriors, lambda name, _: sources[name].all_rows())
    _check(posteriors, rows)
    scored = _each(posteriors, lambda name, p: scores.of_source(p, sources[name])).values()
    elpd = np.array([score.pointwise.to_numpy() for score in scored])
    counts = next(iter(rows.values())).counts
    columns = _paired(elpd, counts)
    columns |= {name: columns[name] * kish(counts) for name in ("se", "dse")}
    errors = [score.mcse for score in scored]
    return _ranked(posteriors, columns | {"mcse": errors}, errors)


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
    return _ranked(posteriors, columns, [estimate.mcse for estimate in estimates])


def verdict(table: pd.DataFrame) -> str:
    """Say in words whether the best model is clearly so."""
    best, *others = table.index.tolist()
    if "log_evidence" in table:
        gap, error = -table["log_bayes_factor"].iloc[1], np.hypot(*table["mcse"].iloc[:2])
        # Kass and Raftery's bands, which they state for twice the log Bayes factor.
        words = ("barely", "positively", "strongly", "very strongly")
        strength = words[np.searchsorted([1, 3, 5], gap - 2 * error)]
        return (
            f"The evidence {strength} favours {best!r} over {others[0]!r}: the log Bayes factor is "
            f"{gap:.2f}. It depends on the width of the priors."
        )
    rest, errors = table.iloc[1:], np.nan_to_num(list(table.attrs["mcse"].values()))
    noise = np.hypot(errors[0], errors[1:])
    clear = -rest["elpd_diff"] > np.maximum(SMALL_DIFFERENCE, 2 * np.hypot(rest["dse"], noise))
    at = int(clear.to_numpy().argmin())
    name, rival = others[at], rest.iloc[at]
    shown = f", Monte Carlo error {noise[at]:.1f}" * bool(noise[at] > max(rival["dse"] / 2, 0.5))
    lead = f"{abs(rival['elpd_diff']):.1f} nats (se {rival['dse']:.1f}{shown})"
    text = (
        f"{best!r} predicts best: it leads {name!r} by {lead}."
        if clear.all()
        else f"No clear winner: {best!r} leads {name!r} by only {lead}."
    )
    doubt = " Some Pareto k are too high, so this is unreliable; pass refit=True."
    return text + doubt * bool("high_k" in table and table["high_k"].any())
