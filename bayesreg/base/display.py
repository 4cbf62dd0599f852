"""Text and notebook displays of a titled list of facts."""

from __future__ import annotations

from html import escape

from bayesreg.base.errors import printable

# A title, and (label, text) rows.
type Facts = tuple[str, list[tuple[str, str]]]


class Card:
    """Gives ``repr`` and a notebook display to any class that defines ``_card``."""

    def _card(self) -> Facts:
        """The title and the (label, text) rows of the object's printout; subclasses define it."""
        raise NotImplementedError

    def _printable_card(self) -> Facts:
        """The title and (label, text) rows of the printout, with control characters escaped."""
        title, rows = self._card()
        return printable(title), [(printable(label), printable(text)) for label, text in rows]

    def __repr__(self) -> str:
        """The object's printout: its title, then one aligned line for each (label, text) row."""
        title, rows = self._printable_card()
        width = max((len(label) for label, _ in rows), default=0)
        return "\n".join([title, *(f"  {k:<{width}}  {text}".rstrip() for k, text in rows)])

    def _repr_html_(self) -> str:
        """The title and rows as an HTML table, for notebooks."""
        title, rows = self._printable_card()
        cell = 'style="text-align:left;white-space:pre-wrap"'
        body = "".join(
            f"<tr><th {cell}>{escape(label)}</th><td {cell}>{escape(text)}</td></tr>"
            for label, text in rows
        )
        return f"<div><strong>{escape(title)}</strong><table>{body}</table></div>"
