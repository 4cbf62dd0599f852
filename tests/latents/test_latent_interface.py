"""What holds for every latent model: its maths twice over, values and files."""

import copy
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytensor
import pytest
from latent_cases import KINDS, assert_same_fit, brief_fit, by_row, table_for
from scipy import stats

import bayesreg as br
from bayesreg.base.errors import BayesRegError, ConvergenceWarning
from bayesreg.latents import latent, objective, restore
from bayesreg.latents.autoencoder import Autoencoder, kl_by_dimension
from bayesreg.storage import container

VERSION_1 = Path(__file__).parents[1] / "files" / "latent_v1.nc"


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def fit(kind):
    return brief_fit(latent(table_for(kind), **KINDS[kind]))


@pytest.fixture
def new(kind):
    return table_for(kind, 12, seed=1)


@pytest.fixture(scope="module")
def ppca():
    return brief_fit(latent(table_for("ppca")))


# The maths, in NumPy and in PyTensor


def test_pytensor_and_numpy_agree_on_the_elbo_and_its_gradient(fit):
    spec, values, rng = fit._spec, fit.model._rows.values[:7], np.random.default_rng(0)
    weights = {n: fit._net.weights[n] + 0.1 * rng.normal(size=s) for n, s in spec.shapes().items()}
    noise = rng.normal(size=(7, 2))

    mean, log_sd = Autoencoder(spec, weights).encode(values)

    def reconstruction(weights):
        mean, log_sd = Autoencoder(spec, weights).encode(values)
        z = mean + np.exp(log_sd) * noise
        fits = Autoencoder(spec, weights).log_density(values, z) - spec.log_jacobian
        return fits.sum(), z

    def path(weights):
        # With its control variate, the gradient is that of log p(x, z) / q(z) along z alone.
        fits, z = reconstruction(weights)
        return fits + (stats.norm.logpdf(z) - stats.norm.logpdf(z, mean, np.exp(log_sd))).sum()

    arguments = (spec.inputs(values), spec.targets(values), noise, *weights.values())
    inputs, symbolic = objective.graph(spec.family, objective.signature(spec))
    value = pytensor.function(inputs, symbolic, mode="FAST_COMPILE")(*arguments)
    kl = kl_by_dimension(mean, log_sd).sum()
    assert value == pytest.approx(reconstruction(weights)[0] - kl, rel=1e-7)
    slopes = objective.gradient(spec.family, objective.signature(spec))(*arguments)
    for (name, array), slope in zip(weights.items(), slopes, strict=True):
        step = 1e-6 * rng.normal(size=array.shape)
        rise = path(weights | {name: array + step}) - path(weights | {name: array - step})
        assert (slope * step).sum() == pytest.approx(rise / 2, rel=1e-4), name


def test_the_gradient_is_finite_at_huge_logits():
    fit = brief_fit(latent(table_for("items"), family="bernoulli"))
    spec, values = fit._spec, fit.model._rows.values
    weights = {name: fit._net.weights[name] for name in spec.shapes()}
    weights["decoder_bias"] = np.array([900.0, -900, 0, 0, 0])
    gradient = objective.gradient(spec.family, objective.signature(spec))
    slopes = gradient(spec.inputs(values), values, np.zeros((120, 2)), *weights.values())
    found = dict(zip(weights, slopes, strict=True))["decoder_bias"][:2]
    np.testing.assert_allclose(found, values[:, :2].sum(axis=0) - [120, 0])


def test_to_pymc_is_the_generative_density_in_user_units(fit, new):
    model = fit.to_pymc(new)
    assert [variable.name for variable in model.free_RVs] == ["z"]
    assert model.named_vars_to_dims == {"z": ("obs", "latent"), "x": ("obs", "column")}
    z = np.random.default_rng(0).normal(size=(12, 2))
    expected = fit._net.log_density(fit._rows(new)[0], z).sum()
    found = model.compile_logp(mode="FAST_COMPILE")({"z": z})
    assert found == pytest.approx(expected + stats.norm.logpdf(z).sum(), rel=1e-7)


def test_relabelling_the_latents_keeps_the_decoder(fit):
    order, shift, scale = np.array([1, 0]), np.array([0.3, -1]), np.array([2, -0.5])
    moved = fit._net.relabel(order, shift, scale)
    rows = fit.model._rows.values
    (mean, log_sd), (new_mean, new_log_sd) = (net.encode(rows) for net in (fit._net, moved))
    np.testing.assert_allclose(new_mean, ((mean - shift) / scale)[:, order])
    np.testing.assert_allclose(np.exp(new_log_sd), (np.exp(log_sd) / abs(scale))[:, order])
    np.testing.assert_allclose(moved.decode(new_mean), fit._net.decode(mean))


def test_loadings_are_the_decoders_mean_slopes(fit):
    z = np.random.default_rng(0).normal(size=(20_000, 1, 2))
    up, down = (fit._net.decode(z + step * np.eye(2)) for step in (1e-5, -1e-5))
    slopes = (up - down) / 2e-5
    error = abs(fit.loadings(standardized=True).to_numpy().T - slopes.mean(axis=0))
    assert (error <= 5 * stats.sem(slopes) + 1e-8).all()


def test_one_gradient_function_serves_other_tables_and_sizes():
    brief_fit(latent(table_for("gaussian_vae"), hidden=(6, 5)))
    built = objective.gradient.cache_info().misses
    brief_fit(latent(table_for("ppca", 50).iloc[:, :3], n_latent=1, hidden=(2, 9)), batch_size=16)
    assert objective.gradient.cache_info().misses == built


# Values in, values out


def test_a_rows_results_do_not_depend_on_the_other_rows(fit, new):
    before, whole = new.copy(), by_row(fit, new)
    assert whole.index.equals(new.index)
    shuffled = new.iloc[[5, 2], ::-1].assign(unused=np.nan)
    pd.testing.assert_frame_equal(by_row(fit, shuffled), whole.iloc[[5, 2]], rtol=1e-12)
    np.testing.assert_allclose(by_row(fit, new.iloc[3].to_dict()), whole.iloc[[3]], rtol=1e-12)
    many = pd.concat([new] * 60)  # more than one block
    np.testing.assert_allclose(fit.reconstruct(many)[-12:], fit.reconstruct(new), rtol=1e-12)
    pd.testing.assert_frame_equal(new, before)


def test_equal_seeds_give_equal_fits(fit, new):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_same_fit(fit, brief_fit(fit.model), new)
    assert not fit.history().equals(brief_fit(fit.model, seed=1).history())
    assert not fit.sample(5).equals(fit.sample(5, seed=1))
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.slow
def test_threads_can_fit_at_once():
    model = latent(table_for("items"), family="bernoulli")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # A hundred steps are too few.
        with ThreadPoolExecutor(3) as pool:
            fits = list(pool.map(lambda _: model.fit(max_steps=100), range(3)))
    assert all(fit.encode().equals(fits[0].encode()) for fit in fits)


def test_fits_survive_pickle_and_deepcopy(fit, new):
    assert_same_fit(fit, pickle.loads(pickle.dumps(fit)), new)
    assert_same_fit(fit, copy.deepcopy(fit), new)


def test_editing_inputs_or_results_changes_no_fit():
    table = table_for("ppca")
    model = latent(table)
    table.iloc[:, :] = 0.0
    fit = brief_fit(model)
    for method in (fit.summary, fit.loadings, fit.history, fit.dimensions, fit.encode):
        result = method()
        result.iloc[0, 0] = 99.0
        result.index.name = "edited"
    fit.diagnostics().values.clear()
    assert_same_fit(fit, brief_fit(latent(table_for("ppca"))), table_for("ppca", 3))
    assert fit.encode().index.name is None
    with pytest.raises(AttributeError):
        fit.model = None


def test_training_scores_say_that_they_are_optimistic(ppca):
    assert "optimistic" in ppca.elbo().note
    assert "optimistic" in repr(ppca.log_likelihood())
    assert ppca.test_elbo(table_for("ppca", 3)).note == ""


def test_the_encoding_feeds_a_regression(ppca):
    scores = ppca.encode()
    assert list(scores) == ["z1", "z2", "z1_sd", "z2_sd"]
    y = 1 + 2 * scores["z1"] - scores["z2"] + np.random.default_rng(0).normal(0, 0.1, 120)
    by_formula = br.linear("y ~ z1 + z2", scores.assign(y=y), sigma=0.1)
    for model in (by_formula, br.linear(ppca.encode(sd=False), y, sigma=0.1)):
        found = model.fit(method="exact").summary()
        assert (abs(found["mean"] - [1, 2, -1]) < 4 * found["sd"]).all()


def test_progress_is_shown_only_on_request(capsys):
    model = latent(table_for("ppca"))
    brief_fit(model)
    assert capsys.readouterr().err == ""
    brief_fit(model, progress=True)
    assert "step 30, ELBO" in capsys.readouterr().err


# Files


def test_saving_and_loading_keeps_everything(fit, new, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    assert_same_fit(fit, loaded, new)
    pd.testing.assert_frame_equal(loaded.encode(), fit.encode())


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 125), pd.date_range("2020-01-01", periods=120, unit="ns")]
)
def test_the_index_is_saved(index, tmp_path):
    brief_fit(latent(table_for("ppca").set_axis(index))).save(tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").encode().index.equals(index)


def test_a_file_without_data_holds_no_rows(ppca, tmp_path):
    ppca.save(tmp_path / "fit.nc", include_data=False)
    assert b"row 17" not in (tmp_path / "fit.nc").read_bytes()
    loaded = br.load(tmp_path / "fit.nc")
    assert_same_fit(ppca, loaded, table_for("ppca", 3))
    for needs_rows in (loaded.encode, loaded.elbo, loaded.model.fit):
        with pytest.raises(BayesRegError, match="include_data=False"):
            needs_rows()


def test_a_file_whose_parts_disagree_is_refused(ppca, tmp_path):
    ppca.save(tmp_path / "fit.nc")
    tree, description = container.read(tmp_path / "fit.nc")
    for change in ({"n_latent": 3}, {"hidden": [4]}, {"family": "other"}):
        with pytest.raises(BayesRegError, match="not hold a complete latent fit"):
            restore(tree, description | {"model": description["model"] | change})


def test_the_version_1_file_still_loads_and_means_the_same():
    """The file is kept for good: never write it again. The numbers are from when it was saved."""
    fit = br.load(VERSION_1)
    rows = pd.DataFrame([["yes"] * 5, ["no", "yes", "no", "no", "yes"]], columns=list("abcde"))
    encoded = [[0.788072152, 0.60004788], [0.230093965, 0.614713529]]
    np.testing.assert_allclose(fit.encode(rows), encoded, rtol=1e-6)
    score = fit.test_log_likelihood(rows, draws=4096)
    np.testing.assert_allclose(score.pointwise, [-3.279, -3.5742], atol=0.005)
    assert len(fit.encode()) == 200


@pytest.mark.slow
def test_a_restored_fit_needs_no_compiler():
    script = (
        "import sys; from bayesreg import latents; from bayesreg.storage import container\n"
        "fit = latents.restore(*container.read(sys.argv[1])); rows = fit.sample(3)\n"
        "fit.encode(rows), fit.test_elbo(rows), fit.test_log_likelihood(rows), fit.reconstruct()\n"
        "print([m for m in ('pytensor', 'pymc', 'numba', 'matplotlib') if m in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", script, VERSION_1], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
