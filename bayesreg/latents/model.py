"""Describe a latent-variable model of a table, and fit it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.base import limits
from bayesreg.base.display import Card, Facts
from bayesreg.base.errors import (
    BayesRegError,
    ConvergenceWarning,
    check_choice,
    check_count,
    listing,
    warn,
)
from bayesreg.base.progress import stage
from bayesreg.base.threads import single_threaded
from bayesreg.latents import checks, storage
from bayesreg.latents.columns import learn
from bayesreg.latents.fit import LatentFit
from bayesreg.latents.spec import Spec
from bayesreg.latents.training import train

if TYPE_CHECKING:
    import xarray as xr


@stage("Building the model")
def latent(
    data: Any,
    *,
    n_latent: int = 2,
    family: str = "gaussian",
    noise: str = "shared",
    hidden: Sequence[int] | int = (),
    encoder_hidden: Sequence[int] | int | None = None,
    columns: Sequence[str] | None = None,
    event: Any = None,
    missing: str = "raise",
) -> LatentModel:
    """Model the columns of a table as a regression on a few unobserved predictors.

    Each row has its own z ~ N(0, I), and x ~ p(x | z). Fitting trains that decoder together
    with an encoder q(z | x) by maximising sum_i E_q[log p(x_i | z)] - KL(q(z | x_i) || p(z)).

    Parameters
    ----------
    data : table or array
        A pandas, polars or Arrow table, or an array of rows by columns.
    n_latent : int
        Latent dimensions; fewer than the columns.
    family : {"gaussian", "bernoulli"}
        Measurements, or yes/no answers with a logit link (an item-response model).
    noise : {"shared", "per_column"}
        Gaussian only. One noise sd in the user's units (probabilistic PCA), or one for each
        column (factor analysis). Only the second is unaffected by the columns' units.
    hidden : sequence of int
        Widths of the decoder's tanh layers. With any, this is a variational auto-encoder.
    encoder_hidden : sequence of int, optional
        Widths of the encoder's layers. By default ``hidden`` reversed, or ``(32,)`` for a
        linear Bernoulli decoder, whose posterior is not linear in x.
    columns : sequence of str, optional
        The columns to model; all by default.
    event : label or mapping, optional
        Bernoulli only: the label counted as 1, for every column or by column name. Not needed
        for 0/1, booleans or no/yes.
    missing : {"raise", "drop"}
        What to do about rows with missing values.

    Returns
    -------
    LatentModel

    Examples
    --------
    >>> import numpy as np, bayesreg as br
    >>> rng = np.random.default_rng(0)
    >>> table = rng.normal(size=(200, 1)) + 0.5 * rng.normal(size=(200, 4))
    >>> fit = br.latent(table, n_latent=1).fit(seed=0)
    >>> list(fit.encode(table))
    ['z1', 'z1_sd']
    """
    check_choice("family", family, ("gaussian", "bernoulli"))
    check_choice("value of noise=", noise, ("shared", "per_column"))
    if family == "bernoulli" and noise != "shared":
        raise BayesRegError(f'noise={noise!r} needs family="gaussian": Bernoulli has no noise sd.')
    if family == "gaussian" and event is not None:
        raise BayesRegError(f'event={event!r} needs family="bernoulli"; got family="gaussian".')
    decoder = _layer_widths("hidden", hidden)
    if encoder_hidden is None:
        encoder_hidden = decoder[::-1] or ((32,) if family == "bernoulli" else ())
    spec, rows = learn(
        data,
        columns,
        event,
        missing,
        family=family,
        noise=noise,
        n_latent=check_count("n_latent", n_latent),
        hidden=decoder,
        encoder_hidden=_layer_widths("encoder_hidden", encoder_hidden),
    )
    return LatentModel(spec, rows)


def _layer_widths(name: str, value: Any) -> tuple[int, ...]:
    """Check the option ``name``, a width or a list of widths of hidden layers; give a tuple."""
    widths = [value] if isinstance(value, Integral) else value
    if isinstance(widths, str) or not isinstance(widths, Iterable):
        raise BayesRegError(f"{name} must list layer widths, such as (64,) or (); got {value!r}.")
    what = f"Each width in {name}"
    return tuple(limits.check_size(what, width, 1, limits.UNITS) for width in widths)


@dataclass(frozen=True, repr=False, eq=False)
class LatentModel(Card):
    """A latent-variable model and its training rows. Build one with `latent`."""

    _spec: Spec
    _rows: storage.Rows | None

    def _training_rows(self) -> storage.Rows:
        """The training rows; an error if the fit was saved without them."""
        if self._rows is None:
            raise BayesRegError(
                "This needs the training rows, but the fit was saved with include_data=False. "
                "Pass a table, or build the model again with br.latent(table)."
            )
        return self._rows

    @single_threaded
    def fit(
        self,
        *,
        seed: int = 0,
        max_steps: int = 50_000,
        batch_size: int = 128,
        validation: float | None = None,
        init: str = "pca",
        progress: bool | None = None,
    ) -> LatentFit:
        """Train the encoder and the decoder until the ELBO stops rising.

        Parameters
        ----------
        seed : int
            The seed of the random numbers. Equal seeds give equal results.
        max_steps : int
            The most gradient steps to take. Reaching it is a `ConvergenceWarning`.
        batch_size : int
            Rows per step.
        validation : float, optional
            The share of rows held out to decide when to stop. By default 0.15 if the decoder
            has hidden layers, which would otherwise overfit, and 0 if not.
        init : {"pca", "random"}
            Start from the linear-Gaussian solution, or from random weights.
        progress : bool, optional
            Show progress; by default, in a terminal or a notebook.

        Returns
        -------
        LatentFit
        """
        spec = self._spec
        values = self._training_rows().values
        check_choice("value of init=", init, ("pca", "random"))
        options: dict[str, Any] = {
            "seed": check_count("seed", seed, 0),
            "max_steps": limits.check_size("max_steps", max_steps, 1, limits.STEPS),
            "batch_size": limits.check_size("batch_size", batch_size, 8, limits.STEPS),
            "validation_rows": self._count_validation_rows(validation),
            "init": init,
        }
        # Training holds several copies of the weights, and of each layer's values for a batch.
        weights = sum(map(math.prod, spec.shapes().values()))
        units = len(spec.columns) + sum(spec.hidden + spec.encoder_hidden)
        limits.check_memory(
            8 * weights + 3 * options["batch_size"] * units,
            f"Training {weights:,} weights on batches of {batch_size:,} rows",
            "Use narrower layers or a smaller batch_size.",
        )
        rng = np.random.default_rng(options["seed"])
        held_out, values = np.split(rng.permutation(values), [options["validation_rows"]])
        with stage("Training", progress=progress) as training:
            net, history, settled = train(spec, values, held_out, options, rng, training.update)
            with stage("Checking the fit"):
                dimensions = checks.dimensions(net, values, rng)
                measured = {"steps": float(history[-1, 0])} | checks.measure(net, values, rng)
        idle = checks.unused(dimensions)
        measured["used_dimensions"] = float((~idle).sum())
        failures = list(checks.failures(net, settled, measured, idle))
        for failure in failures:
            warn(str(failure), type(failure))
        learned = storage.Learned(
            weights=net.weights,
            history=history,
            dimensions=dimensions,
            converged=ConvergenceWarning not in map(type, failures),
            problems=tuple(map(str, failures)),
            measured=measured,
            options=options,
        )
        return LatentFit(self, learned)

    def _count_validation_rows(self, share: Any) -> int:
        """The number of rows to hold out for early stopping, given their share or None."""
        spec = self._spec
        if share is None:
            share = 0.15 if spec.hidden else 0
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) < 1:
            raise BayesRegError(
                f"validation must be a share of the rows, at least 0 and below 1; got {share!r}."
            )
        count = max(1, round(float(share) * spec.n_rows)) if share else 0
        if spec.n_rows - count < spec.n_latent + 2:
            raise BayesRegError(
                f"validation={share!r} leaves {spec.n_rows - count} of {spec.n_rows:,} rows to "
                f"train on; expected at least {spec.n_latent + 2}. Lower it, or add rows."
            )
        return count

    def _card(self) -> Facts:
        """The kind of model as a title, over its equations, rows and columns."""
        spec = self._spec
        eta = "b + W z + network(z)" if spec.hidden else "b + W z"
        if not spec.continuous:
            name = "Item-response model"
            decoder = f"x ~ Bernoulli(logit p = {eta})"
        elif spec.shares_sigma:
            name = "Probabilistic PCA"
            decoder = f"x ~ Normal({eta}, sigma)"
        else:
            name = "Factor analysis"
            decoder = f"x ~ Normal({eta}, sigma[column])"
        rows = [
            ("latents", f"z ~ Normal(0, I), {spec.n_latent} per row"),
            ("decoder", decoder + _layers_in_words(spec.hidden)),
            (
                "encoder",
                "q(z | x) = Normal(mean(x), sd(x))" + _layers_in_words(spec.encoder_hidden),
            ),
            ("rows", f"{spec.n_rows:,}"),
            ("columns", f"{len(spec.columns):,}: {listing(spec.columns, 6)}"),
        ]
        events: dict[str, list[str]] = {}
        for column, coding in zip(spec.columns, spec.codings, strict=False):
            events.setdefault(coding.event, []).append(column)
        for event, columns in events.items():
            where = listing(columns, 6) if len(events) > 1 else "every column"
            rows.append(("event", f"{event!r} in {where}"))
        if spec.constant:
            rows.append(("constant", f"{listing(spec.constant, 6)}: these say nothing about z"))
        ratio = spec.scale.max() / spec.scale.min()
        if spec.shares_sigma and ratio > 10:
            widest = spec.columns[spec.scale.argmax()]
            note = (
                f"The columns' sds differ {ratio:,.0f}-fold, so "
                f'the widest ({widest!r}) dominate. noise="per_column" ignores units.'
            )
            rows.append(("note", note))
        return "Variational auto-encoder" if spec.hidden else name, rows


def _layers_in_words(widths: tuple[int, ...]) -> str:
    """The phrase that lists hidden layers in a printout; empty if there are none."""
    return f", hidden layers of {listing(widths)}" if widths else ""


def restore(tree: xr.DataTree, description: dict[str, Any]) -> LatentFit:
    """Rebuild a `LatentFit` from the parts of a saved file, which must agree with each other."""
    try:
        spec, rows, learned = storage.unpack(tree, description)
    except (KeyError, TypeError, ValueError) as error:
        raise BayesRegError(
            f"The file does not hold a complete latent fit ({type(error).__name__}: {error}). "
            f"Expected one written by fit.save(path); restore a copy, or fit and save again."
        ) from error
    return LatentFit(LatentModel(spec, rows), learned)
