"""The tables of a config, with the type of each key, and what to say when one does not fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, inspect

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, unknown

# A key that is left out takes the default of the function that receives it.
UNSET: Any = msgspec.UNSET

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


class Section(msgspec.Struct, forbid_unknown_fields=True):
    """One table of a config."""


class Reading(Section):
    """The options of ``read_table``."""

    columns: Names = UNSET
    sheet: str = UNSET
    encoding: str = UNSET
    sep: str = UNSET
    quote: str = UNSET
    header: Count | Literal["auto", "none"] = UNSET
    skip_rows: Rows = UNSET
    pad_rows: bool = UNSET
    check_rows: bool = UNSET
    decimal: str = UNSET
    thousands: str = UNSET
    text: Names = UNSET
    numbers: Names = UNSET
    na_values: Spellings = UNSET
    keep_values: Spellings = UNSET


class Data(Reading):
    """Where the table is."""

    path: str = UNSET
    dataset: str = UNSET
    dask: bool = UNSET
    scheduler: str = UNSET


class HeldOut(Reading):
    """The test rows: a random split, or a file."""

    size: Share | Count = UNSET
    seed: Seed = UNSET
    path: str = UNSET


class Model(Section):
    """The options of ``glm``."""

    formula: str = UNSET
    family: str = UNSET
    link: str = UNSET
    priors: dict = UNSET
    sigma: float | Column = UNSET
    event: str | float | bool = UNSET
    weights: Column = UNSET
    survey_weights: Column = UNSET
    clusters: Column = UNSET
    strata: Column = UNSET
    trials: Count | Column = UNSET
    levels: Levels = UNSET
    censored: Column = UNSET
    upper: Column = UNSET
    truncated: Bounds = UNSET
    missing: Literal["raise", "drop"] = UNSET


class Fit(Section):
    """The options of ``model.fit``, for any method."""

    method: str = UNSET
    draws: Annotated[int, Meta(ge=10)] = UNSET
    chains: Count = UNSET
    seed: Seed = UNSET
    tune: Count = UNSET
    target_accept: Share = UNSET
    cores: Count = UNSET
    sampler: Literal["pymc", "nutpie", "numpyro"] = UNSET
    compress: bool = UNSET
    resample: bool = UNSET
    check_draws: Annotated[int, Meta(ge=100)] = UNSET
    approximation: Literal["fullrank", "meanfield"] = UNSET
    max_iterations: Count = UNSET


class NamedModel(Model):
    """An entry of ``[models]``, which may be fitted in its own way."""

    fit: Fit = UNSET


class JointPrior(Section):
    """What a prior's entry may hold beside the distribution and its arguments."""

    parameters: Annotated[Names, Meta(min_length=1)] = UNSET


class Checks(Section):
    """The options of ``fit.ppc``."""

    statistics: Names = UNSET
    by: Column = UNSET


class Output(Section):
    """What is written."""

    prob: Share = UNSET
    plots: bool = UNSET
    include_data: bool = UNSET
    suggest: bool = UNSET


class TopLevel(Section):
    """A whole config."""

    title: str = UNSET
    models: dict = UNSET
    data: Data = UNSET
    test: HeldOut = UNSET
    model: Model = UNSET
    fit: Fit = UNSET
    checks: Checks = UNSET
    output: Output = UNSET


def _types(section: type) -> dict[str, Any]:
    info: Any = inspect.type_info(section)
    return {field.name: field.type for field in info.fields}


SECTIONS = {
    name: kind.cls.__struct_fields__
    for name, kind in _types(TopLevel).items()
    if isinstance(kind, inspect.StructType)
}
_WORDS = {inspect.StrType: "text in quotes", inspect.BoolType: "true or false"}
_WORDS |= {
    inspect.FloatType: "a number",
    inspect.DictType: "a table",
    inspect.StructType: "a table",
}


def _in_words(kind: inspect.Type) -> str:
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


def _strange(where: str, key: str, valid: Mapping[str, Any]) -> BayesRegError:
    homes = [f"[{section}]" for section, keys in SECTIONS.items() if key in keys]
    if where.startswith("models.") and key in SECTIONS["fit"]:
        homes = [f"[{where}.fit]"]
    if not homes and key not in TopLevel.__struct_fields__:
        return unknown(f"key in [{where}]," if where else "top-level key", key, valid)
    home = f"in {' or '.join(homes)}" if homes else "at the top level"
    return BayesRegError(f"The key {where}{'.' * bool(where)}{key} is misplaced; put it {home}.")


def check(table: Mapping[str, Any], section: type = TopLevel, where: str = "") -> None:
    """Validate a table one key at a time, so that an error can show the key and its value."""
    types = _types(section)
    for key, value in table.items():
        name = f"{where}.{key}" if where else key
        if (kind := types.get(key)) is None:
            raise _strange(where, key, types)
        if isinstance(kind, inspect.StructType) and isinstance(value, dict):
            check(value, kind.cls, name)
        try:
            msgspec.convert({key: value}, section)
        except msgspec.ValidationError:
            if isinstance(kind, inspect.LiteralType) and isinstance(value, str):
                raise unknown(name, value, kind.values) from None
            shown = str(value).lower() if isinstance(value, bool) else repr(value)
            shown = shown if len(shown) < 80 else f"{shown[:77]}..."
            raise BayesRegError(f"{name} must be {_in_words(kind)}; got {shown}.") from None
        if key in limits.FIT:
            limits.check_size(name, value, 1, limits.FIT[key])
