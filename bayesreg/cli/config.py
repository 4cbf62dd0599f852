"""Read and check the TOML file that drives ``bayesreg run``.

This module checks keys and types. Values that need the data, such as a formula or a prior's key,
are checked when the models are built, which is before any of them is fitted.
"""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_choice, unknown

__all__: list[str] = []


class Kind(NamedTuple):
    """What a key takes: in words, and as a test."""

    words: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: Kind) -> Kind:
        words = f"{self.words}, or {other.words}"
        return Kind(words, lambda value: self.accepts(value) or other.accepts(value))


def _count(least: int) -> Kind:
    return Kind(f"a whole number of at least {least}", lambda v: type(v) is int and v >= least)


def _list(words: str, item: Kind) -> Kind:
    return Kind(words, lambda v: isinstance(v, list) and all(map(item.accepts, v)))


TEXT = Kind("text in quotes", lambda v: isinstance(v, str))
FLAG = Kind("true or false", lambda v: isinstance(v, bool))
NUMBER = Kind("a number", lambda v: type(v) in (int, float))
SHARE = Kind("a number between 0 and 1", lambda v: type(v) is float and 0 < v < 1)
TABLE = Kind("a table", lambda v: isinstance(v, dict))
NAMES = _list('a list of names, such as ["a", "b"]', TEXT)
COLUMN = Kind("a column name", TEXT.accepts)
SPELLINGS = _list("a list of spellings", TEXT | NUMBER) | Kind("a table of them", TABLE.accepts)

READING = {
    "columns": NAMES,
    "sheet": TEXT,
    "encoding": TEXT,
    "sep": TEXT,
    "quote": TEXT,
    "header": _count(1) | Kind('"auto", or "none"', lambda v: v in ("auto", "none")),
    "skip_rows": _list("a list of row numbers", _count(1)),
    "pad_rows": FLAG,
    "check_rows": FLAG,
    "decimal": TEXT,
    "thousands": TEXT,
    "text": NAMES,
    "numbers": NAMES,
    "na_values": SPELLINGS,
    "keep_values": SPELLINGS,
}
MODEL = {
    "formula": TEXT,
    "family": TEXT,
    "link": TEXT,
    "priors": TABLE,
    "sigma": NUMBER | COLUMN,
    "event": TEXT | NUMBER | FLAG,
    "weights": COLUMN,
    "trials": _count(1) | COLUMN,
    "missing": TEXT,
}
# Spelt out, because the registry would make `bayesreg --help` load NumPy.
FAMILIES = (
    *("linear", "logistic", "gaussian", "bernoulli", "binomial", "studentt"),
    *("poisson", "negativebinomial", "gamma"),
)
_CHOICES = {
    "family": FAMILIES,
    "missing": ("raise", "drop"),
    "approximation": ("fullrank", "meanfield"),
    "sampler": ("pymc", "nutpie", "numpyro"),
}
FIT = {"method": TEXT, "draws": _count(10), "chains": _count(1), "seed": _count(0)}
METHODS: dict[str, dict[str, Kind]] = {
    "nuts": {"tune": _count(1), "target_accept": SHARE, "cores": _count(1), "sampler": TEXT},
    "exact": {},
    "laplace": {"resample": FLAG, "check_draws": _count(100)},
    "vi": {"approximation": TEXT, "resample": FLAG, "max_iterations": _count(1)},
}
ANY_FIT = FIT | {key: kind for options in METHODS.values() for key, kind in options.items()}
SECTIONS = {
    "data": {"path": TEXT, "dataset": TEXT, "dask": FLAG, "scheduler": TEXT} | READING,
    "test": {"size": SHARE | _count(1), "seed": _count(0), "path": TEXT} | READING,
    "model": MODEL,
    "fit": ANY_FIT,
    "checks": {"statistics": NAMES, "by": COLUMN},
    "output": {"prob": SHARE, "plots": FLAG, "include_data": FLAG},
}
TOP = {"title": TEXT, "models": TABLE} | dict.fromkeys(SECTIONS, TABLE)
# These describe one file's layout, so a test file does not inherit them.
_OWN_LAYOUT = ("sheet", "skip_rows")
ONLY_MODEL = "fit"
NESTING = 30
# tomllib takes quadratic time over the parts of a dotted key, so that is refused unparsed.
_LONG_KEY = re.compile(r"""(?:^|[{,])[ \t\[]*+(?:[\w"' \t-]++\.){100}""", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    """A table: a file with its options for ``read_table``, or a bundled data set."""

    path: Path | None = None
    dataset: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    dask: bool = False

    @property
    def name(self) -> str:
        """What to call it, without the folders of the machine that ran it."""
        return self.path.name if self.path else str(self.dataset)


@dataclass(frozen=True)
class Job:
    """One model: the keywords that build it and those that fit it."""

    key: str
    model: dict[str, Any]
    fit: dict[str, Any]


@dataclass(frozen=True)
class Config:
    """A checked run. ``split`` holds the keywords of ``split``, unless ``test`` is a file."""

    title: str | None
    data: Source
    scheduler: str | None
    test: Source | None
    split: dict[str, Any] | None
    jobs: dict[str, Job]
    checks: dict[str, Any]
    prob: float = 0.9
    plots: bool = True
    include_data: bool = True


def load(path: str | os.PathLike[str], *, scheduler: str | None = None) -> Config:
    """Read a config, whose paths are relative to its own folder; ``scheduler`` replaces its own."""
    file = Path(path).expanduser()
    try:
        # Windows editors put a byte-order mark first, which TOML does not allow.
        raw = _read(file.read_text(encoding="utf-8-sig"))
        if scheduler is not None and isinstance(raw.get("data"), dict):
            raw["data"]["scheduler"] = scheduler
        return parse(raw, file.parent)
    except OSError as error:
        reason = f"cannot be read: {error.strerror}. Expected the path of a TOML file."
    except UnicodeDecodeError:
        reason = "is not UTF-8 text. Expected a TOML file; for a table, use `bayesreg fit`."
    except BayesRegError as error:
        raise BayesRegError(f"{path}: {error}") from None
    except ValueError as error:
        reason = (
            f'is not valid TOML: {error}. Text and keys such as "*" need quotes, and Windows '
            f"paths need single ones."
        )
    raise BayesRegError(f"{path} {reason}")


def _read(text: str) -> dict[str, Any]:
    """Parse TOML that is shallow enough for all that later walks it."""
    level: list[Any] = [None]
    if not _LONG_KEY.search(text):
        with suppress(RecursionError):
            level = [raw := tomllib.loads(text)]
            for _ in range(NESTING):
                level = [v.values() if isinstance(v, dict) else v for v in level]
                level = [v for items in level for v in items if isinstance(v, dict | list)]
    if level:
        raise BayesRegError(
            f"Its tables or lists are nested past the limit of {NESTING} levels. Look for "
            f"brackets or dots that are repeated by mistake."
        )
    return raw


def parse(raw: Mapping[str, Any], folder: Path) -> Config:
    """Check the contents of a config."""
    _check("", raw, TOP)
    for name, keys in SECTIONS.items():
        _check(name, raw.get(name, {}), keys)
    given, held = raw.get("data", {}), raw.get("test")
    data, test, split = source(given, folder), None, None
    if held is not None:
        if ("size" in held) == ("path" in held):
            raise BayesRegError("[test] needs either size, such as 0.25, or path, but not both.")
        allowed = ["size", "seed"] if "size" in held else ["path", *READING]
        if idle := [key for key in held if key not in allowed]:
            raise BayesRegError(
                f"test.{idle[0]} has no effect beside test.{allowed[0]}; remove it."
            )
        if "size" in held:
            split = {"test_size": held["size"], "seed": held.get("seed", 0)}
        else:
            alike = data.path is not None and data.path.suffix == Path(held["path"]).suffix
            shared = [key for key in READING if alike and key in given and key not in _OWN_LAYOUT]
            inherited = {key: given[key] for key in shared} | ({} if data.dask else {"dask": False})
            test = source(inherited | held, folder, "test")
    jobs, checks = _jobs(raw, data.dask), dict(raw.get("checks", {}))
    scheduler, output = given.get("scheduler"), raw.get("output", {})
    return Config(raw.get("title"), data, scheduler, test, split, jobs, checks, **output)


def _check(where: str, table: Mapping[str, Any], keys: Mapping[str, Kind]) -> None:
    for key, value in table.items():
        name = f"{where}.{key}" if where else key
        if key not in keys:
            homes = [f"[{s}]" for s, valid in SECTIONS.items() if key in valid]
            if where.startswith("models.") and key in ANY_FIT:
                homes = [f"[{where}.fit]"]
            if homes:
                raise BayesRegError(f"The key {name} is misplaced; put it in {' or '.join(homes)}.")
            if key in TOP:
                raise BayesRegError(f"The key {name} is misplaced; put it at the top level.")
            raise unknown(f"key in [{where}]," if where else "top-level key", key, keys)
        if not keys[key].accepts(value):
            shown = str(value).lower() if isinstance(value, bool) else repr(value)
            shown = shown if len(shown) < 80 else f"{shown[:77]}..."
            raise BayesRegError(f"{name} must be {keys[key].words}; got {shown}.")
        if key in _CHOICES:
            check_choice(name, value, _CHOICES[key])
        if key in limits.FIT:
            limits.check_size(name, value, 1, limits.FIT[key])


def source(given: Mapping[str, Any], folder: Path, where: str = "data") -> Source:
    """Check the keys that say where a table is and how to read it."""
    if ("path" in given) == ("dataset" in given):
        raise BayesRegError(
            '[data] needs either path, such as "table.csv", or dataset, such as "penguins".'
        )
    if "dataset" in given:
        if idle := [key for key in given if key != "dataset"]:
            raise BayesRegError(f"{where}.{idle[0]} does not apply to a bundled data set.")
        return Source(dataset=given["dataset"])
    if not given["path"] or "\0" in given["path"] or "://" in given["path"]:
        raise BayesRegError(f"{where}.path must be a local file or folder; got {given['path']!r}.")
    path = (folder / os.path.expanduser(given["path"])).absolute()
    options = {key: value for key, value in given.items() if key in READING}
    if options.get("header") == "none":
        options["header"] = None
    if not given.get("scheduler", "-").strip():
        raise BayesRegError(f"{where}.scheduler is empty; expected an address, as tcp://HOST:8786.")
    dask = given.get("dask", "scheduler" in given or os.path.isdir(path))
    if "scheduler" in given and not dask:
        raise BayesRegError(f"{where}.scheduler needs Dask, but {where}.dask is false; remove one.")
    if dask and (idle := [key for key in options if key != "columns"]):
        raise BayesRegError(f"{where}.{idle[0]} does not apply to Parquet, which Dask reads here.")
    return Source(path, None, options, dask)


def _jobs(raw: Mapping[str, Any], dask: bool) -> dict[str, Job]:
    jobs: dict[str, Job] = {}
    shared, named = raw.get("fit", {}), raw.get("models")
    for name, own in (named or {ONLY_MODEL: {}}).items():
        where = f"models.{name}" if named else "model"
        if not isinstance(own, dict):
            raise BayesRegError(
                f"{where} must be a table, such as [models.small]; got {own!r}. What all models "
                f"share goes in [model]."
            )
        # The name becomes that of a file, on any system.
        if not re.fullmatch(r"\w[\w+-]{0,59}", name) or name.lower() in map(str.lower, jobs):
            raise BayesRegError(
                f"The model name {name!r} must be up to 60 letters, digits, _, + and -, and differ "
                f"from the others in more than case, because it names files."
            )
        _check(where, own, MODEL | {"fit": TABLE})
        _check(f"{where}.fit", own.get("fit", {}), ANY_FIT)
        model = raw.get("model", {}) | {key: own[key] for key in own if key != "fit"}
        if "formula" not in model:
            raise BayesRegError(f'{where}.formula is missing; expected one such as "y ~ x".')
        if "priors" in model:
            home = where if "priors" in own else "model"
            model["priors"] = _priors(model["priors"], f"{home}.priors")
        linear = model.get("family", "gaussian") in ("gaussian", "linear")
        # On Dask only a linear model can be sampled, since it needs few passes over the rows.
        default = "laplace" if dask and not linear else "nuts"
        jobs[name] = Job(where, model, _fit(shared, own.get("fit", {}), where, default))
    if named == {}:
        raise BayesRegError("[models] is empty; add one, such as [models.small], or remove it.")
    for key in shared:
        if not any(key in job.fit for job in jobs.values()):
            raise _other_method("fit", key)
    return jobs


def _fit(shared: dict[str, Any], own: dict[str, Any], where: str, default: str) -> dict[str, Any]:
    """A model's own options, and those of the shared ones that its method takes."""
    method = (shared | own).get("method", default)
    check_choice(f"{where}.fit.method" if "method" in own else "fit.method", method, METHODS)
    valid = FIT | METHODS[method]
    if strange := [key for key in own if key not in valid]:
        raise _other_method(f"{where}.fit", strange[0])
    found = {key: value for key, value in shared.items() if key in valid} | own
    limits.check_draws(found.get("draws", 1000) * found.get("chains", 4), name="draws times chains")
    return found | {"method": method}


def _other_method(where: str, key: str) -> BayesRegError:
    methods = " or ".join(f'"{name}"' for name, options in METHODS.items() if key in options)
    return BayesRegError(f"{where}.{key} needs the method {methods}; set that, or remove the key.")


def _priors(table: dict[str, Any], where: str) -> dict[Any, Any]:
    """TOML has no tuple keys, so an entry may list its ``parameters`` instead."""
    if isinstance(table.get("dist"), str):
        if table["dist"] != "NormalInverseGamma":
            raise BayesRegError(
                f'{where} must say what each prior is for, such as "*" = {{ dist = "Normal", '
                f'sigma = 1 }}. Only dist = "NormalInverseGamma" stands alone; '
                f"got {table['dist']!r}."
            )
        return table
    found: dict[Any, Any] = {}
    for label, prior in table.items():
        if not isinstance(prior, dict) or not isinstance(prior.get("dist"), str):
            raise BayesRegError(
                f'{where}."{label}" must be a table with the key dist, such as {{ dist = "Normal", '
                f"mu = 0, sigma = 1 }}; got {prior!r}. Put quotes round a name that has a dot."
            )
        names = prior.get("parameters")
        if names is not None and not (names and NAMES.accepts(names)):
            raise BayesRegError(
                f'{where}."{label}".parameters must be {NAMES.words}; got {names!r}.'
            )
        key = label if names is None else tuple(names)
        if key in found:
            raise BayesRegError(f"{where} has two priors for {names}; remove one.")
        found[key] = {name: value for name, value in prior.items() if name != "parameters"}
    return found
