"""The posterior probability that a linear contrast of parameters lies in a range."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np

from bayesreg.base.errors import BayesRegError, check_known, unknown
from bayesreg.inference.posterior import Posterior
from bayesreg.numerics import convergence

_LONGEST = 5000
_STAND_IN = "_parameter_"
_FORM = "Expected a sum of parameters times numbers, such as 'x - 2 * z', or {'x': 1, 'z': -2}."


class Probability(float):
    """A float with the attributes of an `Estimate`: ``value``, ``mcse`` and ``method``."""

    mcse: float
    method: str

    def __new__(cls, value: float, mcse: float = 0.0, method: str = "") -> Self:
        """Attach the Monte Carlo error and the method."""
        self = super().__new__(cls, value)
        self.mcse = mcse
        self.method = method
        return self

    @property
    def value(self) -> float:
        """The probability as a plain float."""
        return float(self)


def _is_number(value: Any) -> bool:
    """Whether a value is a real number, and neither a bool nor NaN."""
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _parse(text: str, names: list[str]) -> np.ndarray:
    """Read a contrast such as ``x - 2 * z`` as the weight of each name, and then a constant.

    The text is parsed, and never run.
    """
    # Names such as species[T.Gentoo] are not Python, so stand-ins replace them, longest first.
    spellings = {f"`{n}`": k for k, n in enumerate(names) if n in text}
    spellings |= {n: k for k, n in enumerate(names) if n in text}
    choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(rf"(?<![\w.:|])(?:{choices})(?![\w.:|\[])")
    source = pattern.sub(lambda match: f" {_STAND_IN}{spellings[match[0]]} ", text).strip()
    rest = re.sub(r"(?<![\w.])[\d.]+([eE][-+]?\d+)?(?![\w.])", " ", pattern.sub(" ", text))
    if re.search("[<>=]", rest):
        raise BayesRegError(f"{text!r} holds a comparison; give the bound as above= or below=.")
    if strange := re.search(r"[^-+*/()\s][^-+*/]*", rest):
        raise BayesRegError(f"{unknown('parameter', strange[0].strip(), names)} {_FORM}")

    def linear(node: ast.expr) -> np.ndarray:
        """The weights and the constant of a node of the syntax tree; SyntaxError if not linear."""
        weights = np.zeros(len(names) + 1)
        match node:
            case ast.Name(name):
                weights[int(name.removeprefix(_STAND_IN))] = 1
                return weights
            case ast.Constant(int() | float() as number):
                weights[-1] = number
                return weights
            case ast.UnaryOp(ast.UAdd(), a):
                return linear(a)
            case ast.UnaryOp(ast.USub(), a):
                return -linear(a)
            case ast.BinOp(a, operator, b):
                left = linear(a)
                right = linear(b)
                match operator:
                    case ast.Add():
                        return left + right
                    case ast.Sub():
                        return left - right
                    case ast.Div() if not right[:-1].any():
                        return left / right[-1]
                    case ast.Mult() if not (left[:-1].any() and right[:-1].any()):
                        return left * right[-1] if left[:-1].any() else left[-1] * right
        raise SyntaxError

    try:
        with np.errstate(all="ignore"):
            return linear(ast.parse(" ".join(source.split()), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise BayesRegError(f"{text[:200]!r} is not a linear contrast. {_FORM}") from None


def weights_of(contrast: Any, names: list[str]) -> np.ndarray:
    """Read a name, a text or a mapping as the weight of each name, and then a constant."""
    if isinstance(contrast, str) and contrast in names:
        contrast = {contrast: 1}
    if isinstance(contrast, str) and len(contrast) <= _LONGEST:
        weights = _parse(contrast, names)
    elif isinstance(contrast, Mapping) and all(map(_is_number, contrast.values())):
        check_known("parameter", contrast, names)
        weights = np.array([*(contrast.get(name, 0) for name in names), 0], dtype=float)
    else:
        raise BayesRegError(f"The contrast {repr(contrast)[:200]} cannot be read. {_FORM}")
    if not np.isfinite(weights).all() or not weights[:-1].any():
        raise BayesRegError(
            f"The contrast {contrast!r} must give finite weights, not all zero, to the parameters. "
            f"{_FORM}"
        )
    return weights


def probability(posterior: Posterior, contrast: Any, above: Any, below: Any) -> Probability:
    """The share of the draws in which the contrast lies between the bounds."""
    for label, bound in (("above", above), ("below", below)):
        if bound is not None and not _is_number(bound):
            raise BayesRegError(f"{label} must be a number; got {bound!r}.")
    low = above if above is not None else 0 if below is None else -np.inf
    high = np.inf if below is None else below
    if low >= high:
        raise BayesRegError(f"Nothing is both above {low} and below {high}; swap the bounds.")
    layout = posterior.spec.layout
    weights = weights_of(contrast, layout.names)
    used = np.flatnonzero(weights[:-1])
    values = posterior.theta[..., layout.listed[used]] @ weights[used] + weights[-1]
    inside = ((values > low) & (values < high)).astype(float)
    # When every draw agrees, the share is still known only to about one draw.
    error = convergence.mcse(inside) or 1 / inside.size
    return Probability(inside.mean(), error, f"share of {inside.size:,} posterior draws")
