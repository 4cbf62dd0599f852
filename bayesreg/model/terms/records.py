"""Designs and centrings as the plain data of a saved fit, and back.

The keys are part of the file format: storage/schema.py lists and validates them. What is read back
has them as attributes.
"""

from __future__ import annotations

from typing import Any

from bayesreg.data import limits
from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.formulas.formula import Source
from bayesreg.model.priors.centring import Centring

type Record = dict[str, Any]


def of_design(design: Design) -> Record:
    """The record of a design: its factors, their products and the columns' names."""
    factors = [
        {
            "source": f.source,
            "suffixes": f.suffixes,
            "levels": f.levels,
            "baseline": f.baseline,
            "contrast": f.contrast,
        }
        for f in design.factors
    ]
    products = [(product.term, product.parts) for product in design.products]
    return {"factors": factors, "products": products, "names": design.names}


def to_design(saved: Any) -> Design:
    """The inverse of `of_design`. It refuses a design that is too wide, or lacks names."""
    factors = tuple(
        Factor(Source(*f.source), f.suffixes, f.levels, f.baseline, f.contrast)
        for f in saved.factors
    )
    design = Design(factors, tuple(Product(*product) for product in saved.products), saved.names)
    width = sum(map(design.width, design.products))
    limits.enforce_design(1, width)
    if width != len(design.names):
        raise ValueError(f"the design has {width} columns but {len(design.names)} names")
    return design


def of_centring(centring: Centring | None) -> Record | None:
    """The record of a map to the coefficients at the predictors' means, if there is one."""
    return {"entries": centring.entries, "spreads": centring.spreads} if centring else None


def to_centring(saved: Any, width: int) -> Centring | None:
    """The inverse of `of_centring`, for a design of ``width`` columns."""
    if saved is None:
        return None
    inside = all(0 <= i < width and 0 <= j < width and i != j for i, j, _ in saved.entries)
    if len(saved.spreads) != width or not inside:
        raise ValueError(f"the centring does not suit a design of {width} columns")
    return Centring(saved.entries, saved.spreads)
