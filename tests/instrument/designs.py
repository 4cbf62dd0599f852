"""Designs in which every feature stands alone, and every pair that can meet does."""

from functools import cache
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from instrument.features import FEATURES, completed
from instrument.responses import RESPONSES

# More would need fewer designs, but a few hundred rows could not inform them.
_MOST_FEATURES = 8
# Pairs that users often meet also get a design of their own, where nothing else blurs a fault.
_EVERYDAY = (
    ("gaussian", "intercepts", "survey"),
    ("gaussian", "smooth", "survey"),
    ("gaussian", "uncentred", "slopes"),
    ("gaussian", "uncentred", "product"),
    ("poisson", "slopes"),
    ("weibull", "intercepts", "censoring"),
    ("weibull", "late_entry", "censoring"),
    ("gaussian", "survey", "curve"),
    ("gaussian", "intercepts", "curve"),
    ("gaussian", "further_formula", "curve"),
    ("poisson", "weights", "curve"),
    ("weibull", "censoring", "curve"),
    ("bernoulli", "horseshoe"),
)


class Design(NamedTuple):
    family: str
    features: frozenset

    def __str__(self):
        return " + ".join(self.parts)

    @property
    def parts(self):
        return (self.family, *(name for name in FEATURES if name in self.features))

    @property
    def pairs(self):
        return set(combinations(self.parts, 2))

    @property
    def cells(self):
        """The features and the pairs that this design counts towards."""
        return [*self.parts, *(" + ".join(pair) for pair in sorted(self.pairs))]


def _design(family, features):
    names = completed(family, features)
    return None if names is None else Design(family, names)


def possible_pairs():
    one_or_two = list(combinations_with_replacement(FEATURES, 2))
    small = (_design(family, features) for family in RESPONSES for features in one_or_two)
    return {pair for design in small if design for pair in design.pairs}


def _grown(design, wanted):
    """Add the feature that meets most of the ``wanted`` pairs, for as long as one meets any."""
    while True:
        larger = (_design(design.family, design.features | {name}) for name in FEATURES)
        allowed = [d for d in larger if d and len(d.features - {"trials"}) <= _MOST_FEATURES]
        best = max([design, *allowed], key=lambda d: len(d.pairs & wanted))
        if best == design:
            return design
        design = best


@cache
def designs():
    """A greedy covering array."""
    chosen = [_design(FEATURES[name].alone, [name]) for name in FEATURES]
    chosen += [_design(family, features) for family, *features in _EVERYDAY]
    wanted = possible_pairs().difference(*(design.pairs for design in chosen))
    while wanted:
        starts = (_design(family, {*min(wanted)} - {family}) for family in _families(min(wanted)))
        grown = [_grown(start, wanted) for start in starts if start]
        chosen.append(max(grown, key=lambda design: len(design.pairs & wanted)))
        wanted -= chosen[-1].pairs
    return chosen


def _families(pair):
    return [pair[0]] if pair[0] in RESPONSES else list(RESPONSES)
