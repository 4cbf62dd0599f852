"""What terms share when they are saved and restored.

A term writes plain data, and dataclasses of such. storage/schema.py lists the file's keys and
refuses any other, so a dataclass cannot change the format unnoticed. What is read back has the keys
as attributes.
"""

from __future__ import annotations

from typing import Any

from bayesreg.data import limits
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.design import Design, Product
from bayesreg.data.formulas.factors import Factor
from bayesreg.model.priors.centring import Centring

type Record = dict[str, Any]


def to_design(saved: Any) -> Design:
    """The design that a file holds. It refuses one that is too wide, or lacks names."""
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


def to_centring(saved: Any, width: int) -> Centring | None:
    """The centring that a file holds, if any, checked against a design of ``width`` columns."""
    if saved is None:
        return None
    inside = all(0 <= i < width and 0 <= j < width and i != j for i, j, _ in saved.entries)
    if len(saved.spreads) != width or not inside:
        raise ValueError(f"the centring does not suit a design of {width} columns")
    return Centring(saved.entries, saved.spreads)
