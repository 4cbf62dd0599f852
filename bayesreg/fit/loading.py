"""Open a saved fit."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from bayesreg.errors import BayesRegError
from bayesreg.families.custom import Family
from bayesreg.fit.core import Fit


def load(
    path: str | os.PathLike[str],
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    family: Family | None = None,
) -> Any:
    """Open a file written by ``fit.save``. It holds no code, and nothing is compiled.

    Parameters
    ----------
    path : path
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
        For a truncated, foreign, altered or newer-version file.
    """
    from bayesreg.storage import container, regression

    tree, about = container.read(path)
    try:
        if about["kind"] == "latent":
            from bayesreg import latents

            fit: Any = latents.restore(tree, about)
        else:
            fit = Fit(regression.restore(tree, about, functions, family))
    except BayesRegError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise BayesRegError(
            f"{os.fspath(path)!r} is damaged: its description does not match its contents "
            f"({error!r}). Restore a copy, or fit and save again."
        ) from error
    container.verify(path, tree)
    return fit
