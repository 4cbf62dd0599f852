"""The errors and warnings that bayesreg raises, and the checks of plain options."""

from __future__ import annotations

import difflib
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# C0 and C1 controls, marks of direction, line separators, and halves of a surrogate pair.
_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str, keep: str = "") -> str:
    """Escape the control characters in ``text``, except those in ``keep``, for safe printing.

    Such characters could send commands to a terminal, or reverse the direction of a line.
    """
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1], text)


class BayesRegError(ValueError):
    """Bad input, or a request that has no right answer. The message says what to try."""

    def __str__(self) -> str:
        """The message, with control characters escaped so that it is safe to print."""
        return printable(super().__str__(), keep="\n")


class BayesRegWarning(UserWarning):
    """Base class of every warning from bayesreg."""


class DataWarning(BayesRegWarning):
    """A notice about the table: rows or levels dropped, an empty cell, collinear columns."""


class ConvergenceWarning(BayesRegWarning):
    """A sampler or an optimiser failed one of its checks."""


class ApproximationWarning(BayesRegWarning):
    """An approximate posterior or importance-sampling estimate failed its check."""


class EstimateWarning(BayesRegWarning):
    """An estimate does not exist, or is too noisy to use."""


class PriorWarning(BayesRegWarning):
    """A default prior, not the data, is setting the answer."""


class PerformanceWarning(BayesRegWarning):
    """A fast route is unavailable, so a slower one with the same answer is used."""


# The open `collecting` blocks of this thread, innermost first.
_COLLECTORS: ContextVar[tuple[tuple[type[BayesRegWarning], list[BayesRegWarning]], ...]] = (
    ContextVar("collectors", default=())
)
_LIBRARIES_SILENCED = ContextVar("libraries_silenced", default=False)


def warn(message: str, category: type[BayesRegWarning]) -> None:
    """Issue a warning that points at the caller's line, unless a `collecting` block takes it."""
    message = printable(message, keep="\n")
    for wanted, collected in _COLLECTORS.get():
        if issubclass(category, wanted):
            collected.append(category(message))
            return
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


@contextmanager
def collecting(
    category: type[BayesRegWarning] = BayesRegWarning,
) -> Iterator[list[BayesRegWarning]]:
    """Yield a list that receives this block's warnings of ``category``, which are not issued.

    Ignore the list to drop them. The block covers its own thread, and those that it starts with
    `threads.parallel_map`.

    ``warnings.catch_warnings`` cannot do this job: it swaps the filters of the whole process, so
    concurrent calls take each other's warnings and restore the wrong filters.
    """
    collected: list[BayesRegWarning] = []
    token = _COLLECTORS.set(((category, collected), *_COLLECTORS.get()))
    try:
        yield collected
    finally:
        _COLLECTORS.reset(token)


class _WhileSilenced:
    """Takes the place of a warning filter's pattern, and matches only in a silenced thread."""

    def match(self, module: str) -> bool:
        """Tell a warning filter to match if this thread is silencing other libraries' warnings.

        That is so inside a `silencing_libraries` block. The ``module`` that warned is ignored.
        """
        return _LIBRARIES_SILENCED.get()


@contextmanager
def silencing_libraries() -> Iterator[None]:
    """Drop the warnings of a call into another library, in this thread alone."""
    filters: Any = warnings.filters
    entry = ("ignore", None, Warning, _WhileSilenced(), 0)
    token = _LIBRARIES_SILENCED.set(True)
    filters.insert(0, entry)
    try:
        yield
    finally:
        _LIBRARIES_SILENCED.reset(token)
        with suppress(ValueError):  # Another thread may have reset the filters.
            filters.remove(entry)


def listing(items: Iterable[Any], most: int = 12) -> str:
    """Quote the first ``most`` items for a message, as in "'a', 'b' and 3 more"."""
    values = [item.item() if hasattr(item, "item") else item for item in items]
    shown = ", ".join(map(repr, values[:most]))
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def unknown(what: str, name: Any, valid: Iterable[Any]) -> BayesRegError:
    """Build the error for a ``name`` that is not ``valid``; it suggests the closest that is."""
    choices = list(valid)
    close = difflib.get_close_matches(str(name), map(str, choices), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return BayesRegError(
        f"Unknown {what} {name!r}.{hint} Expected one of: {listing(choices, 40) or 'none'}."
    )


def check_known(what: str, names: Iterable[Any], valid: Collection[Any]) -> None:
    """Raise an error for the first of ``names`` that is not ``valid``, listing those that are."""
    for name in names:
        if name not in valid:
            raise unknown(what, name, valid)


def check_choice(what: str, value: Any, valid: Collection[Any]) -> None:
    """Require ``value`` to be one of ``valid``."""
    if not isinstance(value, str | None) or value not in valid:
        raise unknown(what, value, valid)


def check_flag(name: str, value: Any) -> bool:
    """Require True or False, as Python's or NumPy's boolean."""
    # Both types are named bool, and NumPy is not imported with the package.
    if type(value).__name__ != "bool":
        raise BayesRegError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Require a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise BayesRegError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def check_fraction(name: str, value: Any) -> float:
    """Require a number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise BayesRegError(f"{name} must be between 0 and 1, such as 0.9; got {value!r}.")
    return float(value)
