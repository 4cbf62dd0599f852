"""Tables that rank several fits of the same rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesreg.analysis import evidence, kfold, loo, refitting, scores
from bayesreg.data.rows import Rows
from bayesreg.errors import ApproximationWarning, BayesRegError, DataWarning, EstimateWarning, warn
from bayesreg.posterior import Posterior
from bayesreg.results import total_and_se
from bayesreg.spec import Spec
from bayesreg.streaming import subsample
from bayesreg.streaming.partitions import header, is_dask

type Posteriors = Mapping[Any, Posterior]

# Below this many nats, a difference is small and its standard error is unreliable.
SMALL_DIFFERENCE = 4
_SAME_ROWS = (
    "Scores can be compared only on the same rows, in the same order and with the same weights. "
    "Drop incomplete rows before building either model."
)
_SAME_RESPONSE = (
    "Densities of different quantities, such as y and log(y), cannot be compared. Give every model "
    "the same response; for a positive one, try family='gamma' in place of a logarithm."
)


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    try:
        yield
    except BayesRegError as error:
        raise BayesRegError(f"Model {name!r}: {error}") from None


def _same_index(a: Spec, b: Spec) -> bool:
    first, second = a.table, b.table
    if first.index.equals(second.index):
        return True
    # Arrays and polars tables have only positions; then the columns in common must vouch.
    unlabelled = any(f.index.equals(pd.RangeIndex(len(f))) for f in (first, second))
    shared = first.columns.intersection(second.columns)
    return unlabelled and all(np.array_equal(first[c], second[c]) for c in shared)


def _check_pair(names: str, a: Spec, b: Spec, first: Rows, second: Rows) -> None:
    texts = a.recipe.response.text, b.recipe.response.text
    if len(first) != len(second):
        raise BayesRegError(f"{names} have {len(first):,} and {len(second):,} rows. {_SAME_ROWS}")
    scale = np.ptp(first.response) or np.abs(first.response).max()
    if np.abs(first.response - second.response).max() > 1e-9 * scale:
        if texts[0] != texts[1]:
            raise BayesRegError(
                f"{names} have different responses, {texts[0]!r} and {texts[1]!r}. {_SAME_RESPONSE}"
            )
        if a.recipe.coding and np.array_equal(first.response, 1 - second.response):
            raise BayesRegError(f"{names} count different labels as 1. Give both the same event=.")
        raise BayesRegError(
            f"{names} have different values of the response {texts[0]!r}, so their rows differ, or "
            f"it was rescaled. {_SAME_ROWS}"
        )
    if not np.array_equal(first.counts, second.counts):
        raise BayesRegError(f"{names} weight their rows differently. {_SAME_ROWS}")
    if first is a.rows and not _same_index(a, b):
        raise BayesRegError(f"{names} were fitted to rows with different labels. {_SAME_ROWS}")


def _check_summaries(names: str, a: Spec, b: Spec) -> None:
    """Check what can be checked where the rows are not at hand."""
    texts = a.recipe.response.text, b.recipe.response.text
    if texts[0] != texts[1]:
        raise BayesRegError(
            f"{names} have different responses, {texts[0]!r} and {texts[1]!r}. {_SAME_RESPONSE}"
        )
    if a.moments is None or b.moments is None:
        warn(
            f"{names} cannot be checked for having the same rows, since a fit was saved without "
            f"them. The comparison is meaningless unless they do.",
            DataWarning,
        )
        return
    found = [[m.n, m.mean[-1] / (m.rms[-1] or 1), m.rms[-1]] for m in (a.moments, b.moments)]
    if not np.allclose(found[0], found[1], rtol=1e-9, atol=1e-12):
        raise BayesRegError(
            f"{names} differ in the count, mean or sd of the response. {_SAME_ROWS}"
        )


def _check(posteriors: Posteriors, rows: Mapping[Any, Rows | None]) -> None:
    """Refuse scores that are not of the same thing."""
    base, *others = posteriors
    a = posteriors[base].spec
    for name in others:
        b, names = posteriors[name].spec, f"The models {base!r} and {name!r}"
        if (first := rows[base]) is None or (second := rows[name]) is None:
            _check_summaries(names, a, b)
        else:
            _check_pair(names, a, b, first, second)
        if a.family.discrete != b.family.discrete:
            mixed = (
                f"{names} set a probability against a density ({a.family.name}, {b.family.name})"
            )
            if a.family.labelled or b.family.labelled:
                raise BayesRegError(f"{mixed}. Compare binary models with each other.")
            warn(
                f"{mixed}. That is fair only if the density barely changes from one count to the "
                f"next, as for large counts. Otherwise compare the CRPS from metrics().",
                EstimateWarning,
            )


def _each[T](posteriors: Posteriors, work: Callable[[Any, Posterior], T]) -> dict[Any, T]:
    found = {}
    for name, posterior in posteriors.items():
        with _naming(name):
            found[name] = work(name, posterior)
    return found


def _training(posteriors: Posteriors) -> Rows:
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


def _ranked(names: Any, columns: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(columns, pd.Index(list(names), name="model", tupleize_cols=False))
    return table.sort_values(table.columns[0], ascending=False, kind="stable")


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
        found = loo.pointwise(posterior, posterior.spec.training)
        if refit:
            return loo.refitted(posterior, found, progress, f"Model {name!r}: ")[0]
        if found.failed.any():
            warn(
                f"Model {name!r}: {loo.high_k(posterior, found.failed)}, so its LOO is unreliable "
                f"and probably too high. Pass refit=True, or by='kfold'.",
                ApproximationWarning,
            )
        return found

    found = _each(posteriors, work).values()
    elpd = np.array([each.elpd for each in found])
    columns = _paired(elpd, rows.weights) | {
        "weight": stacking(elpd, rows.counts),
        "p": [rows.counts @ (each.fitted - each.elpd) for each in found],
        "high_k": [int(each.failed.sum()) for each in found],
    }
    return _ranked(posteriors, columns)


def by_kfold(
    posteriors: Posteriors, k: int, groups: Any, seed: int, progress: bool | None
) -> pd.DataFrame:
    """Rank by cross-validation on the same folds."""
    rows, specs = _training(posteriors), [posterior.spec for posterior in posteriors.values()]
    # A loaded fit keeps only the columns of its own formula.
    holder = next((s for s in specs if isinstance(groups, str) and groups in s.table), specs[0])
    codes = kfold.group_codes(holder, groups)
    found = _each(
        posteriors, lambda name, p: kfold.held_out(p, k, codes, seed, progress, f"Model {name!r}: ")
    )
    first, elpd = next(iter(found.values())), np.array([each.elpd for each in found.values()])
    terms, weights = zip(*(kfold.clustered(row, first, codes) for row in elpd), strict=True)
    fitted = [refitting.densities(p, p.spec.training)[0] for p in posteriors.values()]
    columns = _paired(np.array(terms), weights[0]) | {
        "weight": stacking(elpd, first.units),
        "p": np.array(fitted) @ rows.counts - elpd @ first.units,
    }
    return _ranked(posteriors, columns)


def by_test(posteriors: Posteriors, data: Any) -> pd.DataFrame:
    """Rank by the log score of held-out rows."""
    if is_dask(data):  # One subsample must serve all the models.
        used = _each(posteriors, lambda _, p: p.spec.recipe.select(header(data), response=True))
        data = subsample.draw(data, [name for columns in used.values() for name in columns])
    rows = _each(posteriors, lambda _, posterior: posterior.spec.rows_of(data, response=True))
    _check(posteriors, rows)
    found = _each(posteriors, lambda name, p: scores.of_rows(p, rows[name])).values()
    elpd = np.array([score.pointwise.to_numpy() for score in found])
    columns = _paired(elpd, next(iter(rows.values())).weights)
    return _ranked(posteriors, columns | {"mcse": [score.mcse for score in found]})


def by_evidence(posteriors: Posteriors) -> pd.DataFrame:
    """Rank by the marginal likelihood, with equal prior probabilities."""
    _check(posteriors, {name: posterior.spec.rows for name, posterior in posteriors.items()})
    found = _each(posteriors, lambda _, posterior: evidence.log_evidence(posterior)).values()
    values = np.array([estimate.value for estimate in found])
    columns = {
        "log_evidence": values,
        "mcse": [estimate.mcse for estimate in found],
        "log_bayes_factor": values - values.max(),
        "probability": special.softmax(values),
        "method": [estimate.method for estimate in found],
    }
    return _ranked(posteriors, columns)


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
    rest = table.iloc[1:]
    clear = -rest["elpd_diff"] > np.maximum(SMALL_DIFFERENCE, 2 * rest["dse"])
    at = int(clear.to_numpy().argmin())
    name, rival = others[at], rest.iloc[at]
    lead = f"{abs(rival['elpd_diff']):.1f} nats (se {rival['dse']:.1f})"
    text = (
        f"{best!r} predicts best: it leads {name!r} by {lead}."
        if clear.all()
        else f"No clear winner: {best!r} leads {name!r} by only {lead}."
    )
    doubt = " Some Pareto k are too high, so this is unreliable; pass refit=True."
    return text + doubt * bool("high_k" in table and table["high_k"].any())
