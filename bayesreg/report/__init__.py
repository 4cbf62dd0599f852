"""The HTML report of a fit."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesreg.base.errors import BayesRegError, check_flag, check_fraction

if TYPE_CHECKING:
    from bayesreg import Fit

__all__ = ["write"]


def write(
    fit: Fit,
    path: str | os.PathLike[str],
    test: Any = None,
    title: str | None = None,
    *,
    prob: float = 0.9,
    suggest: bool = False,
) -> Path:
    """Write one self-contained HTML page about a fit, atomically.

    The page opens with a verdict. Warnings from its analyses go into the page instead of being
    raised, and so does the reason why an analysis does not apply.

    Parameters
    ----------
    fit : Fit
        The fit to report on.
    path : path
        The file to write, in a folder that exists.
    test : table or (X, y), optional
        Held-out rows to check and score.
    title : str, optional
        By default the kind of model and its formula.
    prob : float
        The mass of every interval and band.
    suggest : bool
        Also run ``fit.suggest()``, and show the better models that it finds.

    Returns
    -------
    pathlib.Path
    """
    from bayesreg.inference.posterior import Posterior
    from bayesreg.plots import canvas
    from bayesreg.report import document, findings
    from bayesreg.storage.files import replacing

    # Fit.report calls this, so Fit itself cannot be imported here.
    if not isinstance(getattr(fit, "_posterior", None), Posterior):
        raise BayesRegError(f"A report needs a Fit, from model.fit(); got {type(fit).__name__}.")
    if not isinstance(title, str | None):
        raise BayesRegError(f"title must be text; got {title!r}.")
    prob = check_fraction("prob", prob)
    check_flag("suggest", suggest)
    if not isinstance(path, str | os.PathLike):
        raise BayesRegError(f"path must name a file, such as 'report.html'; got {path!r}.")
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        raise BayesRegError(
            f"{os.fspath(path)!r} is not a plain file; name one, such as 'report.html'."
        )
    # Entered first, so that a path that cannot be written fails before the long work.
    with replacing(target) as scratch:
        found = findings.gather(fit, test, prob, suggest=suggest)
        with canvas.sketching(found.spec.accelerated):
            page = document.assemble({"fit": found}, title)
        scratch.write_bytes(page.html())
    return target
