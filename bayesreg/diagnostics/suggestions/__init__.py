"""Fit the remedies of the failed checks, and tabulate those that clearly predict better."""

from __future__ import annotations

from typing import Any

import pandas as pd

from bayesreg.base.errors import BayesRegError, check_count, collecting, listing
from bayesreg.base.progress import stage
from bayesreg.base.threads import single_threaded
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.diagnostics.misfit.finding import OF_GROUPS
from bayesreg.diagnostics.suggestions.candidates import Candidate
from bayesreg.diagnostics.suggestions.search import Search
from bayesreg.inference import check_seed
from bayesreg.inference.posterior import Posterior
from bayesreg.posterior.scores import loo

_COLUMNS = {
    "formula": "str",
    "family": "str",
    "elpd_diff": "float",
    "se": "float",
    "reason": "str",
    "call": "str",
}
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


def _left_out(search: Search, candidate: Candidate, best: list[Candidate]) -> str:
    """Sentences on a model that scores above the ``best``, or the user's, but is not listed."""
    spec = candidate.posterior.spec
    gain = search.gain(candidate, best[0] if best else None)
    passes = "" if search.checked(candidate.posterior).failed else " passes every check, and"
    return (
        f"{spec.recipe.formula!r} ({spec.family.name}){passes} leads "
        f"{'the first listed' if best else 'your model'} by {gain.value:.1f} nats (se "
        f"{gain.se:.1f}). It is not listed, since that lead may be noise; attrs['tried'] has its "
        f"call."
    )


def _verdict(search: Search, best: list[Candidate]) -> str:
    """The conclusion of a search in words: what gained, what still fails, and what is in doubt."""
    given = search.given
    tried = len(search.tried)
    checks = search.checked(given)
    if not checks.failed:
        return " ".join(["No check failed, so no other model was tried.", *checks.untested])
    final = search.checked(best[0].posterior) if best else checks
    left = [finding.label for finding in final.failed]
    if best:
        gain = search.gain(best[0])
        sentences = [
            f"{len(best)} of the {tried} tried predicted clearly better than your model. The first "
            f"gains {gain.value:.1f} nats (se {gain.se:.1f}), and "
            + (f"still fails {listing(left)}." if left else "passes every check that was made."),
            "Read the cautions in its reason." if best[0].cautions else "",
            _CHOSEN,
            *search.origin.needs(),
        ]
    elif tried:
        sentences = [
            f"Your model fails {listing(left)}, but nothing clearly predicts better, of the "
            f"{tried} tried. That does not clear your model: a misfit can cost little in "
            f"prediction and still distort the estimates. See fit.checks() for the remedy."
        ]
    else:
        sentences = [
            f"Your model fails {listing(left)}, but no remedy could be fitted and scored on the "
            f"same observations. See fit.checks()."
        ]
    sentences += [_left_out(search, each, best) for each in search.ahead()[:1]]
    if any(finding.kind in OF_GROUPS for finding in final.failed):
        sentences.append(
            "Add the group term that checks() advises even if it predicts no better: without it, "
            "the intervals are too narrow."
        )
    sentences += [checks.note, *final.untested]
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


def _describe(search: Search, candidate: Candidate, **more: str) -> dict[str, Any]:
    """A row of the table of suggestions: formula, family, elpd gain, se, ``more`` and the call."""
    spec = candidate.posterior.spec
    gain = search.gain(candidate)
    named = {"formula": spec.recipe.formula, "family": spec.family.name}
    return {**named, "elpd_diff": gain.value, "se": gain.se, **more, "call": candidate.call}


@single_threaded
def suggest(
    posterior: Posterior, max_fits: int, seed: int
) -> tuple[pd.DataFrame, list[Posterior], pd.DataFrame]:
    """Fit the remedies of failed checks. Gives the table, each row's posterior, and the data."""
    max_fits = check_count("max_fits", max_fits)
    seed = check_seed(seed)
    spec = posterior.spec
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
    with stage("Trying remedies", max_fits) as trying, collecting():
        search = Search(posterior, max_fits, seed, trying.update)
        search.run()
        best = search.best()
        verdict = _verdict(search, best)
        trying.update(max_fits)
    rows = [_describe(search, each, reason=_reason(search, each)) for each in best]
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    objections = search.objections()
    tried = [_describe(search, each, left_out=objections[each]) for each in search.tried]
    table.attrs = {
        "verdict": verdict,
        "failed": [finding.label for finding in search.checked(posterior).failed],
        "tried": tried + search.refused,
        "mcse": {k: search.gain(each).mcse for k, each in enumerate(best)},
    }
    return table, [each.posterior for each in best], search.origin.table.copy(deep=False)
