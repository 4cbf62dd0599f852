"""The displays and plots of a latent fit."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from latent_cases import NUMBERS, brief_fit, table_for
from scipy import stats

from bayesreg.base.errors import BayesRegError
from bayesreg.latents import latent

matplotlib.use("agg")


@pytest.fixture(scope="module")
def ppca():
    return brief_fit(latent(table_for("ppca")))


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
