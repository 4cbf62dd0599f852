"""`Prior`: one PyMC distribution with its arguments."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, check_choice, unknown
from bayesreg.model.priors import common, distributions

JOINT = ("MvNormal", "LKJCorr", "Dirichlet")


def array_of(value: Any, what: str) -> np.ndarray:
    """``value`` as a read-only float array; an error that names ``what`` unless it is finite."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if isinstance(value, str) or not array.size or not np.isfinite(array).all():
        raise BayesRegError(f"{what} must be finite numbers; got {value!r}.")
    array.flags.writeable = False
    return array


def cholesky_of(matrix: np.ndarray, what: str) -> np.ndarray:
    """The Cholesky factor of a covariance, or an error that says what is wrong with it."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise BayesRegError(f"{what} must be a square matrix; got shape {matrix.shape}.")
    scale = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    if (np.abs(matrix - matrix.T) > 1e-8 * scale).any():
        raise BayesRegError(f"{what} must be symmetric and positive definite; it is not symmetric.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise BayesRegError(
            f"{what} must be positive definite, but its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}. Check the variances and correlations."
        ) from None


def show(value: Any) -> str:
    """A prior's argument as text: numbers to four digits, and arrays cut to six entries."""
    if not isinstance(value, np.ndarray | float | int | np.number):
        return repr(value)
    if np.ndim(value) == 0:
        return f"{float(value):.4g}"
    items = [show(item) for item in np.asarray(value)[:6]]
    if np.shape(value)[0] > 6:
        items.append("...")
    return f"[{', '.join(items)}]"


class Value:
    """An immutable prior: a name and keyword arguments, comparable and storable as JSON."""

    _name: str
    _arguments: dict[str, Any]

    def _freeze(self, name: str, arguments: dict[str, Any]) -> None:
        """Set the name and the arguments, once, past the guard against assignment."""
        vars(self).update(_name=name, _arguments=arguments)

    @property
    def name(self) -> str:
        """The distribution's name."""
        return self._name

    @property
    def arguments(self) -> dict[str, Any]:
        """A copy of the arguments."""
        return dict(self._arguments)

    def to_dict(self) -> dict[str, Any]:
        """Return the mapping form, which is accepted wherever this prior is."""
        plain = {
            key: value.to_dict() if isinstance(value, Value) else np.asarray(value).tolist()
            for key, value in self._arguments.items()
        }
        return {"dist": self._name, **plain}

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse any assignment, since a prior is immutable."""
        raise AttributeError("A prior is immutable; make a new one.")

    def __eq__(self, other: object) -> bool:
        """Whether ``other`` is a prior with the same distribution and argument values."""
        return isinstance(other, Value) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        """A hash of the distribution's name and its arguments' names."""
        return hash((self._name, frozenset(self._arguments)))

    def __repr__(self) -> str:
        """The prior as a call, such as ``Normal(mu=0, sigma=1)``."""
        return f"{self._name}({', '.join(f'{k}={show(v)}' for k, v in self._arguments.items())})"


class Prior(Value):
    """A prior: any continuous PyMC distribution, by PyMC's own names and arguments.

    Parameters
    ----------
    name : str
        Such as ``"Normal"``, ``"HalfCauchy"`` or ``"Flat"``; also ``"MvNormal"`` for a tuple of
        coefficients, ``"LKJCorr"`` for the correlations of a group term, and ``"Dirichlet"`` for
        the steps of a monotone effect.
    **arguments : float, array or Prior
        An array gives one value per parameter under the key. A `Prior` makes the argument a
        parameter that is learned, and shared by all parameters under the key.

    Examples
    --------
    >>> Prior("Normal", mu=0, sigma=Prior("HalfNormal", sigma=1))
    Normal(mu=0, sigma=HalfNormal(sigma=1))
    """

    def __init__(self, name: str, **arguments: Any) -> None:
        """Check the distribution's name, and store each argument as an array or a prior."""
        check_choice("prior distribution", name, [*sorted(distributions.SUPPORTS), *JOINT])
        checked: dict[str, Any] = {}
        numbers_only = name in (*JOINT, *distributions.TABULATED)
        for key, value in arguments.items():
            if isinstance(value, Mapping):
                options = dict(value)
                value = Prior(options.pop("dist", None), **options)
            if isinstance(value, Value):
                if numbers_only or value.name not in distributions.SUPPORTS:
                    raise BayesRegError(f"{key} of {name} cannot be {value!r}; give it numbers.")
                checked[key] = value
            elif not (name == "TruncatedNormal" and _open_end(key, value)):
                checked[key] = array_of(value, f"The argument {key} of {name}")
        self._freeze(name, checked)

    def _check_names(self) -> None:
        """Raise unless PyMC's distribution has arguments of these names."""
        import pymc as pm

        valid = inspect.signature(getattr(pm, self._name).dist).parameters.values()
        names = [p.name for p in valid if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if strange := set(self._arguments) - set(names):
            raise unknown(f"argument of {self._name},", strange.pop(), names)

    def _check(self) -> None:
        """Raise unless PyMC accepts the arguments, near both ends of any learned one's range."""
        if not common.form(self._name, self._arguments):
            self._check_names()
        learned = {k: v for k, v in self._arguments.items() if isinstance(v, Prior)}
        for inner in learned.values():
            inner._check()
        try:
            for values in itertools.product(*(inner._probes() for inner in learned.values())):
                arguments = self._arguments | dict(zip(learned, values, strict=True))
                low, high = distributions.bounds(self._name, arguments)
                if low is not None and high is not None and np.any(low >= high):
                    raise ValueError("lower < upper")
                inside = distributions.constrain(np.zeros(1), low, high)[0]
                if np.isnan(distributions.log_density(self._name, arguments, inside)).any():
                    raise ValueError("a density that is not NaN")
        except Exception as error:  # PyMC raises several types, some of them its own.
            reason = str(error).split("\nApply node")[0].splitlines()[0]
            hint = " A learned argument must stay in its valid range." if learned else ""
            raise BayesRegError(
                f"The prior {self!r} is not valid; PyMC needs: {reason}.{hint}"
            ) from None

    def _probes(self) -> np.ndarray:
        """A low and a high value in the support, at which to test a prior that uses this one."""
        fixed = {
            k: v._probes()[0] if isinstance(v, Prior) else v for k, v in self._arguments.items()
        }
        vectors = any(np.size(value) > 1 for value in fixed.values())
        if vectors and self._name not in distributions.TABULATED:
            raise ValueError("single numbers as the arguments of a learned argument's prior")
        ends = distributions.bounds(self._name, fixed)
        return distributions.constrain(np.array([-5.0, 5.0]), *ends)[0]


def is_fixed_on_line(prior: Value) -> bool:
    """Whether a prior is univariate, covers the whole real line, and learns no argument."""
    learned = any(isinstance(value, Value) for value in prior.arguments.values())
    return not learned and distributions.SUPPORTS.get(prior.name) == (None, None)


def _open_end(key: str, value: Any) -> bool:
    """Whether the argument ``lower`` or ``upper`` is None or infinite, and so is no bound."""
    infinite = {"lower": -np.inf, "upper": np.inf}
    return key in infinite and (value is None or bool(np.all(value == infinite[key])))
