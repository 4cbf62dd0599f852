"""The table that `Fit.suggest` returns."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from bayesreg.base.errors import printable

if TYPE_CHECKING:
    from bayesreg.api.fit import Fit

__all__ = ["Suggestions"]

_COLUMNS = ["formula", "family", "elpd_diff", "se", "reason", "call"]
_INDENT = "   "


def _wrapped(prose: str, indent: str = "") -> str:
    """Fold a paragraph for a terminal, without breaking any name in it."""
    return textwrap.fill(
        prose,
        88,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


class Suggestions(pd.DataFrame):
    """The DataFrame from `Fit.suggest`, with its ``fits`` and a ``verdict`` in words.

    A copy or a pickle keeps them. A selection of its rows or columns is a plain DataFrame.
    """

    # pandas pickles these. In attrs, they would be copied by every operation and break to_parquet.
    _metadata: ClassVar[list[str]] = ["_fits", "_table"]
    _fits: dict[int, Fit]
    _table: pd.DataFrame

    @classmethod
    def _of(cls, table: pd.DataFrame, fits: Mapping[int, Fit], data: pd.DataFrame) -> Suggestions:
        """Wrap a table, with the fit of each row and the data that its calls read."""
        made = cls(table)
        made.attrs = table.attrs
        made._fits = dict(fits)
        made._table = data
        return made

    @property
    def fits(self) -> dict[int, Fit]:
        """The fit of each row, by its label."""
        return dict(self._fits)

    @property
    def data(self) -> pd.DataFrame:
        """The table that the calls read, which is yours with a column for each array passed."""
        return self._table.copy(deep=False)

    @property
    def verdict(self) -> str:
        """The conclusion in words."""
        return self.attrs["verdict"]

    def copy(self, deep: bool = True) -> Suggestions:
        """Copy the table, with the same fits.

        Parameters
        ----------
        deep : bool
            Whether to copy the table's values too, as in pandas. The fits are always shared.
        """
        return self._of(super().copy(deep), self._fits, self._table)

    def _entries(self) -> list[list[str]]:
        """For each row: its heading, its reason and its call."""
        rows = self[_COLUMNS].itertuples(name=None)
        entries = (
            (f"{k}  {formula}  ({family})  elpd_diff {gain:+.1f}, se {se:.1f}", reason, call)
            for k, formula, family, gain, se, reason, call in rows
        )
        return [[printable(str(text)) for text in entry] for entry in entries]

    def __repr__(self) -> str:
        if list(self.columns) != _COLUMNS:
            return super().__repr__()
        # A call stays on one line, so that it can be pasted.
        entries = (
            f"{heading}\n{_wrapped(reason, _INDENT)}\n{_INDENT}{call}"
            for heading, reason, call in self._entries()
        )
        return "\n\n".join([*entries, _wrapped(printable(self.verdict))])

    def _repr_html_(self) -> str | None:
        """The suggestions and the verdict as HTML, for a notebook."""
        if list(self.columns) != _COLUMNS:
            return super()._repr_html_()
        entry = '<p><strong>{}</strong><br>{}</p><pre style="white-space:pre-wrap">{}</pre>'
        body = "".join(entry.format(*map(escape, texts)) for texts in self._entries())
        # The classes keep a notebook from reading the dollars in column names as maths.
        verdict = f"<p>{escape(printable(self.verdict))}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}{verdict}</div>'
