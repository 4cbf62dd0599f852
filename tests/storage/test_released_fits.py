"""A fit saved by a release opens whole, with the same draws, priors, predictions and scores."""

import json
from pathlib import Path

import pytest
import released
from numpy.testing import assert_allclose

FILES = Path(__file__).parents[1] / "files"
FOLDERS = sorted((FILES / "released").iterdir())
FIRST, SECOND = (FILES / "released" / commit for commit in ("4ea22c2", "0cb4a9a"))
CASES = [(folder, path.stem) for folder in FOLDERS for path in sorted(folder.glob("*.nc"))]
EXACTLY = ("parameters", "draws", "priors", "method", "options", "problems")

# Each row here has an effect to itself, which the release's LOO did not integrate out.
CORRECTED = {("integrated-groups", "loo")}

# Forty draws keep the files small, and fail the checks of LOO. Two fits have a short follow-up.
pytestmark = pytest.mark.filterwarnings(
    "ignore::bayesreg.errors.ApproximationWarning",
    "ignore:.*the largest value on record:bayesreg.errors.EstimateWarning",
)


def assert_as_released(fit, folder, name):
    expected = json.loads((folder / "expected.json").read_text())[name]
    found = released.numbers(fit, released.new_rows(folder))
    for key, value in expected.items():
        if (name, key) in CORRECTED:
            assert found[key] < value, key
        elif key in EXACTLY:
            assert found[key] == value, key
        else:
            assert_allclose(found[key], value, rtol=1e-5, atol=1e-8, err_msg=key)


@pytest.mark.parametrize(("folder", "name"), CASES, ids=[f"{f.name}-{n}" for f, n in CASES])
def test_it_loads_and_saves_again_unchanged(folder, name, tmp_path):
    fit = released.load(folder, name)
    assert_as_released(fit, folder, name)
    fit.save(tmp_path / f"{name}.nc")
    assert_as_released(released.load(tmp_path, name), folder, name)


@pytest.mark.parametrize(
    "name",
    ["ordinal", "smooth-by-a-factor", "uncentred-slope", "uncentred-product", "integrated-groups"],
)
def test_other_rows_get_the_priors_and_the_bases_that_it_was_fitted_with(name):
    model, train = released.load(SECOND, name).model, released.tables()[0]
    again = model.with_data(train)
    assert again.priors == model.priors
    for new, old in zip(again._spec.rows.terms, model._spec.rows.terms, strict=True):
        assert_allclose(new.values, old.values, atol=1e-12)


@pytest.mark.parametrize("name", ["gamma", "negativebinomial", "gamma-without-rows"])
def test_a_refit_keeps_the_default_of_its_time(name):
    model = released.load(FIRST, name).model.with_data(released.tables()[0])
    assert model.fit("laplace").model.priors["alpha"] == "Exponential(lam=1)"


def test_a_refit_keeps_the_meaning_that_a_minus_had():
    train = released.tables()[0]
    old = released.load(FIRST, "minus-on-the-left").model.with_data(train)
    meant = released.br.linear("y ~ x", train)
    assert_allclose(old.fit("exact").draws(), meant.fit("exact").draws(), rtol=1e-6)
