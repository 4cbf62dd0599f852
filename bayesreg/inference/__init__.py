"""The inference methods. A new one is a module with a ``fit``, and a line in ``REGISTRY``."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.base.errors import check_choice, check_flag, check_known
from bayesreg.base.threads import single_threaded
from bayesreg.inference.options import check_precision, check_seed, sizes
from bayesreg.inference.plan import Route
from bayesreg.inference.posterior import Posterior
from bayesreg.model import fingerprint
from bayesreg.model.spec import Spec

# Modules by name, so that each is imported only when used.
REGISTRY = {
    "nuts": "bayesreg.inference.nuts",
    "exact": "bayesreg.inference.exact",
    "laplace": "bayesreg.inference.laplace",
    "vi": "bayesreg.inference.vi",
}


def planned(spec: Spec, method: str, options: dict[str, Any]) -> Route:
    """Check a method's name and options, and return the plan of speed-ups that the fit will use."""
    check_choice("method", method, REGISTRY)
    valid = [name for name in inspect.signature(_fit_of(method)).parameters if name != "spec"]
    check_known(f"option for method={method!r},", options, [*valid, "progress", "accelerate"])
    sampler = options.get("sampler")
    compress = options.get("compress", True)
    check_choice("sampler", sampler, (None, "pymc", "nutpie", "numpyro"))
    check_flag("compress", compress)
    return Route(spec, method, sampler, compress)


def _fit_of(method: str) -> Callable[..., Posterior]:
    """The function that fits by a method, imported now."""
    return importlib.import_module(REGISTRY[method]).fit


@single_threaded
def run(
    spec: Spec,
    method: str,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    **options: Any,
) -> Posterior:
    """Fit by ``method``. Failed checks are in the result, and no warning is given of them.

    By default a model is accelerated if the fit that it came from was.
    """
    spec = spec.with_acceleration(options.pop("accelerate", spec.accelerated))
    route = planned(spec, method, options)
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    options |= sizes(spec, draws, chains, options) | {"seed": check_seed(seed)}
    check_precision(spec, method)
    route.require_few_passes()
    own = options | {"seed": fingerprint.stream(spec, options["seed"])}
    if not spec.accelerated:
        options["accelerate"] = False
    return replace(_fit_of(method)(spec, **own), options=options)
