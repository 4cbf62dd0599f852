"""Collects a model's variables and prior blocks, as the family and the terms declare them."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.base.errors import BayesRegError, unknown
from bayesreg.data.rows import MU
from bayesreg.model.families import BaseFamily, prior_scales
from bayesreg.model.priors import distributions
from bayesreg.model.priors.block import PriorBlock
from bayesreg.model.priors.joint import NormalInverseGamma
from bayesreg.model.priors.keys import Chosen, Key, names_in
from bayesreg.model.priors.layout import Variable
from bayesreg.model.priors.prior import Prior, Value
from bayesreg.model.priors.relative import Noise, NoiseScaledPrior
from bayesreg.model.priors.scalar import UnivariatePrior
from bayesreg.model.priors.scales import Scales


class Resolver:
    """Gathers a model's variables and prior blocks, while its family and terms declare them.

    ``chosen`` are the user's priors, and ``keys`` those keys that have turned out to be valid.
    ``defaults`` are the indices of theta with default priors, and ``guesses`` are starting values.
    A formula's ``slack`` widens its intercept's default prior, to allow for uncentred terms.
    ``scale_priors`` are the defaults of the intercepts that a term knows to be scales, by name.
    """

    def __init__(self, chosen: Chosen, family: BaseFamily, scales: Scales) -> None:
        """Start with no variables or priors, from the user's ``chosen`` priors and data scales."""
        self.conjugate = chosen if isinstance(chosen, NormalInverseGamma) else None
        self.chosen = {} if isinstance(chosen, NormalInverseGamma) else dict(chosen)
        self.family = family
        self.scales = scales
        self.variables: list[Variable] = []
        self.blocks: list[PriorBlock] = []
        self.guesses: dict[int, float] = {}
        self.defaults: set[int] = set()
        self.slack: dict[str, float] = defaultdict(lambda: 1.0)
        self.scale_priors: dict[str, Prior] = {}
        self.noise: Noise | None = None
        self.keys: dict[Key, None] = {"*": None}
        # For keys that a user may well try in vain, the error that says which to use.
        self.misplaced: dict[Key, str] = {
            name: f"{name} has a formula, so its priors are those of its coefficients, on the "
            f"{part.link} scale. Use the keys '{name}~Intercept' and '{name}~*'."
            for name, part in scales.auxiliary.items()
        }
        self._taken = Counter(["coef", "term", "y", "X", "obs"])

    @property
    def scaled_by_sample(self) -> bool:
        """Whether the first formula's priors follow the response's sd, and not a link's unit."""
        return prior_scales.scaled_by_sample(self.family)

    def add(self, variable: Variable) -> Variable:
        """Give a variable the next free positions in theta, and return it."""
        self.variables.append(variable._replace(start=sum(len(v.labels) for v in self.variables)))
        return self.variables[-1]

    def unique(self, name: str) -> str:
        """Reserve ``name``, with a number appended if it is taken, and return it."""
        self._taken[name] += 1
        return name if self._taken[name] == 1 else f"{name}_{self._taken[name]}"

    def prior_of(self, key: str, default: Value) -> Value:
        """The user's prior under ``key``, or else ``default``. Notes the key as valid."""
        self.keys[key] = None
        return self.chosen.get(key, default)

    def share(self, key: str, broader: str) -> None:
        """Let the user's prior under a ``broader`` key serve for ``key``, unless that has one."""
        self.keys |= {key: None, broader: None}
        if broader in self.chosen:
            self.chosen.setdefault(key, self.chosen[broader])

    def refuse_unused_keys(self) -> None:
        """Refuse a key of ``priors=`` that names no parameter."""
        valid = [key for key in self.keys if isinstance(key, str)]
        for key in (key for key in self.chosen if key not in self.keys):
            if key in self.misplaced:
                raise BayesRegError(self.misplaced[key])
            if strange := [name for name in names_in(key) if name not in valid]:
                raise unknown("prior key", strange[0], valid)
            raise BayesRegError(f"The prior key {key!r} must name coefficients of one formula.")

    def fields(self, prior: Value, key: Key, count: int, at: Any = slice(None)) -> dict[str, Any]:
        """Turn a user's prior into keyword arguments for a `UnivariatePrior` block.

        The ``key`` of ``priors=`` covers ``count`` parameters, and the block those at the positions
        ``at``. Each argument that is itself a prior becomes a new parameter, with a block of its
        own.
        """
        if prior.name not in distributions.SUPPORTS:
            raise BayesRegError(f"{prior!r} cannot be the prior of {key!r}; use a univariate one.")
        arguments, curve, learned, needs = {}, {}, {}, []
        for name, value in sorted(prior.arguments.items()):
            if isinstance(value, Prior):
                variable = self.add(Variable.of(f"{name}({','.join(names_in(key))})", "hyper"))
                self.guesses[variable.start] = 1.0
                within = distributions.valid_range(prior.name, prior.arguments, name)
                self.blocks.append(replace(self.scalar(variable, value), within=within))
                learned[name] = variable.labels[0]
                needs.append(variable.start)
            elif prior.name in distributions.TABULATED:
                curve[name] = value
            elif value.shape in ((), (1,), (count,)):
                arguments[name] = np.broadcast_to(value, count)[at]
            else:
                raise BayesRegError(
                    f"{name} of the prior for {key!r} has shape {value.shape}; expected one number"
                    f" or one for each of its {count} parameters."
                )
        needed = np.array(needs, dtype=np.int64)
        return {
            "dist": prior.name,
            "arguments": arguments,
            "curve": curve,
            "learned": learned,
            "needs": needed,
        }

    def scalar(self, v: Variable, prior: Value) -> UnivariatePrior:
        """The block in which each entry of ``v`` has ``prior``, independently."""
        fields = self.fields(prior, v.labels[0], len(v.labels))
        return UnivariatePrior(**v.block_fields, dim=v.dim, many=bool(v.dim), **fields)

    def add_scalar(self, v: Variable, default: Value, positive: bool, own: bool = False) -> None:
        """Add the user's prior of a scalar, or else ``default``, and check its support.

        With ``own``, the default comes from the user's own family, and counts as their choice.
        """
        label = v.labels[0]
        self.defaults |= set() if own or label in self.chosen else {v.start}
        prior = self.prior_of(label, default)
        self.blocks.append(self.scalar(v, prior))
        low, high = distributions.bounds(prior.name, prior.arguments)
        fixed = (end for end in (low, high) if not isinstance(end, Prior))
        outside = (end is None or not 0 <= end <= 1 for end in fixed)
        if (
            (parameter := self.family.free.get(label))
            and parameter.link == "logit"
            and any(outside)
        ):
            raise BayesRegError(
                f"{label} is a probability, but its prior {prior!r} goes outside 0 to 1. Use a "
                f"Beta. For a prior on its logit, add '; {label} ~ 1' and use '{label}~Intercept'."
            )
        if positive and (low is None or (not isinstance(low, Prior) and np.any(low < 0))):
            raise BayesRegError(
                f"{label} is positive, but its prior {prior!r} allows negative values. Use one "
                f"such as HalfNormal, HalfFlat, Exponential, or TruncatedNormal with lower=0."
            )

    def follows_noise(self, parameter: str) -> bool:
        """Whether this formula's default priors of slopes and group sds widen with the noise."""
        return parameter == MU and self.scales.window is not None

    def relative(self, block: UnivariatePrior) -> PriorBlock:
        """Wrap a prior so that its width grows with the noise, as censored models need.

        ``block`` must be centred on zero or bounded there.
        """
        assert self.noise is not None
        assert self.scales.window is not None
        return NoiseScaledPrior(
            name=block.name,
            indices=block.indices,
            labels=block.labels,
            needs=np.append(block.needs, self.noise.indices),
            inner=replace(block, name=f"{block.name}_relative"),
            noise=self.noise,
            window=self.scales.window,
            anchor=np.zeros(block.size),
        )

    def add_sd(self, v: Variable, rate: float, follows_noise: bool = False) -> None:
        """Add the prior of a learned sd, which by default is exponential."""
        default = Prior("Exponential", lam=rate)
        self.add_scalar(v, default, True)
        if follows_noise and v.start in self.defaults:
            self.blocks[-1] = self.relative(self.scalar(v, default))
        self.guesses[v.start] = 0.5 / rate

    def add_normal(self, v: Variable, sd: Variable) -> None:
        """Let each entry of ``v`` be normal around zero, with the learned ``sd``."""
        block = self.scalar(v, Prior("Normal", mu=0, sigma=1))
        zeros = {"mu": block.arguments["mu"]}
        learned = {"sigma": sd.labels[0]}
        self.blocks.append(replace(block, arguments=zeros, learned=learned, needs=sd.indices))
