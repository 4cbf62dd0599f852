"""Fit the remedies of the failed checks, and tabulate those that clearly predict better."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_count, collecting, listing
from bayesreg.base.progress import progress_bar
from bayesreg.base.threads import single_threaded
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.diagnostics.misfit.finding import OF_GROUPS
from bayesreg.diagnostics.suggestions.candidates import Candidate
from bayesreg.diagnostics.suggestions.search import Search
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.scores import loo

_CHOSEN = (
    "A model chosen on the data looks better than it is: its gain is optimistic, and its intervals "
    "are too narrow. Confirm it on held-out rows."
)


def _reason(search: Search, candidate: Candidate) -> str:
    """Why a model was suggested: the findings behind each change, the change, and any cautions."""
    sentences = []
    for change in candidate.changes:
        sentences += [*(finding.words for finding in change.findings), f"Remedy: {change.what}."]
    if not search.gain(candidate)._replace(doubt=0.0).clear(len(search.tried)):
        sentences.append("The se is large because a few rows gain much; check those for errors.")
    return " ".join(sentences + [f"Caution: {caution}" for caution in candidate.cautions])


def _failed(search: Search, posterior: Posterior) -> list[str]:
    """The labels of the checks that a fit fails."""
    return [finding.label for finding in search.checked(posterior).failed]


def _verdict(search: Search, best: list[Candidate]) -> str:
    """The conclusion of a search in words: what gained, what still fails, and what is in doubt."""
    given, tried = search.given, len(search.tried)
    if not (failed := _failed(search, given)):
        untested = search.checked(given).untested
        return " ".join(["No check failed, so no other model was tried.", *untested])
    if best:
        gain, left = search.gain(best[0]), _failed(search, best[0].posterior)
        sentences = [
            f"{len(best)} of the {tried} tried predicted clearly better than your model. The first "
            f"gains {gain.value:.1f} nats (se {gain.se:.1f}), and "
            + (f"still fails {listing(left)}." if left else "passes every check that was made."),
            "Read the cautions in its reason." if best[0].cautions else "",
            _CHOSEN,
            *search.origin.needs(),
        ]
    else:
        outcome = (
            f"nothing clearly predicts better, of the {tried} tried"
            if tried
            else "no remedy could be fitted and scored on the same observations"
        )
        sentences = [f"Your model fails {listing(failed)}, but {outcome}. See fit.checks()."]
        left = failed
    for each in search.ahead()[:1]:
        spec, gain = each.posterior.spec, search.gain(each)
        sentences.append(
            f"{spec.recipe.formula!r} ({spec.family.name}) gains {gain.value:.1f} nats (se "
            f"{gain.se:.1f}), but its lead may be noise; see attrs['tried']."
        )
    final = search.checked(best[0].posterior if best else given)
    if any(finding.kind in OF_GROUPS for finding in final.failed):
        sentences.append(
            "Add the group term that checks() advises even if it predicts no better: without it, "
            "the intervals are too narrow."
        )
    sentences += [search.checked(given).note, *final.untested]
    if left and search.fits >= search.max_fits:
        sentences.append(f"The search stopped at max_fits={search.max_fits}.")
    if unsound := sum(not each.sound for each in search.tried):
        sentences.append(
            f"{unsound} could not be sampled well enough to judge; see attrs['tried']."
        )
    if tried and (doubtful := search.base.scores.failed).any():
        sentences.append(
            f"In your fit, {loo.high_k(given, doubtful)}, so the gains are probably understated."
        )
    if tried and given.diagnostics.problems:
        sentences.append("Your fit failed its diagnostics, which puts the gains in doubt.")
    return " ".join(filter(None, sentences))


def _record(search: Search) -> list[dict[str, Any]]:
    """A plain dict for each model that was tried or refused, with why it was left out."""
    objections = search.objections()
    keys = "formula", "family", "elpd_diff", "se", "left_out", "call"
    rows: list[tuple[Any, ...]] = []
    for each in search.tried:
        spec, gain = each.posterior.spec, search.gain(each)
        named = spec.recipe.formula, spec.family.name
        rows.append((*named, gain.value, gain.se, objections[each], each.call))
    rows += [(formula, family, None, None, error, "") for formula, family, error in search.refused]
    return [dict(zip(keys, row, strict=True)) for row in rows]


@single_threaded
def suggest(
    posterior: Posterior, max_fits: int, seed: int, progress: bool | None
) -> tuple[pd.DataFrame, list[Posterior], pd.DataFrame]:
    """Fit the remedies of failed checks. Gives the table, each row's posterior, and the data."""
    max_fits, seed, spec = check_count("max_fits", max_fits), check_seed(seed), posterior.spec
    spec.refuse_survey("suggest()", "It ranks models by LOO; follow the advice of checks().")
    if not spec.layout.additive:
        raise BayesRegError(
            "suggest() cannot edit a nonlinear formula. Follow the advice of checks(), and compare "
            "the fits with br.compare."
        )
    if spec.rows is None:
        remedy = "Fit the model again, or load a file that was saved with its rows."
        if spec.source.out_of_core:
            remedy = f"For a Dask table, fit a sample in memory: {SAMPLE_ADVICE}."
        raise BayesRegError(
            f"suggest() fits other models to the training rows, which are not in memory. {remedy}"
        )
    with progress_bar("Trying remedies", max_fits, progress) as bar, collecting():
        search = Search(posterior, max_fits, seed, bar)
        search.run()
        best = search.best()
        verdict = _verdict(search, best)
        bar(max_fits)
    gains, specs = [search.gain(each) for each in best], [each.posterior.spec for each in best]
    table = pd.DataFrame(
        {
            "formula": pd.array([each.recipe.formula for each in specs], dtype="str"),
            "family": pd.array([each.family.name for each in specs], dtype="str"),
            "elpd_diff": np.array([gain.value for gain in gains]),
            "se": np.array([gain.se for gain in gains]),
            "reason": pd.array([_reason(search, each) for each in best], dtype="str"),
            "call": pd.array([each.call for each in best], dtype="str"),
        }
    )
    table.attrs = {
        "verdict": verdict,
        "failed": _failed(search, posterior),
        "tried": _record(search),
        "mcse": {k: gain.mcse for k, gain in enumerate(gains)},
    }
    return table, [each.posterior for each in best], search.origin.table.copy(deep=False)
