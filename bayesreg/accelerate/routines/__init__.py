"""Loops that serve every model, with counts and widths as data. They are compiled once.

They are C written as Python, in the terms of `language`, and are never run as Python. A
new routine that Python calls, or hands to other routines, gets a line in ``REGISTRY``.
"""

from bayesreg.accelerate.routines import (
    blocks,
    calls,
    elementary,
    fractions,
    loops,
    marginal,
    slopes,
)

REGISTRY = (
    *(calls.many, calls.logp, calls.expand),
    *(loops.linear, loops.sufficient, loops.rows, loops.over_draws, loops.cubic),
    *(marginal.marginal, slopes.slopes),
    *(blocks.bernoulli_logit, blocks.bernoulli_logit_value, blocks.bernoulli_logit_weighted),
    blocks.softmax,
    *(fractions.beta_terms, fractions.gamma_terms),
)
# These are inlined into printed loops, so that those can be vectorised.
ELEMENTARY = (
    *(elementary.exp, elementary.expm1, elementary.expm1_less_x),
    *(elementary.log, elementary.log1p),
)
