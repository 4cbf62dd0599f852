"""Read ``priors=``, and decide which key each coefficient falls under."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from bayesreg.base.errors import BayesRegError
from bayesreg.model.priors import as_prior, distributions
from bayesreg.model.priors.joint import NormalInverseGamma
from bayesreg.model.priors.prior import Prior, Value

type Key = str | tuple[str, ...]
type Chosen = dict[Key, Value] | NormalInverseGamma


def normalise(priors: Any) -> Chosen:
    """Turn the user's ``priors=`` into checked prior objects. Its keys are checked later."""
    if isinstance(priors, Mapping) and isinstance(priors.get("dist"), str):
        priors = as_prior(priors, "the model")
    if isinstance(priors, NormalInverseGamma):
        return priors
    if not isinstance(priors, Mapping | None):
        raise BayesRegError(
            f"priors= must map parameter names to priors, such as {{'*': {priors!r}}}, or be a "
            f"br.NormalInverseGamma."
        )
    chosen = {key: as_prior(value, key) for key, value in (priors or {}).items()}
    for key, prior in chosen.items():
        if isinstance(prior, Prior) and prior.name in distributions.SUPPORTS:
            try:
                prior._check()
            except BayesRegError as error:
                raise BayesRegError(f"For {key!r}: {error}") from None
    return chosen


def names_in(key: Key) -> tuple[str, ...]:
    """A key of ``priors=``, which is a name or a tuple of names, as a tuple."""
    return key if isinstance(key, tuple) else (key,)


def assign(
    chosen: Iterable[Key],
    names: Sequence[str],
    keys: Mapping[str, tuple[int, list[int]]],
    intercepts: Collection[int],
    star: str,
) -> tuple[dict[Key, dict[int, int]], list[Key]]:
    """Decide which key of ``priors=`` governs each coefficient: the narrowest that names it.

    ``keys`` has each valid name's rank and columns. Slopes that no key names fall under ``star``.
    Returns, for each key, {column: its position under that key}; and the ``chosen`` keys that
    belong to this formula.
    """
    own = [key for key in chosen if all(name in keys for name in names_in(key))]
    best: dict[int, dict[int, tuple[Key, int]]] = {}
    for key in own:
        # A tuple names its columns as surely as their own names do.
        rank = max(keys[name][0] | isinstance(key, tuple) for name in names_in(key))
        for at, index in enumerate(k for name in names_in(key) for k in keys[name][1]):
            if rank in (rivals := best.setdefault(index, {})):
                raise BayesRegError(
                    f"{names[index]!r} is given a prior twice, under {rivals[rank][0]!r} and "
                    f"{key!r}. Name it once."
                )
            rivals[rank] = key, at
    owners: dict[Key, dict[int, int]] = {}
    for index in range(len(names)):
        if index in best:
            key, at = best[index][max(best[index])]
            owners.setdefault(key, {})[index] = at
        elif index not in intercepts:
            rest = owners.setdefault(star, {})
            rest[index] = len(rest)
    return owners, own
