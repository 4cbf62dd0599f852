"""Small real data sets that come with the package. CREDITS.md gives sources and licences."""

from __future__ import annotations

from importlib import resources

import pandas as pd

from bayesreg.base.errors import check_choice

__all__ = ["load", "names"]

_NAMES = ("anes96", "penguins", "smoking")


def names() -> list[str]:
    """List the data sets that `load` knows.

    Returns
    -------
    list of str
        In alphabetical order.
    """
    return list(_NAMES)


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set, with the rows and column names of its source.

    Parameters
    ----------
    name : {"anes96", "penguins", "smoking"}
        ``"penguins"``: body measurements of 344 penguins of three species, collected by Kristen
        Gorman and the Palmer Station LTER (CC0). Eleven rows have gaps.
        ``"anes96"``: 944 respondents to the 1996 American National Election Study (public
        domain). ``vote`` is 1 for Dole and 0 for Clinton.
        ``"smoking"``: days to relapse of 125 smokers in the randomised trial of Steinberg and
        others (CC0). ``ttr`` is censored where ``relapse`` is 0.

    Returns
    -------
    pandas.DataFrame
        A new table on every call. The columns are described in CREDITS.md, beside this module.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.datasets.load("penguins").shape
    (344, 8)
    """
    check_choice("data set", name, _NAMES)
    with resources.files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
