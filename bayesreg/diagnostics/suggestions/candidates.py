"""Build, fit and score one changed model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from bayesreg import inference
from bayesreg.base.errors import BayesRegError, PerformanceWarning, collecting, listing
from bayesreg.diagnostics import after_fit
from bayesreg.diagnostics.misfit.changes import Change, Plan
from bayesreg.diagnostics.suggestions import carrying
from bayesreg.diagnostics.suggestions.calls import Origin
from bayesreg.inference import exact
from bayesreg.inference.posterior import Posterior
from bayesreg.model import specify
from bayesreg.model.spec import Spec
from bayesreg.posterior.scores import comparable, loo

_SIZES = {"draws": 1000, "chains": 4}
_PILOT: dict[str, Any] = {"draws": 10, "chains": 1, "tune": 100, "target_accept": 0.8}
_MOST_STEPS = 250
# Past these, a chain's scores are not worth reading. A lesser failure is only stated.
_R_HAT = 1.05
_ESS = 100
_DIVERGENT = 0.01


@dataclass(frozen=True, eq=False)
class Candidate:
    """The user's model after some ``changes``, with its scores and the ``call`` that fits it."""

    changes: tuple[Change, ...]
    posterior: Posterior
    scores: loo.Pointwise
    call: str = ""
    cautions: tuple[str, ...] = ()

    @property
    def made(self) -> frozenset[Hashable]:
        """The set of ids of this model's changes, and of the simpler changes that they extend.

        One candidate is a simpler version of another if its set is a subset.
        """
        return frozenset(key for c in self.changes for key in (c.key, *c.beyond))

    @property
    def parts(self) -> frozenset[Hashable]:
        """The aspects of the model that its changes alter, such as the family or one term."""
        return frozenset(part for change in self.changes for part in change.parts)

    @property
    def sound(self) -> bool:
        """Whether its posterior was computed well enough to score it."""
        checks = self.posterior.diagnostics
        draws = len(self.posterior.flat)
        if "divergences" not in checks.values:
            return checks.pareto_k is None or checks.ok
        values = checks.values
        mixed = values["max_r_hat"] <= _R_HAT and values["min_ess_bulk"] >= _ESS
        return mixed and values["divergences"] <= _DIVERGENT * draws


def build(origin: Origin, plan: Plan) -> tuple[Spec, dict[str, Any], list[str]]:
    """Build a changed model. Also gives its options for `glm`, and a caution for any lost priors.

    It is refused unless its scores are of the same observations as the user's.
    """
    old = origin.spec
    options = origin.options(plan)
    lost = list[str]()
    spec = specify.build(str(plan.draft), origin.table, **options)
    if old.priors:
        priors, lost = carrying.carried(old, spec)
        if priors:
            options |= {"priors": priors}
            spec = specify.build(str(plan.draft), origin.table, **options)
    comparable.check({"fitted": old, "changed": spec}, {"fitted": old.rows, "changed": spec.rows})
    caution = f"Your prior for {listing(lost)} does not apply here, so the default is used."
    return spec, options, [caution] if lost else []


def _on_same_path(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keep only ``seed`` and ``accelerate`` of a fit's options, which suit any method."""
    return {name: options[name] for name in ("accelerate", "seed") if name in options}


def fitting(given: Posterior, spec: Spec, seed: int) -> dict[str, Any]:
    """The options of ``fit`` for a changed model: the user's if they serve, with enough draws."""
    method = given.method
    checks = given.diagnostics
    rough = checks.pareto_k is not None and (spec.hierarchical or not checks.ok)
    unsuited = exact.obstacle(spec) if method == "exact" else rough
    sizes = {name: max(given.options.get(name, 0), least) for name, least in _SIZES.items()}
    kept = _on_same_path(given.options) if unsuited else {"method": method} | given.options
    options = kept | sizes | {"seed": seed}
    defaults = _SIZES | {"method": "nuts", "seed": 0, "accelerate": True}
    return {name: value for name, value in options.items() if value != defaults.get(name)}


def require_tractable(spec: Spec, options: Mapping[str, Any]) -> None:
    """Refuse a model that would take NUTS tens of times the usual steps.

    Noise that has its own smooths or group effects can pinch the posterior so. A short chain tells.
    """
    if any(t.penalised and t.parameter in spec.recipe.auxiliary for t in spec.recipe.terms):
        pilot = inference.run(spec, "nuts", **_PILOT | _on_same_path(options))
        if (steps := pilot.stats["n_steps"].mean()) > _MOST_STEPS:
            raise BayesRegError(
                f"It is too slow to sample: a short chain took {steps:.0f} steps a draw."
            )


def careful(posterior: Posterior, options: dict[str, Any]) -> dict[str, Any]:
    """Safer fitting options for a retry after failed diagnostics.

    NUTS gets more draws, longer tuning and smaller steps. Any other method gives way to NUTS.
    """
    if posterior.method != "nuts":
        return _on_same_path(options)
    return options | {"draws": 2 * posterior.shape[1], "tune": 1500, "target_accept": 0.99}


def sample(spec: Spec, options: dict[str, Any]) -> tuple[Posterior, loo.Pointwise, list[str]]:
    """Fit a model. Gives the posterior, its LOO scores, and the warnings that those would raise."""
    with collecting() as caught:
        options = {"method": "nuts", **options}
        posterior = after_fit.announce(inference.run(spec, **options))
    cautions = [str(each) for each in caught if not isinstance(each, PerformanceWarning)]
    scores = loo.pointwise(posterior, posterior.spec.training)
    if scores.failed.any():
        cautions.append(f"{loo.high_k(posterior, scores.failed)}, so the gain may be too high.")
    return posterior, scores, cautions
