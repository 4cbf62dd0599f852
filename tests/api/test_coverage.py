"""Every interval covers, and the checks pass right models, for each feature and each pair."""

from itertools import combinations

import numpy as np
import pytest
from instrument import study
from instrument.designs import designs, possible_pairs
from instrument.features import FEATURES, completed, compose
from instrument.responses import RESPONSES

from bayesreg.model import families

TABLES = 40


def test_every_family_and_every_pair_has_a_design():
    assert set(RESPONSES) == set(families.REGISTRY)
    met = {pair for design in designs() for pair in design.pairs}
    assert met == possible_pairs()
    apart = {pair for pair in combinations(FEATURES, 2) if pair not in met}
    assert apart == {
        ("monotone", "survey"),
        ("weights", "survey"),
        ("censoring", "heavy_censoring"),
        ("trials", "late_entry"),
        ("trials", "heavy_censoring"),
        *((name, "curve") for name in FEATURES["curve"].excludes),
        *((name, "horseshoe") for name in FEATURES["horseshoe"].excludes),
    }


@pytest.mark.parametrize("family", RESPONSES)
def test_the_true_mean_is_that_of_the_simulated_responses(family):
    wanted = ["uncentred", "slopes", "offset", "further_formula", "late_entry"]
    truth = compose(family, completed(family, [f for f in wanted if completed(family, [f])]))
    rng, rows = np.random.default_rng(0), 6000
    truth.groups[0].levels = rows  # A group for each row, so the rows are independent.
    table = truth.predictors(rng, rows)
    y = truth.quantile(rng.random(rows), table, truth.draw_effects(rng))
    mean = truth.mean(table, {})
    if "levels" in truth.response.kinds:
        y = np.eye(mean.shape[1])[y]
    errors = (y / table.trials if "trials" in table else y) - mean
    assert np.all(abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / np.sqrt(rows))


def records(covered, miss, objected):
    design = str(designs()[0])
    return [
        {
            "design": design,
            "replicate": k,
            "covered": {"effects: x": k < covered},
            "miss": {"effects: x": miss},
            "objections": ["skew"] * (k < objected),
        }
        for k in range(100)
    ]


@pytest.mark.parametrize(
    ("found", "missed"),
    [
        (records(90, 0.37, 3), []),
        (records(70, 0.37, 3), [study.coverage]),
        (records(100, 0.09, 3), [study.widths]),
        (records(90, 0.37, 15), [study.false_alarms]),
    ],
    ids=["right", "narrow", "wide", "false alarms"],
)
def test_the_tally_sees_each_kind_of_miss(found, missed):
    tallies = (study.coverage, study.widths, study.false_alarms)
    assert [tally for tally in tallies if len(study.beyond_chance(tally(found)))] == missed


def test_a_record_has_every_kind_of_answer():
    design = next(d for d in designs() if str(d) == "gaussian + intercepts")
    calls = {name.partition(":")[0] for name in study.run(design, 0, draws=200)["covered"]}
    assert calls == {"summary", "effects", "ratios", "average", "predict", "decisions"}


@pytest.mark.slow
def test_every_cell_meets_its_targets():
    found = [study.run(design, k) for design in designs() for k in range(TABLES)]
    assert {record["design"] for record in found if "refused" in record} == set()
    # A horseshoe shrinks this design's slope of three standard errors, so even its exact posterior
    # covers that slope only 60% of the time. docs/coverage.md reports the miss.
    unshrunk = [record for record in found if record["design"] != "bernoulli + horseshoe"]
    for table in (
        study.coverage(unshrunk),
        study.coverage(unshrunk, "quantity"),
        study.widths(found),
        study.false_alarms(found),
    ):
        missed = study.beyond_chance(table)
        assert missed.empty, missed[:10].to_string()
