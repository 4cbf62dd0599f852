"""The tables of a config, with the type of each key, and what to say when one does not fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, inspect

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, unknown

type Count = Annotated[int, Meta(ge=1)]
type Seed = Annotated[int, Meta(ge=0)]
type Share = Annotated[float, Meta(gt=0, lt=1, description="a number between 0 and 1")]
type Column = Annotated[str, Meta(description="a column name")]
type Names = Annotated[list[str], Meta(description='a list of names, such as ["a", "b"]')]
type Levels = Annotated[list[str | float], Meta(description='a list, such as ["low", "high"]')]
type Bounds = Annotated[
    list[float | str],
    Meta(min_length=2, max_length=2, description="two numbers or column names, such as [1, inf]"),
]
type Rows = Annotated[list[Count], Meta(description="a list of row numbers")]
type Spellings = Annotated[list[str | float], Meta(description="a list of spellings")] | dict


class Section(msgspec.Struct):
    """One table of a config. `check` validates each key by itself, so any may be left out.

    A key that is left out takes the default of the function that receives it.
    """


class Reading(Section):
    """The options of ``read_table``."""

    columns: Names
    sheet: str
    encoding: str
    sep: str
    quote: str
    header: Count | Literal["auto", "none"]
    skip_rows: Rows
    pad_rows: bool
    check_rows: bool
    decimal: str
    thousands: str
    text: Names
    numbers: Names
    na_values: Spellings
    keep_values: Spellings
    value_labels: bool
    catalog: str


class Data(Reading):
    """Where the table is."""

    path: str
    dataset: str
    dask: bool
    scheduler: str


class HeldOut(Reading):
    """The test rows: a random split, or a file."""

    size: Share | Count
    seed: Seed
    path: str


class Model(Section):
    """The options of ``glm``."""

    formula: str
    family: str
    link: str
    priors: dict
    sigma: float | Column
    event: str | float | bool
    weights: Column
    survey_weights: Column
    clusters: Column
    strata: Column
    trials: Count | Column
    levels: Levels
    censored: Column
    upper: Column
    truncated: Bounds
    missing: Literal["raise", "drop"]


class Fit(Section):
    """The options of ``model.fit``, for any method."""

    method: str
    draws: Annotated[int, Meta(ge=10)]
    chains: Count
    seed: Seed
    accelerate: bool
    tune: Count
    target_accept: Share
    cores: Count
    sampler: Literal["pymc", "nutpie", "numpyro"]
    compress: bool
    resample: bool
    check_draws: Annotated[int, Meta(ge=100)]
    approximation: Literal["fullrank", "meanfield"]
    max_iterations: Count


class NamedModel(Model):
    """An entry of ``[models]``, which may be fitted in its own way."""

    fit: Fit


class JointPrior(Section):
    """What a prior's entry may hold beside the distribution and its arguments."""

    parameters: Annotated[Names, Meta(min_length=1)]


class Checks(Section):
    """The options of ``fit.ppc``."""

    statistics: Names
    by: Column


class Output(Section):
    """What is written."""

    prob: Share
    plots: bool
    include_data: bool
    suggest: bool


class TopLevel(Section):
    """A whole config."""

    title: str
    models: dict
    data: Data
    test: HeldOut
    model: Model
    fit: Fit
    checks: Checks
    output: Output


def _types(section: type) -> dict[str, Any]:
    """The annotated type of each key of a table."""
    return {field.name: field.type for field in msgspec.structs.fields(section)}


# The keys of each top-level table.
SECTIONS = {
    name: kind.__struct_fields__
    for name, kind in _types(TopLevel).items()
    if issubclass(kind, Section)
}
_WORDS = {
    inspect.StrType: "text in quotes",
    inspect.BoolType: "true or false",
    inspect.FloatType: "a number",
    inspect.DictType: "a table",
    inspect.StructType: "a table",
}


def _in_words(kind: inspect.Type) -> str:
    """Describe a type for an error message, such as "a whole number of at least 1"."""
    match kind:
        case inspect.Metadata(extra_json_schema={"description": words}):
            return str(words)
        case inspect.UnionType(types=alternatives):
            return ", or ".join(map(_in_words, alternatives))
        case inspect.LiteralType(values=choices):
            return ", or ".join(f'"{choice}"' for choice in choices)
        case inspect.IntType(ge=least):
            return f"a whole number of at least {least}"
    return _WORDS[type(kind)]


def _unknown_key_error(where: str, key: str, name: str, valid: Mapping[str, Any]) -> BayesRegError:
    """The error for a ``key`` that the config's table ``where`` does not take.

    It names the table in which the key belongs, or else lists the ``valid`` keys. ``name`` is the
    key's full dotted name.
    """
    homes = [f"[{section}]" for section, keys in SECTIONS.items() if key in keys]
    if where.startswith("models.") and key in SECTIONS["fit"]:
        homes = [f"[{where}.fit]"]
    if not homes and key not in TopLevel.__struct_fields__:
        return unknown(f"key in [{where}]," if where else "top-level key", key, valid)
    home = f"in {' or '.join(homes)}" if homes else "at the top level"
    return BayesRegError(f"The key {name} is misplaced; put it {home}.")


def check(table: Mapping[str, Any], section: type = TopLevel, where: str = "") -> None:
    """Validate a table one key at a time, so that an error can show the key and its value."""
    types = _types(section)
    for key, value in table.items():
        name = f"{where}.{key}" if where else key
        if key not in types:
            raise _unknown_key_error(where, key, name, types)
        kind = inspect.type_info(types[key])
        if isinstance(kind, inspect.StructType) and isinstance(value, dict):
            check(value, kind.cls, name)
            continue
        try:
            msgspec.convert(value, types[key])
        except msgspec.ValidationError:
            if isinstance(kind, inspect.LiteralType) and isinstance(value, str):
                raise unknown(name, value, kind.values) from None
            shown = str(value).lower() if isinstance(value, bool) else repr(value)
            shown = shown if len(shown) < 80 else f"{shown[:77]}..."
            raise BayesRegError(f"{name} must be {_in_words(kind)}; got {shown}.") from None
        if key in limits.FIT:
            limits.check_size(name, value, 1, limits.FIT[key])
