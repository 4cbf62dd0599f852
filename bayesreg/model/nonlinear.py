"""Build the model of a nonlinear formula; see ``bayesreg.nonlinear``."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import special, stats

from bayesreg.base.errors import BayesRegError, check_choice, check_known, listing
from bayesreg.base.threads import single_threaded
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.brackets import split
from bayesreg.data.formulas.evaluation import Functions
from bayesreg.data.formulas.formula import Formula
from bayesreg.data.formulas.names import StandIns, spelt
from bayesreg.data.partitions import SAMPLE_ADVICE, is_dask
from bayesreg.data.rows import Rows
from bayesreg.model import families, responses, specify
from bayesreg.model.families import BaseFamily, links
from bayesreg.model.priors.keys import normalise
from bayesreg.model.recipes import learning
from bayesreg.model.spec import Spec
from bayesreg.model.terms import curve_search
from bayesreg.model.terms.nonlinear import Nonlinear, names_in

_EXAMPLE = "'rate ~ Vm * conc / (K + conc); Vm ~ 1; K ~ 1'"
_GROUP_TERM = re.compile(r"\([^()<>='\"`|]*[^()<>='\"`|\s]\s*\|")
_INNER_LINKS = ("identity", "log", "logit")


def _family_and_link(name: Any, link: str | None, known: str | None) -> tuple[BaseFamily, str]:
    """The family, and the link under which the curve is its mu."""
    family = families.get(name, None, known)
    if family.categorical and not family.ordered:
        raise BayesRegError(
            "A nonlinear formula gives one curve, and family='categorical' needs one for each "
            "level. Use br.glm with s(x), or family='ordinal' if the levels have an order."
        )
    if link in family.links:
        return families.get(name, link, known), link
    if family.categorical:  # The curve is the latent variable that the cutpoints divide.
        return families.get(name, link, known), family.link
    check_choice("link", link or "identity", dict.fromkeys(("identity", "log", *family.links)))
    return family, link or "identity"


def _parse(
    text: str, columns: Sequence[str], functions: Functions, roles: Sequence[str]
) -> tuple[Formula, Source]:
    """The formula with nothing to the right of its first tilde; and the curve that stood there."""
    names = StandIns(text, (*columns, *roles))
    first, *rest = (piece for _, piece in split(names.hide(text), ";"))
    sides = [names.show(side) for _, side in split(first, "~")]
    if len(sides) != 2 or not sides[1].strip():
        raise BayesRegError(f"Expected a formula such as {_EXAMPLE}; got {text[:200]!r}.")
    # A bar that follows a comparison is an "or"; any other is that of a group term.
    if _GROUP_TERM.search(sides[1]):
        raise BayesRegError(
            f"The curve {sides[1].strip()!r} is arithmetic, and cannot hold a group term. Put that "
            f"in a parameter's formula, as in 'Vm ~ 1 + (1 | lab)'."
        )
    others = "; ".join([f"{sides[0]} ~ 0", *map(names.show, rest)])
    formula = replace(learning.parse(others, columns, functions, roles), text=text)
    # To the left of a tilde, every operator is arithmetic.
    curve = learning.parse(f"({sides[1]}) ~ 1", columns, functions, roles).response
    return formula, Source(f"Q({curve.text!r})", False) if curve.lookup else curve


def _curve(
    formula: Formula, source: Source, columns: Sequence[str], family: BaseFamily, **state: Any
) -> Nonlinear:
    """The curve's term, once each of its names is known to be a column or a used parameter."""
    used = names_in(Nonlinear(source, state).tree)
    with_formula = [part.parameter for part in formula.auxiliary]
    inner = [name for name in with_formula if name in used]
    if strange := sorted(used - {*inner, *columns}):
        raise BayesRegError(
            f"{strange[0]!r} in the curve is neither a column nor a parameter with a formula. For "
            f"a parameter, add '; {spelt(strange[0])} ~ 1'. The columns are {listing(columns)}."
        )
    if unused := [name for name in with_formula if name not in (*inner, *family.parameters)]:
        raise BayesRegError(
            f"{unused[0]!r} has a formula, but the curve {source.text} never uses it, and it is no "
            f"parameter of the {family.name} family. Use it in the curve, or remove its formula."
        )
    if not inner:
        raise BayesRegError(
            f"The curve {source.text} has no parameter. Give each one a formula, as in {_EXAMPLE}; "
            f"for a formula of terms, use br.linear or br.glm."
        )
    if taken := [name for name in inner if name in (*family.parameters, "sigma", "trials", "cut")]:
        raise BayesRegError(
            f"{taken[0]!r} is a name of the {family.name} family's own, so the curve cannot use it "
            f"for a parameter. Rename it."
        )
    if outcome := (used - set(inner)) & set(formula.columns(formula.response)):
        raise BayesRegError(f"The response {listing(outcome)} is also in the curve; remove it.")
    for part in formula.auxiliary:
        if nested := [name for name in part.predictors if name in inner]:
            raise BayesRegError(
                f"{nested[0]!r} is a parameter of the curve, so the formula of {part.parameter} "
                f"cannot read it. Write their relation into the curve; if you mean a column of "
                f"that name, rename the parameter."
            )
    chosen = state["links"]
    if not isinstance(chosen, Mapping):
        raise BayesRegError(f"links= must be a mapping, such as {{'K': 'log'}}; got {chosen!r}.")
    check_known("parameter in links=,", chosen, inner)
    for name, link in chosen.items():
        check_choice(f"link of {name}", link, _INNER_LINKS)
    state["links"] = {name: chosen.get(name, "identity") for name in inner}
    return Nonlinear(source, state | {"scales": {}, "starts": [], "divisors": [], "size": 0.0})


def _starting_values(start: Any, inner: Mapping[str, str]) -> dict[str, float]:
    """``start=`` as a value of each parameter that it names, on that parameter's own scale."""
    if not isinstance(start, Mapping):
        raise BayesRegError(f"start= must be a mapping, such as {{'K': 0.1}}; got {start!r}.")
    check_known("parameter in start=,", start, [*inner, *(f"{name}~Intercept" for name in inner)])
    values = {}
    for key, value in start.items():
        link = inner[name := key.removesuffix("~Intercept")]
        if isinstance(value, Real):
            values[name] = float(value if name == key else links.inverse(link, np.array(value)))
        with np.errstate(all="ignore"):
            if not np.isfinite(links.forward(link, values.get(name, np.nan))):
                raise BayesRegError(
                    f"start[{key!r}] must be a finite number that the {link} link allows; got "
                    f"{value!r}."
                )
    return values


def _target(family: BaseFamily, rows: Rows, link: str) -> curve_search.Target:
    """What least squares aims at, as a rough stand-in for the family's likelihood."""
    if family.categorical:
        latent = special.logit((stats.rankdata(rows.response) - 0.5) / len(rows))
        return curve_search.Target(latent, latent, any_level=True)
    mean = rows.response / np.maximum(rows.trials, 1)
    # Observed values may lie on the edge of mu's range, where a link is infinite.
    least = abs(mean[mean != 0]).min(initial=1.0) / 2
    inside = np.maximum(mean, least) if link == "log" else mean.clip(0.02, 0.98)
    curve = mean if link == "identity" else links.forward(link, inside)
    shift = (0.0 if mean.min() > 0 else mean.mean() + least) if family.multiplicative else None
    return curve_search.Target(mean, curve, shift)


@single_threaded
def build(
    formula: Any,
    data: Any,
    *,
    family: Any,
    link: str | None,
    links: Any,
    start: Any,
    priors: Any,
    sigma: Any,
    trials: Any,
    missing: str,
    **options: Any,
) -> Spec:
    """Parse the formula, search for the curve's optima, and scale its default priors to them."""
    if not isinstance(formula, str) or data is None:
        raise BayesRegError(f"Expected a formula such as {_EXAMPLE}, and then a table.")
    if is_dask(data):
        raise BayesRegError(
            f"A nonlinear formula needs its rows in memory, not in a Dask table. Call its "
            f".compute(), or fit a sample: {SAMPLE_ADVICE}."
        )
    family, link = _family_and_link(family, link, None if sigma is None else "sigma")
    state = {"link": link, "family_link": family.link, "links": {} if links is None else links}

    def parse(
        text: str, columns: Sequence[str], functions: Functions, roles: Sequence[str]
    ) -> Formula:
        """The formula, with the curve as the first formula's one term."""
        formula, source = _parse(text, columns, functions, roles)
        names = [*columns, *roles]
        own = sorted(functions)
        term = _curve(formula, source, names, family, functions=own, **state)
        return replace(term.written(formula), given=(term,))

    options |= {"known": responses.of(family).known_values(sigma, trials), "parse": parse}
    source = specify.learn_in_memory(formula, data, family, missing, **options)
    recipe = source.reader.recipe
    rows = source.all_rows()
    ((position, term),) = recipe.terms_of(Nonlinear).items()
    target = _target(source.reader.family, rows, link)
    fit = curve_search.CurveFit(term, rows, rows.terms[position].values, target)
    term = curve_search.learn(fit, _starting_values({} if start is None else start, fit.links))
    recipe = replace(recipe, terms=(*recipe.terms[:position], term, *recipe.terms[position + 1 :]))
    return specify.checked_spec(
        replace(source, reader=replace(source.reader, recipe=recipe)), normalise(priors)
    )
