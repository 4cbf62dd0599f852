"""Open a saved fit."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from bayesreg.api.fit import Fit
from bayesreg.api.model import Model
from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.model.families.custom import Family
from bayesreg.model.recipes.learning import checked_functions

_MISMATCHES = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


@stage("Loading the fit")
def load(
    path: str | os.PathLike[str],
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    family: Family | None = None,
) -> Any:
    """Open a file written by ``fit.save``. It holds no code, and nothing is compiled.

    Parameters
    ----------
    path : str or path
        The file to open.
    functions : mapping, optional
        Your own functions, if the model was built with ``functions=``.
    family : Family, optional
        Your own family, if the model was built with one.

    Returns
    -------
    Fit or LatentFit

    Raises
    ------
    BayesRegError
        For a truncated, foreign, altered, oversized or newer-version file.
    """
    from bayesreg.storage import container, migrations, regression

    tree, description = container.read(path)
    try:
        if description["kind"] == "latent":
            from bayesreg import latents

            fit = latents.restore(tree, description)
            container.verify(path, tree)
            return fit
        if description["kind"] != "regression":
            raise BayesRegError(
                f"{os.fspath(path)!r} holds a fit of the kind {description['kind']!r}, which "
                f"this bayesreg does not know. Upgrade bayesreg."
            )
        saved = migrations.upgrade(description)
        posterior = regression.restore(tree, saved, checked_functions(functions), family)
        container.verify(path, tree)
        if saved.table is not None:
            regression.check_design(posterior.spec, saved.table)
        spec = posterior.spec.with_acceleration(posterior.options.get("accelerate", True))
        return Fit(replace(posterior, spec=spec), Model(spec))
    except BayesRegError:
        raise
    except _MISMATCHES as error:
        raise BayesRegError(
            f"{os.fspath(path)!r} is damaged: its description does not match its contents "
            f"({error!r:.200}). Restore a copy, or fit and save again."
        ) from error
