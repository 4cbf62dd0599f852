"""Read and check the TOML file that drives ``bayesreg run``.

sections.py checks each key, and this module how they combine. Values that need the data, such as a
formula or a prior's key, are checked when the models are built, before any of them is fitted.
"""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayesreg.base import limits
from bayesreg.base.errors import BayesRegError, check_choice
from bayesreg.cli import sections

type Keys = dict[str, Any]  # One table of a config.

READING = sections.Reading.__struct_fields__
# The keys of [fit] that every method takes, and those that only some do.
FIT = ("method", "draws", "chains", "seed", "accelerate")
METHODS = {
    "nuts": ("tune", "target_accept", "cores", "sampler", "compress"),
    "exact": (),
    "laplace": ("resample", "check_draws"),
    "vi": ("approximation", "resample", "max_iterations"),
}
# A test file does not inherit the keys that describe one file's layout.
_INHERITED = [key for key in READING if key not in ("sheet", "skip_rows")]
# These say what the values mean, and so hold in another format too. Parquet takes none of them.
_OF_VALUES = ("text", "numbers", "na_values")
ONLY_MODEL = "fit"
NESTING = 30
# tomllib takes quadratic time over the parts of a dotted key, so that is refused unparsed.
_LONG_KEY = re.compile(r"""(?:^|[{,])[ \t\[]*+(?:[\w"' \t-]++\.){100}""", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    """A table: a file with its options for ``read_table``, or a bundled data set."""

    path: Path | None = None
    dataset: str | None = None
    options: Keys = field(default_factory=dict)
    dask: bool = False

    @property
    def name(self) -> str:
        """The file's name without its folders, or the bundled data set's name, for display."""
        return self.path.name if self.path else str(self.dataset)


@dataclass(frozen=True)
class Job:
    """One model of a config: the keywords that build it and those that fit it.

    ``key`` is the name of its table in the config, for messages.
    """

    key: str
    model: Keys
    fit: Keys


@dataclass(frozen=True)
class Config:
    """A checked run. ``split`` holds the keywords of ``split``, unless ``test`` is a file."""

    title: str | None
    data: Source
    scheduler: str | None
    test: Source | None
    split: Keys | None
    jobs: dict[str, Job]
    checks: Keys
    prob: float = 0.9
    plots: bool = True
    include_data: bool = True
    suggest: bool = False


def load(path: str | os.PathLike[str], *, scheduler: str | None = None) -> Config:
    """Read a config, whose paths are relative to its own folder; ``scheduler`` replaces its own."""
    file = Path(path).expanduser()
    try:
        # Windows editors put a byte-order mark first, which TOML does not allow.
        raw = _parse_toml(file.read_text(encoding="utf-8-sig"))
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


def _parse_toml(text: str) -> Keys:
    """Parse TOML text, and refuse tables or lists that are nested too deeply."""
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


def _allow_only(allowed: list[str], keys: Keys, where: str, reason: str) -> None:
    """Refuse the first key of the table ``where`` that is not ``allowed``, for this ``reason``."""
    for key in keys:
        if key not in allowed:
            raise BayesRegError(f"{where}.{key} {reason}.")


def parse(raw: Keys, folder: Path) -> Config:
    """Check the tables of a config, and return the run that they describe.

    Relative paths start from ``folder``.
    """
    sections.check(raw)
    training = raw.get("data", {})
    held_out = raw.get("test")
    data = source(training, folder)
    test = None
    split = None
    if held_out is not None:
        if ("size" in held_out) == ("path" in held_out):
            raise BayesRegError("[test] needs either size, such as 0.25, or path, but not both.")
        allowed = ["size", "seed"] if "size" in held_out else ["path", *READING]
        _allow_only(allowed, held_out, "test", f"has no effect beside test.{allowed[0]}; remove it")
        if "size" in held_out:
            split = {"test_size": held_out["size"], "seed": held_out.get("seed", 0)}
        else:
            inherited = {
                key: training[key]
                for key in _inherited(data.path, folder / os.path.expanduser(held_out["path"]))
                if key in training
            }
            if not data.dask:
                inherited["dask"] = False
            test = source(inherited | held_out, folder, "test")
    return Config(
        raw.get("title"),
        data,
        training.get("scheduler"),
        test,
        split,
        _jobs(raw, data.dask),
        raw.get("checks", {}),
        **raw.get("output", {}),
    )


def _inherited(training: Path | None, test: Path) -> Sequence[str]:
    """The keys of [data] that also apply to a test file."""
    suffix = test.suffix.lower()
    if training is not None and training.suffix.lower() == suffix:
        return _INHERITED
    return () if suffix in (".parquet", ".pq") or os.path.isdir(test) else _OF_VALUES


def source(keys: Keys, folder: Path, where: str = "data") -> Source:
    """Turn a config's [data] or [test] keys into a `Source`: which table to read, and how.

    Keys that conflict are an error. A relative path starts from ``folder``.
    """
    if ("path" in keys) == ("dataset" in keys):
        raise BayesRegError(
            '[data] needs either path, such as "table.csv", or dataset, such as "penguins".'
        )
    if "dataset" in keys:
        _allow_only(["dataset"], keys, where, "does not apply to a bundled data set")
        return Source(dataset=keys["dataset"])
    name = keys["path"]
    if not name or "\0" in name or "://" in name:
        raise BayesRegError(f"{where}.path must be a local file or folder; got {name!r}.")
    path = (folder / os.path.expanduser(name)).absolute()
    options = {key: value for key, value in keys.items() if key in READING}
    if options.get("header") == "none":
        options["header"] = None
    if "catalog" in options:
        options["catalog"] = (folder / os.path.expanduser(options["catalog"])).absolute()
    if not keys.get("scheduler", "-").strip():
        raise BayesRegError(f"{where}.scheduler is empty; expected an address, as tcp://HOST:8786.")
    dask = keys.get("dask", "scheduler" in keys or os.path.isdir(path))
    if "scheduler" in keys and not dask:
        raise BayesRegError(f"{where}.scheduler needs Dask, but {where}.dask is false; remove one.")
    if dask:
        _allow_only(["columns"], options, where, "does not apply to Parquet, which Dask reads here")
    return Source(path, None, options, dask)


def _jobs(raw: Keys, dask: bool) -> dict[str, Job]:
    """The keywords that build and fit each model of a parsed config, as a `Job` for each name.

    A model's own settings override those shared in [model] and [fit]. On a ``dask`` table, any
    model but a plain linear one is fitted by the Laplace approximation unless a method is named.
    """
    jobs: dict[str, Job] = {}
    shared = raw.get("fit", {})
    named = raw.get("models")
    family_name(raw.get("model", {}))  # First, so that a shared mistake is not blamed on one model.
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
        sections.check(own, sections.NamedModel, where)
        model = raw.get("model", {}) | own
        own_fit = model.pop("fit", {})
        if "formula" not in model:
            raise BayesRegError(f'{where}.formula is missing; expected one such as "y ~ x".')
        family = family_name(model, where)
        if "priors" in model:
            home = where if "priors" in own else "model"
            model["priors"] = _checked_priors(model["priors"], f"{home}.priors")
        # On Dask only a linear model can be sampled, since it needs few passes over the rows.
        linear = (
            family == "gaussian"
            and ";" not in model["formula"]
            and not {"censored", "truncated"} & {*model}
        )
        default = "laplace" if dask and not linear else "nuts"
        jobs[name] = Job(where, model, _fit_options(shared, own_fit, where, default))
    if named == {}:
        raise BayesRegError("[models] is empty; add one, such as [models.small], or remove it.")
    for key in shared:
        if not any(key in job.fit for job in jobs.values()):
            raise _wrong_method_error("fit", key)
    return jobs


def family_name(model: Keys, where: str = "model") -> str:
    """The likelihood family that a config's model names, checked against the built-in ones.

    The aliases "linear" and "logistic" become "gaussian" and "bernoulli", or "binomial" if the
    model has trials. ``where`` names the config's table in an error.
    """
    # Not at the top, or `bayesreg --help` would load NumPy.
    from bayesreg.model.families import REGISTRY
    from bayesreg.model.families.peer_names import unknown_family

    aliases = {"linear": "gaussian", "logistic": "binomial" if "trials" in model else "bernoulli"}
    name = model.get("family", "linear")
    if not isinstance(name, str) or name not in (*aliases, *REGISTRY):
        raise unknown_family(name, [*aliases, *REGISTRY], f"{where}.family")
    return aliases.get(name, name)


def _fit_options(shared: Keys, own: Keys, where: str, default: str) -> Keys:
    """The keywords of ``model.fit``: a model's own, and the shared ones that its method takes."""
    method = (shared | own).get("method", default)
    check_choice(f"{where}.fit.method" if "method" in own else "fit.method", method, METHODS)
    valid = FIT + METHODS[method]
    for key in own:
        if key not in valid:
            raise _wrong_method_error(f"{where}.fit", key)
    options = {key: value for key, value in shared.items() if key in valid} | own
    total = options.get("draws", 1000) * options.get("chains", 4)
    limits.check_draws(total, name="draws times chains")
    return options | {"method": method}


def _wrong_method_error(where: str, key: str) -> BayesRegError:
    """The error for a key of [fit] that the chosen method does not take."""
    methods = " or ".join(f'"{name}"' for name, options in METHODS.items() if key in options)
    return BayesRegError(f"{where}.{key} needs the method {methods}; set that, or remove the key.")


def _checked_priors(table: Keys, where: str) -> dict[Any, Any]:
    """Check a config's table of priors, and return it as ``priors=`` takes it.

    TOML has no tuple keys, so a joint prior lists its ``parameters``, which become its key.
    """
    if isinstance(table.get("dist"), str):
        if table["dist"] != "NormalInverseGamma":
            raise BayesRegError(
                f'{where} must say what each prior is for, such as "*" = {{ dist = "Normal", '
                f'sigma = 1 }}. Only dist = "NormalInverseGamma" stands alone; '
                f"got {table['dist']!r}."
            )
        return table
    priors: dict[Any, Any] = {}
    for label, prior in table.items():
        if not isinstance(prior, dict) or not isinstance(prior.get("dist"), str):
            raise BayesRegError(
                f'{where}."{label}" must be a table with the key dist, such as {{ dist = "Normal", '
                f"mu = 0, sigma = 1 }}; got {prior!r}. Put quotes round a name that has a dot."
            )
        key: Any = label
        prior = dict(prior)
        if (names := prior.pop("parameters", None)) is not None:
            sections.check({"parameters": names}, sections.JointPrior, f'{where}."{label}"')
            key = tuple(names)
        if key in priors:
            raise BayesRegError(f"{where} has two priors for {names}; remove one.")
        priors[key] = prior
    return priors
