"""Truncation and censoring of a PyMC distribution, for the plain model.

Each function takes and gives a class with its arguments, as `Likelihood.distribution` does.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class _Truncated:
    """``pm.Truncated``, called with the arguments of the base so that rows can be picked."""

    kind: Any

    def _arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        bounds = {name: arguments.pop(name, None) for name in ("lower", "upper")}
        rest = {
            name: arguments.pop(name) for name in ("observed", "dims", "size") if name in arguments
        }
        return {"dist": self.kind.dist(**arguments), **bounds, **rest}

    def __call__(self, name: str, **arguments: Any) -> Any:
        import pymc as pm

        return pm.Truncated(name, **self._arguments(arguments))

    def dist(self, **arguments: Any) -> Any:
        import pymc as pm

        return pm.Truncated.dist(**self._arguments(arguments))


def truncated(kind: Any, arguments: dict[str, Any], low: Any, high: Any) -> tuple[Any, Any]:
    """Between two bounds, each a number or a vector."""
    bounds = {"lower": low, "upper": high}
    closed = {k: v for k, v in bounds.items() if not (isinstance(v, float) and np.isinf(v))}
    return _Truncated(kind), arguments | closed


def _log_mass(rv: Any, first: np.ndarray | None, last: np.ndarray | None) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    if first is None or last is None:
        return pm.logcdf(rv, last) if first is None else pm.logccdf(rv, first)
    low = pm.logcdf(rv, first) < np.log(0.5)
    larger = pt.switch(low, pm.logcdf(rv, last), pm.logccdf(rv, first))
    smaller = pt.switch(low, pm.logcdf(rv, first), pm.logccdf(rv, last))
    return larger + pt.log1mexp(smaller - larger)


@dataclass(frozen=True, eq=False)
class _Censored:
    """``pm.Censored`` knows no intervals. The draws of this one are not censored."""

    kind: Any
    exact: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def _options(self, names: list[str]) -> dict[str, Any]:
        import pymc as pm
        import pytensor.tensor as pt

        def dist(*values: Any) -> Any:
            return self.kind.dist(**dict(zip([*names, "size"], values, strict=True)))

        def logp(y: Any, *values: Any) -> Any:
            def of(rows: np.ndarray) -> Any:
                own = (v.ravel()[0] if all(v.broadcastable) else v[rows] for v in values)
                return self.kind.dist(**dict(zip(names, own, strict=True)))

            # Each kind of row has its own term, or an unused one could spoil the gradient.
            total, rows = pt.zeros(len(self.exact)), np.flatnonzero(self.exact)
            total = total[rows].set(pm.logp(of(rows), y[rows])) if len(rows) else total
            closed = np.isfinite([self.first, self.last]).T
            for low, high in ((True, False), (False, True), (True, True)):
                if len(rows := np.flatnonzero(~self.exact & (closed == (low, high)).all(axis=1))):
                    ends = self.first[rows] if low else None, self.last[rows] if high else None
                    total = total[rows].set(_log_mass(of(rows), *ends))
            return total

        return {"dist": dist, "logp": logp, "class_name": "Censored"}

    def __call__(self, name: str, *, observed: Any, dims: str, **arguments: Any) -> Any:
        import pymc as pm

        options = self._options(list(arguments)) | {"observed": observed, "dims": dims}
        return pm.CustomDist(name, *arguments.values(), **options)

    def dist(self, **arguments: Any) -> Any:
        import pymc as pm

        options = self._options(list(arguments))
        return pm.CustomDist.dist(*arguments.values(), size=len(self.exact), **options)


def censored(
    kind: Any, arguments: dict[str, Any], exact: np.ndarray, first: np.ndarray, last: np.ndarray
) -> tuple[Any, Any]:
    """Of a row that is not ``exact``, it is known that ``first`` < y <= ``last``."""
    return _Censored(kind, exact, first, last), arguments
