"""The inference methods. A new one is a module with a ``fit``, and a line in ``REGISTRY``."""

from __future__ import annotations

import importlib
import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.base.errors import (
    BayesRegError,
    check_choice,
    unknown,
)
from bayesreg.base.progress import wanted
from bayesreg.base.threads import single_threaded
from bayesreg.data.partitions import SAMPLE_ADVICE
from bayesreg.inference.options import check_precision, check_seed, sizes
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


def _require_few_passes(spec: Spec, method: str) -> None:
    """Only a linear model can be fitted from the summaries of a Dask table by every method."""
    if spec.hierarchical:
        raise BayesRegError(
            f"A {spec.family.name} model whose prior has a learned scale needs NUTS, which would "
            f"take thousands of passes over a Dask table. Use fixed prior scales with "
            f"method='laplace', or fit a sample in memory: {SAMPLE_ADVICE}."
        )
    if method not in ("laplace", "nuts"):
        kind = "censored " * spec.family.censored + "truncated " * spec.family.truncated
        why = "would take thousands of passes over" if method != "exact" else "cannot summarise"
        raise BayesRegError(
            f"For a {kind}{spec.family.name} model, method={method!r} {why} a Dask table. Use "
            f"method='nuts' or 'laplace', which take a few passes and are checked on every row."
        )


@single_threaded
def run(
    spec: Spec,
    method: str,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    progress: bool | None = False,
    **options: Any,
) -> Posterior:
    """Fit by ``method``. Failed checks are in the result; `announce` warns of them."""
    check_choice("method", method, REGISTRY)
    fit = importlib.import_module(REGISTRY[method]).fit
    valid = [name for name in inspect.signature(fit).parameters if name != "spec"]
    if strange := [name for name in options if name not in valid]:
        raise unknown(f"option for method={method!r},", strange[0], valid)
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    options |= sizes(spec, draws, chains, options) | {"seed": check_seed(seed)}
    check_precision(spec, method)
    progress = wanted(progress)
    if spec.needs_passes:
        _require_few_passes(spec, method)
        spec = replace(spec, source=spec.source.reporting(progress))
    own = options | {"seed": fingerprint.stream(spec, options["seed"])}
    return replace(fit(spec, progress=progress, **own), options=options)
