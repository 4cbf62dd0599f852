"""The records of a saved fit's JSON description. docs/saving.md describes the format.

These names are the file's keys, and never follow those of the classes in memory. Any change here
takes a new `FORMAT_VERSION` and a step in migrations.py.
"""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from bayesreg.base.errors import BayesRegError
from bayesreg.base.problems import Kind
from bayesreg.data.limits import RESPONSE_LEVELS

FORMAT_VERSION = 8
_HEADER = ("format_version", "kind", "written_by")

type Positive = Annotated[float, msgspec.Meta(gt=0)]
type Names = tuple[str, ...]
type Numbers = tuple[float, ...]
type Mapping = dict[str, Any]  # A JSON object.
type Source = tuple[str, bool]  # An expression, or if True a column's name.
type Product = tuple[str, tuple[tuple[int, bool], ...]]  # A term; (factor, reduced coding), ...


class Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An unknown key is refused, since ignoring it could give another model."""


class Factor(Record):
    """One variable of a design, with its levels and their coding unless it is numeric."""

    source: Source
    suffixes: Names
    levels: Names | None
    baseline: str | None
    contrast: tuple[Numbers, ...] | None


class Design(Record):
    """Which products of factors make which named columns."""

    factors: tuple[Factor, ...]
    products: tuple[Product, ...]
    names: Names


class Centring(Record):
    """The map to the centred coefficients, off its diagonal, and the sds of the centred columns."""

    entries: tuple[tuple[int, int, float], ...]
    spreads: Numbers


class Group(Record):
    """A group term, such as ``(1 + x | g)``."""

    by: Names
    design: Design
    correlated: bool
    levels: Names
    centring: Centring | None = None
    widening: Annotated[float, msgspec.Meta(ge=1)] = 1.0


class Scales(Record):
    """The summaries of the training rows from which default priors follow."""

    n: float
    spread: float
    centre: float
    noise: float
    means: Numbers
    spreads: Numbers
    group_spreads: tuple[Numbers, ...]
    family_priors: dict[str, Mapping]
    centring: Centring | None = None
    window: tuple[Positive, Positive, Positive] | None = None


class RightHandSide(Record):
    """The terms of one formula."""

    design: Design
    offsets: Names
    groups: tuple[Group, ...]
    scales: Scales


class AuxiliaryFormula(RightHandSide):
    """The formula of an auxiliary parameter, such as sigma, and the scales of its priors."""

    parameter: str
    link: Annotated[str, msgspec.Meta(pattern="^(identity|log|logit)$")]
    width: float
    levels: Numbers


class Call(Record):
    """A term that a formula writes as ``name(source)``, and what it learned."""

    name: str
    parameter: str
    source: Source
    state: Mapping


class Coding(Record):
    """Which label is 1 and which is 0; with ``fold``, in any case."""

    event: str
    other: str | None
    fold: bool


class Categories(Record):
    """The levels of an ordinal or categorical response, and whether they spell numbers."""

    levels: Annotated[Names, msgspec.Meta(min_length=2, max_length=RESPONSE_LEVELS)]
    numbers: bool


class Observation(Record):
    """The columns that say how the response is censored, and the bounds that truncate it."""

    censored: str | None
    upper: str | None
    low: float | str
    high: float | str


class Survey(Record):
    """The columns that label a survey's clusters and strata. Its draws are design-based.

    ``emptied`` pairs a stratum with the number of its sampled units that have no row in the fit.
    """

    clusters: str | None
    strata: str | None
    emptied: tuple[tuple[str, Annotated[int, msgspec.Meta(ge=0)]], ...] = ()


class PerRow(Record):
    """Where the weights, the trials or a known noise sd come from."""

    role: str
    column: str | None
    constant: float | None
    from_array: bool


class ColumnValues(Record):
    """The values of each column that ``effects`` compares."""

    pairs: dict[str, tuple[float, float]]
    quartiles: dict[str, tuple[float, float, float, float]]
    labels: dict[str, Names]


class Family(Record):
    """A built-in family, or what identifies the user's own."""

    name: str
    link: str
    custom: bool
    equation: str


class Model(RightHandSide):
    """A regression without its rows. Only a migration sets ``formula_may_differ``."""

    formula: str
    arrays: bool
    functions: Names
    response: Source
    response_columns: Names
    columns: dict[str, bool]
    state: Mapping
    coding: Coding | None
    weights: PerRow | None
    given: PerRow | None
    family: Family
    priors: Mapping | tuple[tuple[str | Names, Mapping], ...]
    dropped: int
    formula_may_differ: bool = False
    further: tuple[AuxiliaryFormula, ...] = ()
    calls: tuple[Call, ...] = ()
    categories: Categories | None = None
    observation: Observation | None = None
    survey: Survey | None = None
    values: ColumnValues | None = None
    follow_up: float | None = None
    column_labels: dict[str, str] = {}


class Column(Record):
    """A training column: codes of ``levels``, integers too long for netCDF, or plain numbers."""

    name: str
    levels: Names | None = None
    declared: bool | None = None
    long_integers: bool = False


class IndexLevel(Record):
    """A level of the training rows' index; timestamps have a ``unit``."""

    name: str | int | float | bool | None
    unit: str | None = None
    zone: str | UnsetType | None = UNSET


class Table(Record):
    """The group ``training_data``, and the ``means`` of the design and response that it gave."""

    columns: tuple[Column, ...]
    index: tuple[IndexLevel, ...]
    means: Numbers


class Diagnostics(Record):
    """The checks that were made when fitting."""

    problems: Names
    pareto_k: float | None
    values: dict[str, float]
    kinds: tuple[Kind, ...]


class Evidence(Record):
    """The log evidence."""

    value: float
    mcse: float
    method: str


class Elbo(Record):
    """The evidence lower bound of an approximation."""

    value: float
    mcse: float
    expected_log_likelihood: float
    history: list[float]


class Regression(Record):
    """A file of the kind ``"regression"``."""

    model: Model
    table: Table | None
    method: str
    options: Mapping
    diagnostics: Diagnostics
    evidence: Evidence | None
    elbo: Elbo | None
    point_notes: dict[str, str]


class LatentModel(Record):
    """The columns of a latent model and the sizes of its networks."""

    family: Annotated[str, msgspec.Meta(pattern="^(gaussian|bernoulli)$")]
    noise: str
    n_latent: int
    hidden: tuple[int, ...]
    encoder_hidden: tuple[int, ...]
    columns: Names
    codings: tuple[Coding, ...]
    constant: Names
    n_rows: int
    array_width: int


class Latent(Record):
    """A file of the kind ``"latent"``."""

    model: LatentModel
    options: Mapping
    converged: bool
    problems: Names
    measured: dict[str, float]


def _as_built_in(value: Any) -> Any:
    """Convert a NumPy value or a subclass of str to what JSON can hold, and refuse the rest."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):  # msgspec takes no subclass.
        return str(value)
    raise BayesRegError(f"{value!r:.80} cannot be saved; a file holds only numbers and text.")


def encode(record: Record) -> Mapping:
    """Convert a record to JSON-ready values, validated so that the saved file will load."""
    description = msgspec.to_builtins(record, enc_hook=_as_built_in)
    decode(description, type(record))
    return description


def decode[R: Record](description: Mapping, record: type[R]) -> R:
    """Convert a file's JSON to the class ``record``; a mismatch raises a ValueError on its key."""
    return msgspec.convert({k: v for k, v in description.items() if k not in _HEADER}, record)
