"""`table`: fits or their effects, set out for a paper."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesreg.api.fit import Fit
from bayesreg.api.model import Model
from bayesreg.base.errors import BayesRegError, check_count, check_flag
from bayesreg.base.progress import stage
from bayesreg.data.variable_labels import labels_for
from bayesreg.posterior.intervals import Summariser
from bayesreg.storage.files import FilePath, replacing
from bayesreg.tables import html, latex, names, of_fits, of_frames, sheet, text

_MOST_DIGITS = 10


def _write(path: FilePath | None, content: str) -> None:
    """Write ``content`` to any ``path``, atomically."""
    if path is not None:
        with replacing(path) as scratch:
            scratch.write_text(content, encoding="utf-8")


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """A table for a paper, from `table`. It shows in a notebook, and prints in a terminal."""

    _sheet: sheet.Sheet

    def __repr__(self) -> str:
        return text.printed(self._sheet)

    def _repr_html_(self) -> str:
        """The table as a notebook shows it."""
        return html.fragment(self._sheet)

    def to_html(self, path: FilePath | None = None) -> str:
        """Give the table as HTML, which keeps its layout in a word processor.

        Parameters
        ----------
        path : path, optional
            Also write it to this file, as a whole page.

        Returns
        -------
        str
            A fragment to place in a page.
        """
        _write(path, html.page(self._sheet))
        return html.fragment(self._sheet)

    def to_latex(self, path: FilePath | None = None, *, label: str | None = None) -> str:
        r"""Give the table as a LaTeX ``table`` environment.

        It needs no package, and uses the rules of booktabs if the document loads that. A table
        that is longer than a page continues in further environments.

        Parameters
        ----------
        path : path, optional
            Also write it to this file, for ``\input``.
        label : str, optional
            The key by which ``\ref`` finds it, such as ``"tab:wages"``.

        Returns
        -------
        str
        """
        if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:.-]+", label)):
            raise BayesRegError(
                f"label must be letters, digits and any of : . _ -, as in 'tab:wages'; got "
                f"{label!r:.80}."
            )
        _write(path, content := latex.floats(self._sheet, label))
        return content

    def to_markdown(self, path: FilePath | None = None) -> str:
        """Give the table as a Markdown pipe table, followed by its notes.

        Parameters
        ----------
        path : path, optional
            Also write it to this file.

        Returns
        -------
        str
        """
        _write(path, content := text.markdown(self._sheet))
        return content

    def to_frame(self, *, numbers: bool = False) -> pd.DataFrame:
        """Give the table as a DataFrame.

        Parameters
        ----------
        numbers : bool
            Give the numbers before rounding, in place of the text that the table shows.

        Returns
        -------
        pandas.DataFrame
            The table's rows as text, with its notes in ``attrs["notes"]``. With ``numbers``, a row
            for each number: model, statistic, section, heading, term, estimate, lower and upper.
        """
        return (text.numbers if check_flag("numbers", numbers) else text.frame)(self._sheet)


def _named(results: Any) -> dict[str, Fit | pd.DataFrame]:
    """The fits or tables by name. Those of a list are numbered, and a lone one has no name."""
    if isinstance(results, list | tuple):
        results = {f"({k})": result for k, result in enumerate(results, 1)}
    elif not isinstance(results, Mapping):
        results = {"": results}
    named = {sheet.plain(str(name)): result for name, result in results.items()}
    if not named or len(named) < len(results):
        raise BayesRegError(
            "table() needs one or more results with different names, as in {'crude': a, "
            "'adjusted': b}."
        )
    for result in named.values():
        if not isinstance(result, Fit | pd.DataFrame):
            hint = " Call its fit() first." if isinstance(result, Model) else ""
            raise BayesRegError(
                f"table() takes regression fits, or tables from effects(), average() or best(); "
                f"got a {type(result).__name__}.{hint}"
            )
    return named


def _checked_labels(labels: Any) -> Mapping[str, str]:
    """The user's ``labels=``, which maps text to text."""
    if labels is None:
        return {}
    texts = [*labels, *labels.values()] if isinstance(labels, Mapping) else [None]
    if not all(isinstance(each, str) for each in texts):
        raise BayesRegError(
            f"labels must map the names of columns to text, as in {{'educ': 'Years of school'}}; "
            f"got {labels!r:.80}."
        )
    return labels


def _variable_labels(result: Fit | pd.DataFrame) -> Mapping[str, str]:
    """The labels that a result has of its columns."""
    if isinstance(result, Fit):
        return result._posterior.spec.column_labels
    labels = result.attrs.get("labels")
    return labels_for(result, labels) if isinstance(labels, Mapping) else {}


@stage("Making the table")
def table(
    results: Any,
    *,
    exp: bool = False,
    prob: float | None = None,
    interval: str | None = None,
    standardized: bool = False,
    labels: Mapping[str, str] | None = None,
    digits: int = 2,
    caption: str = "",
) -> Table:
    """Set out one fit, several side by side, or tables of effects, as a paper would show them.

    Each factor gets a heading and a reference row. The sds of group effects and the facts about
    each model stand at the foot, and a note says in words what is estimated.

    Parameters
    ----------
    results : Fit, pandas.DataFrame, or a mapping or list of them
        Fits, or tables from ``effects``, ``average``, ``best``, ``summary`` or ``odds_ratios`` and
        its like. The keys of a mapping head the columns.
    exp : bool
        Show the exponentials of a fit's coefficients, such as odds ratios or rate ratios. It needs
        a link under which they are ratios, or a response such as ``log(y)``. A table that holds
        ratios already, as that of ``hazard_ratios`` does, is shown as it is.
    prob : float, optional
        The mass of the intervals; 0.9 by default. A table of effects keeps its own.
    interval : {"eti", "hdi"}, optional
        Equal-tailed intervals, which are the default, or highest-density ones.
    standardized : bool
        Show standardised coefficients, as in `Fit.summary`.
    labels : mapping, optional
        The text to show for a column of the data, or for a parameter such as ``"Intercept"``. By
        default a column has the variable label from its file, or else its name.
    digits : int
        How many significant digits of its uncertainty each estimate shows.
    caption : str
        The title above the table.

    Returns
    -------
    Table
        It has ``to_html``, ``to_latex``, ``to_markdown`` and ``to_frame``.

    Examples
    --------
    >>> import bayesreg as br
    >>> data = br.datasets.load("penguins").dropna()
    >>> fit = br.linear("body_mass_g ~ sex", data).fit("exact")
    >>> list(br.table(fit).to_frame().index[:4])
    ['Intercept', 'sex', 'female', 'male']
    """
    named = _named(results)
    summariser = Summariser.of(
        0.9 if prob is None else prob, "eti" if interval is None else interval
    )
    exp = check_flag("exp", exp)
    standardized = check_flag("standardized", standardized)
    options = of_fits.Options(summariser, exp, standardized)
    if check_count("digits", digits) > _MOST_DIGITS:
        raise BayesRegError(f"digits must be at most {_MOST_DIGITS}; got {digits}.")
    if not isinstance(caption, str):
        raise BayesRegError(f"caption must be text; got {caption!r:.80}.")
    found = {}
    shared = names.shared([*map(_variable_labels, named.values())], _checked_labels(labels))
    for (name, result), own in zip(named.items(), shared, strict=True):
        if isinstance(result, Fit):
            found[name] = of_fits.result(result._posterior, own, options)
        elif standardized or (exp and not result.attrs.get("ratio")):
            raise BayesRegError(
                f"{'standardized' if standardized else 'exp'}=True needs a fit's draws, and this "
                f"is a table of summaries. Pass the fit, or leave the option out and pass a table "
                f"from effects(kind='ratio'), odds_ratios() or summary(standardized=True)."
            )
        else:
            found[name] = of_frames.result(result, prob, interval, own, digits)
    return Table(sheet.side_by_side(found, caption, digits))
