"""save and load, pickle and deepcopy."""

import copy
import datetime as dt
import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
import simulated
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import bayesreg as br
from bayesreg import BayesRegError, inference
from bayesreg.model import priors
from bayesreg.storage import container

# A short run may fail its checks; a failed check has to survive the round trip too.
pytestmark = pytest.mark.filterwarnings(
    "ignore::bayesreg.errors.ApproximationWarning",
    "ignore::bayesreg.errors.ConvergenceWarning",
    "ignore::bayesreg.errors.EstimateWarning",
)
FEW = {"draws": 100, "chains": 2}
FILES = Path(__file__).parents[1] / "files"
DATA = simulated.table(n=60)


def outcome(call):
    try:
        return call()
    except BayesRegError as error:
        return str(error)


def answers(fit, new, rows=True):
    """All that a fit can say, as plain values; with ``rows``, also of its training rows."""
    found = {
        "text": repr(fit),
        "model": (fit.model.priors, fit.model.parameters, fit.model.formula, fit.options),
        "checks": repr(fit.diagnostics()),
        "draws": fit.draws().to_numpy(),
        "points": fit.point_estimates().to_numpy(),
        "simulated": fit.predict_draws(new).values,
        "ppc": fit.ppc(data=new).to_numpy(),
        "score": fit.test_log_likelihood(new).pointwise.to_numpy(),
        "plug-in": outcome(lambda: fit.test_log_likelihood(new, using="map").total),
        **{kind: fit.predict(new, kind=kind).to_numpy() for kind in ("link", "mean", "response")},
    }
    if rows:
        found |= {"card": repr(fit.model), "fitted": fit.predict().to_numpy()}
        found["training"] = fit.log_likelihood().total
    if fit.diagnostics().ok and not fit._posterior.spec.hierarchical:
        found["evidence"] = outcome(lambda: fit.log_evidence().value)
    return found


def assert_round_trips(fit, new, folder, **options):
    expected = answers(fit, new)
    for include_data in (True, False):
        fit.save(folder / "fit.nc", include_data=include_data)
        loaded = br.load(folder / "fit.nc", **options)
        found = answers(loaded, new, include_data)
        np.testing.assert_equal(found, {key: expected[key] for key in found})
        if include_data:
            assert loaded.idata.identical(fit.idata)
    # A loaded fit can be saved and pickled in its turn.
    pickle.loads(pickle.dumps(loaded)).save(folder / "again.nc")
    np.testing.assert_equal(answers(br.load(folder / "again.nc", **options), new, False), found)
    for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert_frame_equal(twin.predict(new), fit.predict(new), check_exact=True)
        assert repr(twin.model) == repr(fit.model)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("family", "link"), simulated.EVERY_LINK)
def test_every_family(family, link, tmp_path):
    data, options = simulated.table(family, link), simulated.options(family, link)
    fit = br.glm("y ~ x + z + offset(o)", data, weights="w", **options).fit("laplace", **FEW)
    assert_round_trips(fit, data[:9], tmp_path)


@pytest.mark.parametrize("method", inference.REGISTRY)
def test_every_method(method, tmp_path):
    fit = br.linear("y ~ x + z", DATA).fit(method, **FEW)
    assert_round_trips(fit, DATA[:9], tmp_path)
    fit.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    assert loaded.loo().elpd == fit.loo().elpd
    assert repr(outcome(loaded.elbo)) == repr(outcome(fit.elbo))
    for model in (loaded.model, pickle.loads(pickle.dumps(fit.model)), copy.deepcopy(fit.model)):
        assert_array_equal(model.fit(method, **loaded.options).draws(), fit.draws())


def test_a_function_that_cannot_be_pickled_can_be_copied():
    lock = threading.Lock()

    def twice(x):
        with lock:
            return 2 * x

    fit = br.linear("y ~ twice(x)", DATA, functions={"twice": twice}).fit("exact", **FEW)
    assert copy.deepcopy(fit).predict(DATA[:3]).equals(fit.predict(DATA[:3]))


REGISTERED = {
    "NormalInverseGamma": br.NormalInverseGamma(mean=[0, 1, 0], cov=np.eye(3), shape=2, rate=1),
    "Horseshoe": {"*": br.Horseshoe(expected_nonzero=1)},
    "R2D2": {"*": br.R2D2(mean=0.5, precision=2)},
}
PRIORS = REGISTERED | {
    "joint": {("z", "x"): br.Prior("MvNormal", mu=[0, 1], cov=[[2, 0.5], [0.5, 1]])},
    "flat": {"*": br.Prior("Flat"), "sigma": br.Prior("HalfCauchy", beta=2)},
    "learned": {"*": br.Prior("Normal", mu=0, sigma=br.Prior("HalfNormal", sigma=1))},
    "bounded": {"x": br.Prior("TruncatedNormal", mu=0, sigma=1, lower=0, upper=np.inf)},
}
EXACT = ("NormalInverseGamma", "joint", "flat")


def test_the_examples_cover_the_registry():
    assert set(REGISTERED) == set(priors.REGISTRY)


@pytest.mark.parametrize("name", [name if name in EXACT else slow(name) for name in PRIORS])
def test_every_prior(name, tmp_path):
    model = br.linear("y ~ x + z", DATA, priors=PRIORS[name])
    assert_round_trips(model.fit("exact" if name in EXACT else "nuts", **FEW), DATA[:9], tmp_path)


@pytest.mark.parametrize(
    "terms", ["(1 | g)", slow("(1 + x | g)"), slow("(1 + scale(x) || g) + (1 | `a/b`/w)")]
)
def test_group_effects(terms, tmp_path):
    data = DATA.assign(**{"a/b": np.resize(list("pqrst"), 60)})
    fit = br.linear(f"y ~ x + {terms}", data).fit(**FEW)
    assert_round_trips(fit, data[:9].assign(g=list("abcabcxyz")), tmp_path)


AWKWARD = DATA.assign(
    **{"a.b": np.exp(DATA.y), "my col": DATA.x, "sigma": DATA.z},
    id=[2**60 + k % 3 for k in range(60)],
    text=np.resize(["", "größe/2", "<b>", "nan", " "], 60),
    declared=pd.Categorical(DATA.w, [3, 1, 2]),
)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(x, 2) + bs(z, df=4) + cr(o, df=3, constraints='center') + scale(t)", {}),
        ("log(a.b) ~ center(`my col`) + sigma + C(id)", {"sigma": "t"}),
        ("y ~ text + declared + C(g, Sum):x", {"weights": DATA.w.to_numpy(), "sigma": 2}),
    ],
)
def test_what_the_table_taught(formula, options, tmp_path):
    fit = br.linear(formula, AWKWARD, **options).fit("exact", **FEW)
    assert_round_trips(fit, AWKWARD[:9].assign(**{"(weights)": DATA.w}), tmp_path)


def test_arrays_and_labelled_responses(tmp_path):
    data = simulated.table("bernoulli")
    x, y = data[["x", "z"]].to_numpy(), np.where(data.y, "case", "control")
    assert_round_trips(br.logistic(x, y, event="case").fit("laplace"), (x[:9], y[:9]), tmp_path)


def test_own_functions_are_asked_for_and_checked(tmp_path):
    functions = {"hinge": lambda x: np.maximum(x - 1, 0)}
    fit = br.linear("y ~ hinge(x)", DATA, functions=functions | {"unused": abs}).fit("exact", **FEW)
    assert_round_trips(fit, DATA[:9], tmp_path, functions=functions)
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(BayesRegError, match="'hinge'.*functions="):
        br.load(tmp_path / "fit.nc")
    with pytest.raises(BayesRegError, match="no longer gives"):
        br.load(tmp_path / "fit.nc", functions={"hinge": abs})


@pytest.mark.slow
def test_an_own_family_is_asked_for(tmp_path):
    family = br.Family(
        "laplace",
        dist="Logistic",
        arguments=lambda mu, width: {"mu": mu, "s": width},
        priors={"width": br.Prior("Exponential", lam=1)},
    )
    fit = br.glm("y ~ x + z", DATA, family=family).fit("laplace", **FEW)
    assert_round_trips(fit, DATA[:9], tmp_path, family=family)
    with pytest.raises(BayesRegError, match="custom family 'laplace'"):
        br.load(tmp_path / "fit.nc")


DAYS = pd.date_range("2020-03-01", periods=60)


@pytest.mark.parametrize(
    ("index", "kept"),
    [
        (pd.Index([f"row {k}" for k in range(60)], name="id"), True),
        (pd.Index([None, *map(str, range(59))]), False),
        (pd.Index(np.arange(60) // 2 / 4), True),
        (DAYS.tz_localize("Europe/Paris"), True),
        (DAYS.tz_localize(dt.timezone(dt.timedelta(hours=2))), True),
        (DAYS.tz_localize(dateutil.tz.tzoffset("own", 3600)), False),
        (pd.MultiIndex.from_arrays([DATA.g, DAYS]), True),
        (DAYS.to_period("D"), False),
        (pd.Index([1, "a"] * 30), False),
    ],
)
def test_any_index(index, kept, tmp_path):
    fit = br.linear("y ~ x", DATA.set_axis(index)).fit("exact", draws=10)
    fit.save(tmp_path / "fit.nc")
    found = br.load(tmp_path / "fit.nc").predict()
    assert_array_equal(found, fit.predict())
    assert not kept or (found.index.equals(index) and found.index.names == index.names)


def test_float_columns_share_a_variable_and_keep_their_places(tmp_path):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(60, 20))).add_prefix("w")
    wide.insert(7, "flag", rng.random(60) < 0.5)
    fit = br.linear("y ~ .", wide.assign(g=DATA.g, y=DATA.y)).fit("exact", draws=10)
    fit.save(path := tmp_path / "fit.nc")
    with xr.open_dataset(path, group="training_data") as stored:
        assert len(stored.data_vars) <= 3
    assert_frame_equal(br.load(path).predict(), fit.predict(), check_exact=True)


@pytest.fixture(scope="module")
def fit():
    return br.linear("y ~ scale(x) + z + g + offset(o)", DATA).fit("exact", **FEW)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


NEW_PROCESS = """
import sys, pandas as pd, bayesreg as br
new = pd.read_parquet("new.parquet")
for name in sys.argv[1:]:
    fit = br.load(name + ".nc")
    found = fit.predict(new, kind="response").assign(score=fit.test_log_likelihood(new).pointwise)
    found.to_parquet(name + ".parquet")
assert not {"pymc", "pytensor", "numba", "nutpie"} & set(sys.modules)
"""


def test_a_new_process_predicts_the_same_without_pymc(fit, tmp_path):
    new = simulated.table("bernoulli")
    fits = {
        "exact": fit,
        "prior": br.linear("y ~ x + z", DATA, priors=PRIORS["flat"]).fit("exact", **FEW),
        "logistic": br.logistic("y ~ x + z", new).fit("laplace", **FEW),
        "groups": br.linear("y ~ x + (1 | g)", DATA[DATA.g != "a"]).fit(**FEW),
    }
    new.to_parquet(tmp_path / "new.parquet")
    for name, each in fits.items():
        each.save(tmp_path / f"{name}.nc", include_data=name != "logistic")
    subprocess.run([sys.executable, "-c", NEW_PROCESS, *fits], cwd=tmp_path, check=True)
    for name, each in fits.items():
        score = each.test_log_likelihood(new).pointwise
        expected = each.predict(new, kind="response").assign(score=score)
        assert_array_equal(pd.read_parquet(tmp_path / f"{name}.parquet"), expected)


def test_arviz_opens_the_file(fit, path):
    import arviz as az

    with az.from_netcdf(path) as tree:
        found = az.summary(tree, kind="stats", round_to="none")
        assert_array_equal(tree.observed_data.y, DATA.y)
    assert_allclose(found["mean"], fit.draws().mean())


@pytest.mark.parametrize("method", ["exact", "laplace"])
def test_no_row_is_in_a_file_without_data(method, tmp_path):
    data = DATA.set_axis([f"patient-{k}" for k in range(60)]).assign(secret="unused-column")
    fit = br.linear("y ~ scale(x) + z + g + offset(o)", data, weights="w").fit(method, **FEW)
    values = data[["x", "z", "o", "y"]].to_numpy().ravel()
    traces = [b"patient-", *(v.tobytes() for v in values), *(str(v).encode() for v in values)]
    for include_data in (True, False):
        fit.save(tmp_path / "fit.nc", include_data=include_data)
        content = (tmp_path / "fit.nc").read_bytes()
        assert any(trace in content for trace in traces) == include_data
        assert b"unused-column" not in content
    loaded = br.load(tmp_path / "fit.nc")
    for call in (loaded.predict, loaded.loo, loaded.ppc, loaded.log_likelihood, loaded.model.fit):
        with pytest.raises(BayesRegError, match="not saved with this fit"):
            call()
    again = loaded.model.with_data(data).fit(method, **FEW)
    assert_array_equal(again.draws(), fit.draws())


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(fit, path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((BayesRegError, KeyboardInterrupt)):
        fit.save(path, include_data=False)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_text_that_netcdf_cannot_hold_is_refused(path):
    fit = br.linear("y ~ g", DATA.assign(g=DATA.g + "\0z")).fit("exact", draws=10)
    with pytest.raises(BayesRegError, match="control character"):
        fit.save(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_loaded_fit_can_replace_its_file_through_a_link(fit, path):
    path.chmod(0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    br.load(link).save(link, include_data=False)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert "training_data" not in xr.load_datatree(path).children


def test_bad_paths(fit, tmp_path):
    for target in (tmp_path, tmp_path / "no" / "fit.nc", None, 3):
        for call in (fit.save, br.load):
            with pytest.raises(BayesRegError, match="file|folder"):
                call(target)
    assert not os.listdir(tmp_path)


def test_truncated_and_foreign_files(fit, path):
    whole = path.read_bytes()
    for content in (b"", whole[:100], whole[:-50], b"a,b\n1,2\n", pickle.dumps(fit)):
        path.write_bytes(content)
        with pytest.raises(BayesRegError, match="truncated, damaged or of another kind"):
            br.load(path)
    fit.idata.to_netcdf(path)
    with pytest.raises(BayesRegError, match="not a bayesreg fit"):
        br.load(path)


@pytest.mark.parametrize("what", ["draw", "row", "label"])
def test_a_changed_byte_is_noticed(fit, path, what):
    found = {"draw": fit.draws().sigma[7].tobytes(), "row": DATA.x[3].tobytes(), "label": b"g[T.b]"}
    content = bytearray(path.read_bytes())
    content[content.rindex(found[what])] ^= 1
    path.write_bytes(content)
    with pytest.raises(BayesRegError, match="checksum"):
        br.load(path)


def rewrite(path, change):
    """Edit the description, and give the file a checksum that matches."""
    tree, about = container.read(path)
    change(about)
    container.write(path, tree, about["kind"], about)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about: about.update(format_version=99), "version 99, from a newer"),
        (lambda about: about.update(kind="other"), "kind 'other'"),
        (lambda about: about.pop("model"), "damaged"),
        (lambda about: about["model"]["design"]["names"].pop(), "damaged"),
        (lambda about: about["model"]["family"].update(name="os"), "Unknown family"),
        (lambda about: about["model"].update(priors=[["z", {"dist": "Model"}]]), "Unknown prior"),
        (lambda about: about["model"].update(formula="y ~ " + "x + " * 20_000), "limit"),
    ],
)
def test_a_wrong_description_is_refused(path, change, message):
    rewrite(path, change)
    with pytest.raises(BayesRegError, match=message):
        br.load(path)


@pytest.mark.parametrize("code", ["open('marker', 'w')", "x.to_csv('marker')", "I(x.real)"])
@pytest.mark.parametrize("place", ["formula", "response", "factor", "offset"])
@pytest.mark.parametrize("include_data", [True, False])
def test_the_allow_list_holds_at_load(fit, path, code, place, include_data, monkeypatch):
    def change(about):
        model = about["model"]
        owner, key, value = {
            "formula": (model, "formula", f"y ~ {code}"),
            "response": (model, "response", [code, False]),
            "factor": (model["design"]["factors"][0], "source", [code, False]),
            "offset": (model, "offsets", [code]),
        }[place]
        owner[key] = value

    monkeypatch.chdir(path.parent)
    fit.save(path, include_data=include_data)
    rewrite(path, change)
    with pytest.raises(BayesRegError, match="not allowed"):
        br.load(path)
    assert os.listdir() == ["fit.nc"]


@pytest.mark.parametrize("name", ["linear", "logistic", "shared"])
def test_version_1_files_still_load(name):
    expected = json.loads((FILES / "version1.json").read_text())[name]
    fit, new = br.load(FILES / f"version1-{name}.nc"), pd.DataFrame(expected["new"])
    assert fit.model.priors == expected["priors"]
    assert fit.draws().mean().to_dict() == pytest.approx(expected["means"], rel=1e-12)
    assert_allclose(fit.predict(new), expected["predictions"], rtol=1e-7)
    assert_allclose(fit.test_log_likelihood(new).pointwise, expected["scores"], rtol=1e-7)
