"""Read ``priors=``, and decide which key each coefficient falls under."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas.design import Design
from bayesreg.model.priors import as_prior, distributions
from bayesreg.model.priors.joint import NormalInverseGamma
from bayesreg.model.priors.prior import Prior, Value

type Key = str | tuple[str, ...]
type Chosen = dict[Key, Value] | NormalInverseGamma


def normalise(priors: Any) -> Chosen:
    """Read and check ``priors=``, apart from its keys."""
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
    """The names that a key lists."""
    return key if isinstance(key, tuple) else (key,)


def assign(
    chosen: Iterable[Key], design: Design, star: str
) -> tuple[dict[Key, dict[int, int]], list[Key]]:
    """For each key, the columns that it wins, and their positions under the key.

    Also gives the keys that are this design's. The slopes that no key names fall under ``star``.
    """
    names, terms = design.names, design.terms
    position = {name: k for k, name in enumerate(names)}
    own = [key for key in chosen if all(n in position or n in terms for n in names_in(key))]
    best: dict[int, tuple[int, Key, int]] = {}
    for key in own:
        slots = [k for n in names_in(key) for k in ([position[n]] if n in position else terms[n])]
        rank = 2 if isinstance(key, tuple) or key in position else 1
        for at, slot in enumerate(slots):
            rival = best.get(slot, (0, key, 0))
            if rival[0] == rank:
                raise BayesRegError(
                    f"{names[slot]!r} is given a prior twice, under {rival[1]!r} and "
                    f"{key!r}. Name it once."
                )
            best[slot] = (rank, key, at) if rank > rival[0] else rival
    owners: dict[Key, dict[int, int]] = {}
    for slot in range(len(names)):
        if slot in best:
            owners.setdefault(best[slot][1], {})[slot] = best[slot][2]
        elif slot or not design.intercept:
            rest = owners.setdefault(star, {})
            rest[slot] = len(rest)
    return owners, own
