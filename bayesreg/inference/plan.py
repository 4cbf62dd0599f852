"""Which accelerators a model gets, before and after the fit, and why it does not get the rest.

This is the only module that imports `bayesreg.accelerate`, and only once an accelerator is wanted.
Each question has an answer on the general path too, so no caller needs to know which one it is on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesreg.base import cache
from bayesreg.base.display import Card
from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.inference.chains import Chains
from bayesreg.inference.modes import hierarchy, starts
from bayesreg.inference.modes.geometry import Geometry
from bayesreg.model import likelihood
from bayesreg.model.density import Density
from bayesreg.model.families import derivatives
from bayesreg.model.spec import Spec

if TYPE_CHECKING:
    from bayesreg.accelerate.taylor.hermite import HermiteApproximation

type Scorer = Callable[[np.ndarray], np.ndarray]
# Runs NUTS in a geometry, each of whose gradients reads this many cells of the design.
type Sampler = Callable[[Geometry, int], Chains]

_SWITCHED_OFF = "accelerate=False"
# With more parameters, a few rows cannot stand for the rest.
_MOST_INTERPOLATED = 40
_FEWEST_INTERPOLATED = 10_000


@dataclass(frozen=True, repr=False)
class Plan(Card):
    """The accelerators that a fit will use, and why not the rest; from ``model.plan()``.

    None of them changes the posterior. Without any, a fit runs ``model.to_pymc()`` as it stands.
    """

    _spec: Spec
    _method: str = "nuts"
    _sampler: str | None = None
    _compress: bool = True

    def _against_tracing(self) -> str | None:
        """Why the likelihood cannot be traced and then compiled or expanded; None if it can."""
        spec = self._spec
        if not spec.accelerated:
            return _SWITCHED_OFF
        if not spec.layout.additive:
            return "a predictor is not constant columns times coefficients"
        if not derivatives.traceable(spec.family):
            return f"the density of the {spec.family.name} family cannot be traced"
        return None

    def _against_tuned_priors(self) -> str | None:
        """Why the priors have no forms in coordinates that suit a sampler; None if they have."""
        if not self._spec.accelerated:
            return _SWITCHED_OFF
        from bayesreg.accelerate import pilot

        return pilot.obstacle(self._spec)

    def _against_kernels(self) -> str | None:
        """Why the density cannot use compiled loops over the rows; None if it can."""
        return self._against_tracing() or self._against_tuned_priors()

    def _against_own_density(self) -> str | None:
        """Why the method needs no log density compiled by bayesreg; None if it needs one."""
        if self._method == "exact":
            return "method='exact' needs no density"
        return self._sampler and f"sampler={self._sampler!r} runs the plain model"

    def _against_compiled_likelihood(self) -> str | None:
        """Why this method will not use compiled loops over the rows; None if it will."""
        return self._against_own_density() or self._against_kernels()

    def _against_sufficient_statistics(self) -> str | None:
        """Why the rows cannot be replaced by the R factor of [X y]; None if they can."""
        plain = None if self._spec.summarised else "it is not a linear model without group terms"
        return self._against_tracing() or plain

    def _against_shorter_forms(self) -> str | None:
        """Why NUTS must read every row for each gradient; None if it need not."""
        if self._method != "nuts":
            return f"it serves NUTS, and not method={self._method!r}"
        return self._against_compiled_likelihood() or (None if self._compress else "compress=False")

    def _against_marginalised_groups(self) -> str | None:
        """Why no group term will be integrated out; None if one will."""
        if reason := self._against_shorter_forms():
            return reason
        from bayesreg.accelerate import marginalised_groups

        return marginalised_groups.obstacle(self._spec)

    def _against_marginalised_slopes(self) -> str | None:
        """Why no part of the shrunk slopes will be integrated out; None if one will."""
        if reason := self._against_shorter_forms():
            return reason
        from bayesreg.accelerate import marginalised_slopes

        return marginalised_slopes.obstacle(self._spec)

    def _against_cubic(self) -> str | None:
        """Why no cubic expansion of the likelihood will be tried; None if one will."""
        if reason := self._against_shorter_forms():
            return reason
        from bayesreg.accelerate import compression

        return compression.obstacle(self._spec)

    def _against_shortcuts(self) -> str | None:
        """Why predictions and scores will use every draw for every row; None if they need not."""
        if not self._spec.accelerated:
            return _SWITCHED_OFF
        from bayesreg.accelerate.taylor import hermite

        # The size is asked first, since a small saved fit should predict with no further import.
        return hermite.obstacle(self._spec) or self._against_tracing()

    def _against_interpolation(self, rows: int) -> str | None:
        """Why effects over so many ``rows`` will take each under every draw; or None."""
        spec = self._spec
        if not spec.accelerated:
            return _SWITCHED_OFF
        if rows < _FEWEST_INTERPOLATED:
            return f"they serve {_FEWEST_INTERPOLATED:,} rows or more, in the fit or in data="
        if not (spec.layout.additive and spec.response.has_smooth_mean):
            return "the mean is not a smooth function of linear predictors"
        if len(spec.layout.labels) - len(spec.layout.indices("effect")) > _MOST_INTERPOLATED:
            return f"more than {_MOST_INTERPOLATED} parameters besides any group effects"
        return None

    @property
    def declined(self) -> dict[str, str | None]:
        """Each accelerator by name, with the reason why it is not used, or None if it is."""
        return {
            "tuned coordinates": self._against_own_density() or self._against_tuned_priors(),
            "compiled likelihood": self._against_compiled_likelihood(),
            "sufficient statistics": self._against_sufficient_statistics(),
            "marginalised groups": self._against_marginalised_groups(),
            "marginalised slopes": self._against_marginalised_slopes(),
            "cubic form": self._against_cubic(),
            "short cuts after the fit": self._against_shortcuts(),
            "interpolated effects": self._against_interpolation(self._spec.moments.rows),
        }

    @property
    def accelerators(self) -> list[str]:
        """The names of those that are used. A fit still drops one that fails its own check."""
        return [name for name, reason in self.declined.items() if reason is None]

    def _card(self) -> tuple[str, list[tuple[str, str]]]:
        """The title, and a line for each accelerator."""
        declined = self.declined
        general = self._method != "exact" and declined["tuned coordinates"]
        path = ", on to_pymc() as it stands" if general else ""
        rows = [(name, f"no: {reason}" if reason else "yes") for name, reason in declined.items()]
        return f"Plan for method={self._method!r}{path}", rows


class Route(Plan):
    """A plan as it is carried out: each step by an accelerator, or else on the general path."""

    def require_few_passes(self) -> None:
        """Refuse a fit of a Dask table that would take a pass over it for every gradient."""
        spec = self._spec
        method = self._method
        if spec.source.out_of_core and (reason := self._against_tracing()):
            raise too_many_passes(f"With {reason}, a fit", "Fit a sample in memory")
        if not spec.needs_passes:
            return
        if spec.hierarchical:
            raise BayesRegError(
                f"A {spec.family.name} model whose prior has a learned scale needs NUTS, which "
                f"would take thousands of passes over a Dask table. Use fixed prior scales with "
                f"method='laplace', or fit a sample in memory: {SAMPLE_ADVICE}."
            )
        if method not in ("laplace", "nuts"):
            why = "would take thousands of passes over" if method != "exact" else "cannot summarise"
            raise BayesRegError(
                f"Unless a model is linear, with no censored or truncated response, "
                f"method={method!r} {why} a Dask table. Use method='nuts' or 'laplace', which take "
                f"a few passes and are checked on every row."
            )
        if method == "nuts" and (reason := self._against_cubic()):
            raise too_many_passes(f"With {reason}, NUTS")

    def compiling(self) -> AbstractContextManager[None]:
        """A context in which PyTensor compiles. It treats damaged cache files as missing."""
        if not self._spec.accelerated:
            return nullcontext()
        from bayesreg.accelerate.compiler import numba_cache

        return numba_cache.checked()

    def density(self, *, rows: bool = True) -> Density:
        """The log posterior. Without ``rows``, or for a Dask table, it may be the prior alone."""
        if not self._against_tuned_priors():
            from bayesreg.accelerate.density import TunedDensity

            return TunedDensity.of(self._spec, rows=rows, loops=not self._against_tracing())
        from bayesreg.inference.plain_density import PlainDensity

        cache.announce()
        with stage("Compiling the PyMC model"), self.compiling():
            return PlainDensity.of(self._spec)

    def batch_scorer(self) -> Scorer | None:
        """A function for the log-likelihood of many draws in one pass; None if no faster."""
        if self._against_kernels():
            return None
        from bayesreg.accelerate.kernels import batches

        return partial(batches.of_training, self._spec) if batches.pay(self._spec) else None

    def log_likelihood(self, theta: np.ndarray) -> np.ndarray | None:
        """The total training log-likelihood of each draw; None if no fast way applies."""
        spec = self._spec
        if not self._against_sufficient_statistics():
            indices, moments = spec.widened
            used = [*indices, *spec.layout.indices("family")]
            return likelihood.gaussian_values(moments, theta[:, used])
        # Past this many rows times draws, the compiled loop repays the time that it takes to load.
        if len(spec.training) * len(theta) > 50_000_000 and not self._against_tracing():
            from bayesreg.accelerate.kernels import batches

            return batches.of_training(spec, theta)
        return None

    def gradient_cells(self) -> int:
        """How many numbers a gradient of the whole likelihood reads."""
        if self._against_sufficient_statistics():
            return self._spec.training.cells
        return len(self._spec.widened[0]) ** 2

    def sample_with_slopes_marginalised(self, run: Sampler, seed: int) -> Chains | None:
        """Run NUTS with the large part of a wide horseshoe's slopes integrated out; or give None.

        A pilot takes the place of the search for modes, since the full density has one for every
        choice of large slopes. Some chains start at any rival mode that it finds.
        """
        if self._against_marginalised_slopes():
            return None
        from bayesreg.accelerate import marginalised_slopes

        with stage("Integrating out the slopes"):
            form = marginalised_slopes.Integrated(self._spec)
            if not form.keeps_its_digits:
                return None
            whitening = form.with_all_axes(hierarchy.whitened(form.density, form.rough).whitening)
            others = form.rival_starts(starts.prior_centre(self._spec, form.typical))
            points = whitening.whiten(np.array([whitening.centre, *others]))
        chains = run(Geometry(form.density, whitening, points, None, form.settings), form.x.size)
        measured = {"integrated_slopes": float(form.slopes.size)}
        return chains._replace(theta=form.complete(chains.theta, seed), measured=measured).mixed()

    def with_slopes_marginalised(
        self, theta: np.ndarray, seed: int
    ) -> tuple[Density, np.ndarray] | None:
        """That shorter density, with the draws ``theta`` in its coordinates; or None.

        It has the same integral as the model's, and is far nearer to a Gaussian.
        """
        if self._against_marginalised_slopes():
            return None
        from bayesreg.accelerate import marginalised_slopes

        form = marginalised_slopes.Integrated(self._spec)
        return (form.density, form.split(theta, seed)) if form.keeps_its_digits else None

    def sample_shorter_form(self, around: Geometry, run: Sampler, seed: int) -> Chains | None:
        """Run NUTS on a cheaper likelihood: groups integrated out, or a cubic expansion.

        Returns the chains, or None if neither applies and passes its check.
        """
        if around.modes and around.modes.contested:
            return None
        chains = None
        if not self._against_marginalised_groups():
            with stage("Integrating out the group effects"):
                chains = next(self._with_groups_marginalised(around, run, seed), None)
        if chains is None and not self._against_cubic():
            with stage("Building the cubic form"):
                chains = next(self._with_cubic(around, run), None)
        return chains

    def _with_groups_marginalised(
        self, around: Geometry, run: Sampler, seed: int
    ) -> Iterator[Chains]:
        """Sample with the finest group term integrated out, then draw its effects exactly."""
        from bayesreg.accelerate import marginalised_groups

        theta = around.density.theta(around.whitening.centre)[0]
        if marginalised_groups.keeps_its_digits(self._spec, theta):
            form = marginalised_groups.Integrated(self._spec, around.density, around.whitening)
            chains = run(
                Geometry.at(hierarchy.whitened(form.density, form.rough)), form.density.size
            )
            measured = {"integrated_effects": float(len(form.block.effect_indices))}
            yield chains._replace(
                theta=form.complete(chains.theta, seed), measured=measured
            ).mixed()

    def _with_cubic(self, around: Geometry, run: Sampler) -> Iterator[Chains]:
        """Sample cubic expansions with ever more rows kept exact, until one passes its check."""
        from bayesreg.accelerate import compression

        spec = self._spec
        check = None
        for form in compression.forms(spec, around.density, around.whitening):
            # The draws of a form that failed show, without sampling, whether the next may pass.
            if check is None or check.measure(form)["compression_error"] < compression.ALLOWED:
                geometry = around._replace(density=form.density)
                chains = run(geometry, form.exact_rows * spec.layout.width).mixed()
                check = compression.Check(spec, chains.theta, chains.ess_rhat)
                if (measured := check.measure(form))["compression_error"] < compression.ALLOWED:
                    yield chains._replace(measured=measured)

    def interpolates(self, rows: int) -> bool:
        """Whether an effect over so many ``rows`` may be interpolated between draws."""
        return self._against_interpolation(rows) is None

    def shortcuts(self, draws: np.ndarray) -> HermiteApproximation | None:
        """A quadrature approximation that speeds up predictions and scores; None if unsuited."""
        if self._against_shortcuts():
            return None
        from bayesreg.accelerate.taylor.hermite import HermiteApproximation

        return HermiteApproximation.of(self._spec, draws)


def too_many_passes(
    subject: str, remedy: str = "Use method='laplace', or fit a sample in memory"
) -> BayesRegError:
    """The error for a fit that would read a Dask table once for every gradient."""
    return BayesRegError(
        f"{subject} would take thousands of passes over the Dask table. {remedy}: {SAMPLE_ADVICE}."
    )
