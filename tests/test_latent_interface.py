"""What holds for every latent model: its maths twice over, values, files, guards and plots."""

import copy
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytensor
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.errors import BayesRegError, BayesRegWarning, DataWarning
from bayesreg.latents import bounds, latent, network, objective, restore
from bayesreg.storage import container

matplotlib.use("agg")

VERSION_1 = Path(__file__).parent / "files" / "latent_v1.nc"
NAMES = ["my col", "größe", "a/b", r"$\nope$", "<b>x</b>"]
KINDS = {
    "ppca": {},
    "factors": {"noise": "per_column"},
    "gaussian_vae": {"noise": "per_column", "hidden": (6, 5)},
    "items": {"family": "bernoulli"},
    "bernoulli_vae": {"family": "bernoulli", "hidden": (6,)},
}


def table_for(kind, n=120, seed=0):
    rng = np.random.default_rng(seed)
    slopes = [[1, 1, 1, 1, 1], [1, -1, 0.5, -0.5, 0]]
    values = rng.normal(size=(n, 2)) @ slopes + 0.5 * rng.normal(size=(n, 5))
    values = np.where(values > 0, "yes", "no") if "family" in KINDS[kind] else 3 * values + 10
    return pd.DataFrame(values, columns=NAMES, index=[f"row {k}" for k in range(n)])


def brief_fit(model, **options):
    """A few steps are enough where only consistency is tested."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BayesRegWarning)
        return model.fit(max_steps=30, **options)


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


def by_row(fit, rows):
    scores = [fit.test_elbo(rows, draws=16), fit.test_log_likelihood(rows, draws=32)]
    return pd.concat(
        [fit.encode(rows), fit.reconstruct(rows), *(s.pointwise for s in scores)], axis=1
    )


def assert_same_fit(one, other, rows):
    pd.testing.assert_frame_equal(by_row(one, rows), by_row(other, rows), check_exact=True)
    for method in ("summary", "history", "dimensions"):
        pd.testing.assert_frame_equal(getattr(one, method)(), getattr(other, method)())
    pd.testing.assert_frame_equal(one.sample(5), other.sample(5))
    assert repr(one) == repr(other)
    assert one.diagnostics().values == other.diagnostics().values


# The maths, in NumPy and in PyTensor


def test_pytensor_and_numpy_agree_on_the_elbo_and_its_gradient(fit):
    spec, values, rng = fit._spec, fit.model._rows.values[:7], np.random.default_rng(0)
    weights = {n: fit._weights[n] + 0.1 * rng.normal(size=s) for n, s in spec.shapes().items()}
    noise = rng.normal(size=(7, 2))

    mean, log_sd = network.encode(weights, spec.inputs(values))

    def reconstruction(weights):
        mean, log_sd = network.encode(weights, spec.inputs(values))
        z = mean + np.exp(log_sd) * noise
        fits = bounds.log_density(spec, weights, spec.targets(values), z) - spec.log_jacobian
        return fits.sum(), z

    def path(weights):
        # With its control variate, the gradient is that of log p(x, z) / q(z) along z alone.
        fits, z = reconstruction(weights)
        return fits + (stats.norm.logpdf(z) - stats.norm.logpdf(z, mean, np.exp(log_sd))).sum()

    arguments = (spec.inputs(values), spec.targets(values), noise, *weights.values())
    inputs, symbolic = objective.graph(spec.family, objective.signature(spec))
    value = pytensor.function(inputs, symbolic, mode="FAST_COMPILE")(*arguments)
    kl = bounds.kl_by_dimension(mean, log_sd).sum()
    assert value == pytest.approx(reconstruction(weights)[0] - kl, rel=1e-7)
    slopes = objective.gradient(spec.family, objective.signature(spec))(*arguments)
    for (name, array), slope in zip(weights.items(), slopes, strict=True):
        step = 1e-6 * rng.normal(size=array.shape)
        rise = path(weights | {name: array + step}) - path(weights | {name: array - step})
        assert (slope * step).sum() == pytest.approx(rise / 2, rel=1e-4), name


def test_the_gradient_is_finite_at_huge_logits():
    fit = brief_fit(latent(table_for("items"), family="bernoulli"))
    spec, values = fit._spec, fit.model._rows.values
    weights = {name: fit._weights[name] for name in spec.shapes()}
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
    spec, values = fit._spec, fit._rows(new)[0]
    expected = bounds.log_density(spec, fit._weights, spec.targets(values), z).sum()
    found = model.compile_logp(mode="FAST_COMPILE")({"z": z})
    assert found == pytest.approx(expected + stats.norm.logpdf(z).sum(), rel=1e-7)


def test_relabelling_the_latents_keeps_the_decoder(fit):
    order, shift, scale = np.array([1, 0]), np.array([0.3, -1]), np.array([2, -0.5])
    moved = network.relabel(fit._weights, order, shift, scale)
    rows = fit._spec.inputs(fit.model._rows.values)
    (mean, log_sd), (new_mean, new_log_sd) = (
        network.encode(w, rows) for w in (fit._weights, moved)
    )
    np.testing.assert_allclose(new_mean, ((mean - shift) / scale)[:, order])
    np.testing.assert_allclose(np.exp(new_log_sd), (np.exp(log_sd) / abs(scale))[:, order])
    np.testing.assert_allclose(network.decode(moved, new_mean), network.decode(fit._weights, mean))


def test_loadings_are_the_decoders_mean_slopes(fit):
    z = np.random.default_rng(0).normal(size=(20_000, 1, 2))
    up, down = (network.decode(fit._weights, z + step * np.eye(2)) for step in (1e-5, -1e-5))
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
        warnings.simplefilter("ignore", BayesRegWarning)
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


# Tables

NUMBERS, ANSWERS = table_for("ppca").set_axis(list("abcde"), axis=1), table_for("items")


def test_every_kind_of_table_gives_the_same_fit():
    expected = brief_fit(latent(NUMBERS)).encode().to_numpy()
    for table in (
        NUMBERS.to_numpy(),
        pl.from_pandas(NUMBERS),
        NUMBERS.astype(object),
        NUMBERS.convert_dtypes(dtype_backend="pyarrow"),
    ):
        np.testing.assert_array_equal(brief_fit(latent(table)).encode(table), expected)


@pytest.mark.parametrize(
    ("no", "yes", "event"),
    [(0, 1, None), (False, True, None), (1, 2, None), ("z", "a", "a"), ("02", "01", "01")],
)
def test_every_coding_gives_the_same_fit(no, yes, event):
    def fit_with(no, yes, event):
        table = ANSWERS.map({"no": no, "yes": yes}.get).assign(never=no)
        return brief_fit(latent(table, family="bernoulli", event=event))

    words, other = fit_with("no", "yes", None), fit_with(no, yes, event)
    pd.testing.assert_frame_equal(other.summary(), words.summary())
    assert (other.sample(20) == words.sample(20).map({"no": no, "yes": yes}.get)).all(axis=None)
    pd.testing.assert_frame_equal(other.encode(other.sample(20)), words.encode(words.sample(20)))


def test_the_event_can_differ_by_column():
    model = latent(ANSWERS, family="bernoulli", event={"größe": "no"})
    assert "'no' in 'größe'" in repr(model)
    loadings = brief_fit(model).loadings()
    assert loadings.loc["größe"] @ loadings.loc[NAMES[4]] < 0 < loadings.iloc[0] @ loadings.iloc[4]


def test_gaps_can_be_dropped_and_other_columns_left_out():
    table = NUMBERS.assign(a=NUMBERS["a"].mask(np.arange(120) < 2), note="text", empty=np.nan)
    with pytest.warns(DataWarning, match="Dropped 2 of 120"):
        model = latent(table, columns=list("abcde"), missing="drop")
    assert brief_fit(model).encode().index.equals(table.index[2:])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (NUMBERS, {"family": "poisson"}, "Unknown family 'poisson'.*'bernoulli'"),
        (NUMBERS, {"noise": "each"}, "'per_column'"),
        (NUMBERS, {"n_latent": 0}, "n_latent must be a whole number"),
        (NUMBERS, {"n_latent": 5}, "at least 6 columns that vary; got 5"),
        (NUMBERS[:3], {}, "at least 4 rows; got 3"),
        (NUMBERS[:0], {}, "no rows"),
        (NUMBERS, {"hidden": "64"}, "hidden must list layer widths"),
        (NUMBERS, {"encoder_hidden": (8, 0)}, "Each width in encoder_hidden"),
        (NUMBERS, {"columns": "abc"}, "must be a list of column names"),
        (NUMBERS, {"columns": ["a", "q"]}, "Unknown column 'q'"),
        (NUMBERS, {"columns": []}, "columns that vary; got 0"),
        (NUMBERS, {"event": 1}, 'needs family="bernoulli"'),
        (NUMBERS.assign(a=np.nan), {}, r"Missing values in 'a' \(120\)"),
        (NUMBERS.assign(b=np.inf), {}, "'b' must be finite"),
        (NUMBERS.assign(c="word"), {}, "'c' must hold numbers.*columns=.*'word'"),
        (NUMBERS.assign(d=pd.Timestamp("2020-01-01")), {}, "'d' holds dates"),
        (NUMBERS.assign(e=0.1), {"noise": "per_column"}, "'e' are constant"),
        (NUMBERS[["a", "b"]].assign(c=NUMBERS["a"] - NUMBERS["b"]), {}, "combinations of 2"),
        (NUMBERS, {"family": "bernoulli"}, "'a' has the labels .* needs two"),
        (ANSWERS, {"family": "bernoulli", "noise": "per_column"}, "no noise sd"),
        (ANSWERS, {"family": "bernoulli", "event": "Yes"}, "'no', 'yes'.*not among them"),
        (ANSWERS, {"family": "bernoulli", "event": {"q": "no"}}, "Unknown event= column 'q'"),
        (ANSWERS.replace("no", "maybe"), {"family": "bernoulli"}, "Say which counts as 1"),
        (ANSWERS.assign(q="a"), {"family": "bernoulli", "event": {"q": "a"}}, "only the label"),
    ],
)
def test_bad_models_are_refused(table, options, message):
    with pytest.raises(BayesRegError, match=message):
        latent(table, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"batch_size": 1}, "batch_size must be .* at least 8"),
        ({"validation": 1}, "validation must be a share"),
        ({"validation": 0.99}, "leaves 1 of 120 rows"),
        ({"init": "svd"}, "'pca', 'random'"),
        ({"progress": "yes"}, "progress must be"),
    ],
)
def test_bad_fit_options_are_refused(options, message):
    with pytest.raises(BayesRegError, match=message):
        latent(NUMBERS).fit(**options)


def test_bad_new_rows_are_refused():
    named, plain = brief_fit(latent(NUMBERS)), brief_fit(latent(NUMBERS.to_numpy()))
    items = brief_fit(latent(ANSWERS, family="bernoulli"))
    for call, rows, message in [
        (named.encode, NUMBERS.drop(columns="c"), "Unknown column 'c'"),
        (named.encode, NUMBERS.assign(b=np.nan), "Missing values in 'b'"),
        (named.encode, NUMBERS.to_numpy(), "trained on named columns"),
        (named.test_elbo, NUMBERS.assign(a=1e300), "overflows at rows 'row 0'"),
        (named.test_log_likelihood, "rows.csv", "Expected a pandas"),
        (plain.encode, np.ones((2, 6)), "6 columns; expected 5"),
        (plain.encode, np.ones(5), r"shape \(1, 5\)"),
        (items.encode, ANSWERS.assign(größe="maybe"), "'größe' has the labels 'maybe'"),
        (items.sample, 0, "n must be"),
    ]:
        with pytest.raises(BayesRegError, match=message):
            call(rows)


# Displays


@pytest.fixture
def drawn():
    def draw(figure):
        figure.draw_without_rendering()  # bad mathtext fails only here
        return figure

    yield draw
    plt.close("all")


def test_names_stay_text_in_html(ppca):
    assert "&lt;b&gt;x" in ppca._repr_html_()
    assert "<b>" not in ppca._repr_html_()


def test_the_history_plot_shows_both_terms(drawn):
    fit = brief_fit(latent(NUMBERS), validation=0.2, init="random")
    axes = drawn(fit.plot.history()).axes
    for ax, name in zip(axes, ["elbo", "reconstruction", "kl"], strict=True):
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), fit.history()[name])
    np.testing.assert_array_equal(axes[0].lines[-1].get_ydata(), fit.history()["validation_elbo"])


def test_the_loadings_plot_shows_the_loadings(ppca, drawn):
    axes = drawn(ppca.plot.loadings()).axes
    widths = np.transpose([[bar.get_width() for bar in ax.patches] for ax in axes])
    np.testing.assert_allclose(widths, ppca.loadings(standardized=True))
    assert axes[0].get_yticklabels()[1].get_text() == "größe"


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_the_scatter_shows_means_and_intervals(ppca, drawn, prob):
    rows = table_for("ppca", 20).assign(group=[r"$\nope$", "_b"] * 10)
    figure = drawn(ppca.plot.latents(rows, color="group", prob=prob))
    across, _, first, _ = figure.axes[0].collections
    q = ppca.encode(rows)
    np.testing.assert_allclose(first.get_offsets(), q[["z1", "z2"]][::2])
    expected = np.transpose(stats.norm.interval(prob, q["z1"], q["z1_sd"]))
    np.testing.assert_allclose(np.array(across.get_segments())[:, :, 0], expected)
    assert len(figure.legends[0].get_texts()) == 2


def test_the_scatter_of_one_latent_coloured_by_numbers(drawn):
    fit = brief_fit(latent(NUMBERS, n_latent=1))
    scatter, bar = drawn(fit.plot.latents(color=NUMBERS["a"])).axes
    np.testing.assert_allclose(scatter.collections[-1].get_array(), NUMBERS["a"])
    assert bar.get_ylabel() == "a"
    for options, message in [
        ({"y": "z2"}, "Unknown latent 'z2'"),
        ({"color": "a"}, "pass the table"),
        ({"color": [1, 2]}, "2 values for 120 rows"),
        ({"color": NUMBERS.index}, "120 labels"),
    ]:
        with pytest.raises(BayesRegError, match=message):
            fit.plot.latents(**options)
