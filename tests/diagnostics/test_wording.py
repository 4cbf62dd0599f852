"""No verdict of the checks, and no suggested model, depends on how anything is worded."""

import random
import string
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import misfits
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.diagnostics import misfit
from bayesreg.diagnostics.misfit.changes import Change, Plan
from bayesreg.diagnostics.misfit.finding import Finding
from bayesreg.diagnostics.misfit.remedies import Adviser
from bayesreg.report import misfit as reported


@contextmanager
def reworded():
    """Replace each sentence, remark and description of a change by fresh random letters."""
    rng = random.Random(0)

    def letters(text):
        return text and "".join(rng.choices(string.ascii_letters, k=20))

    def scrambling(kind, *fields):
        build = kind.__init__

        def init(self, *arguments, **options):
            build(self, *arguments, **options)
            vars(self).update({name: letters(getattr(self, name)) for name in fields})

        return mock.patch.object(kind, "__init__", init)

    remedy, remark = Adviser.remedy, misfit._remark
    patches = [
        scrambling(Finding, "words", "note"),
        scrambling(Change, "what"),
        mock.patch.object(Adviser, "remedy", lambda *a: remedy(*a)._replace(words=letters("."))),
        mock.patch.object(misfit, "_remark", lambda finding: letters(remark(finding))),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


def both_ways(function):
    plain = function()
    with reworded():
        return plain, function()


def gathered(training, held_out=None):
    """What the report reads of these tables of checks."""
    outcomes = (None if t is None else SimpleNamespace(value=t) for t in (training, held_out))
    names = dict(zip(("training_misfit", "test_misfit"), outcomes, strict=True))
    return SimpleNamespace(**names, training_checks=None, test_checks=None, asked=False)


@pytest.mark.parametrize(
    ("variant", "planted"),
    [("gaussian", "bend"), ("gaussian", "fan"), ("gaussian", "groups"), ("poisson", "zeros")],
)
def test_the_same_checks_fail_and_call_for_the_same_models(variant, planted):
    fit = misfits.fit(misfits.model(variant, misfits.table(variant, planted)))
    plain, scrambled = both_ways(fit.checks)
    assert plain.advice.iloc[0] != scrambled.advice.iloc[0]
    pd.testing.assert_frame_equal(plain.drop(columns="advice"), scrambled.drop(columns="advice"))
    assert plain.attrs["failed"] == scrambled.attrs["failed"]

    def models():
        changes = misfit.examine(fit._posterior, None, None, 0).changes
        return [change.apply(Plan.of(fit.model._spec)) for change in changes]

    plain, scrambled = both_ways(models)
    assert plain
    assert plain == scrambled


def test_the_same_models_are_suggested():
    data = misfits.table("gaussian", "interaction")
    data = data.assign(y=data.y + 1.5 * data.z * (data.g == "b"))
    plain, scrambled = both_ways(br.linear("y ~ x + z + g", data).fit("exact").suggest)
    assert len(plain) > 1
    assert plain.reason[0] != scrambled.reason[0]
    pd.testing.assert_frame_equal(plain.drop(columns="reason"), scrambled.drop(columns="reason"))


def test_the_report_knows_a_slight_misfit_and_sorted_rows():
    data = misfits.table("gaussian", "bend", n=20_000, size=0.12)[["x", "z", "g", "y"]]
    fit = br.linear("y ~ x + z + g", data.sort_values("y")).fit("exact")
    for table in both_ways(fit.checks):
        assert "bend: x" in reported.slight(gathered(table))
        assert table.attrs["remarks"]["serial"] in reported.limits(gathered(table))


def test_the_report_doubts_other_rows_only_once():
    fit = br.linear("y ~ x + z + g", misfits.table()).fit("exact")
    other = misfits.table(seed=1)
    for findings in both_ways(
        lambda: gathered(fit.checks(), fit.checks(other.assign(y=other.y + 1)))
    ):
        assert [failure.label for failure in reported.failures(findings)] == ["bias"]
        assert len(reported.remedies(findings)) == 1
