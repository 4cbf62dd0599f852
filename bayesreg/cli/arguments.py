"""The commands and their options. An option has the name of its key in a config."""

from __future__ import annotations

import argparse
import ast
import difflib
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import bayesreg
from bayesreg.base.errors import BayesRegError
from bayesreg.cli import config, console
from bayesreg.cli.config import Keys
from bayesreg.cli.sections import SECTIONS

_DATA = (
    "a CSV, TSV, xlsx, Parquet, Stata, SPSS, SAS or R file, a Parquet folder, or dataset:penguins, "
    "dataset:anes96 or dataset:smoking"
)
_EXAMPLES = """examples:
  bayesreg fit dataset:anes96 "vote ~ age + selfLR" --family logistic --out out/vote
  bayesreg summary out/vote/fit.nc
  bayesreg predict out/vote/fit.nc dataset:anes96 --out predictions.csv
  bayesreg run configs/linear.toml --out out/linear
"""


class _Parser(ArgumentParser):
    """An argument parser whose errors are one line long, and suggest the nearest option."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse the arguments, and refuse an unknown option or a surplus argument."""
        options, rest = super().parse_known_args(args, namespace)
        if rest and rest[0].startswith("--"):
            name = rest[0].partition("=")[0]
            close = difflib.get_close_matches(name, self._option_string_actions, n=1)
            self.error(f"Unknown option {name}" + (f"; did you mean {close[0]}?" if close else ""))
        if rest:
            hint = ". Put quotes round the formula" if "~" in rest or "+" in rest else ""
            self.error(f"Too many arguments: {' '.join(rest)}{hint}")
        return options, rest

    def error(self, message: str) -> NoReturn:
        """Print a usage error on one line, and exit with status 2."""
        stop = "" if message.endswith("?") else "."
        console.tell(f"bayesreg: error: {message}{stop} See `{self.prog} --help`.")
        raise SystemExit(2)


class _Version(argparse.Action):
    """The action of ``--version``, which looks the version up only when it is asked for."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        """Print bayesreg's version and exit."""
        console.show(f"bayesreg {bayesreg.__version__}")
        parser.exit()


def number_or_text(text: str) -> int | float | str:
    """Parse a command-line value as an int or a float if possible; otherwise keep the text."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _separator(text: str) -> str:
    """Read ``--sep``, for which "tab" and a backslash with t both mean a tab."""
    return "\t" if text in (r"\t", "tab") else text


def parser() -> ArgumentParser:
    """Build the parser of the whole command line."""
    # An abbreviation would stop working when a later release adds an option.
    top = _Parser(
        allow_abbrev=False,
        prog="bayesreg",
        description="Bayesian regression, from a table to a checked posterior and a report.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, module: str, words: str) -> ArgumentParser:
        """Add a subcommand, which the ``execute`` function of ``module`` carries out."""
        description = f"{words[0].upper()}{words[1:]}."
        sub = commands.add_parser(name, help=words, description=description, allow_abbrev=False)
        sub.set_defaults(command=name, module=module)
        sub.add_argument("--traceback", action="store_true", help="show where an error arose")
        return sub

    run = command("run", "run", "fit the models of a config; write a report, fits and metrics")
    run.add_argument("config", metavar="CONFIG", help="a TOML file")
    _add_output_options(run, "the config")
    run.add_argument("--scheduler", metavar="ADDRESS", help="in place of the config's scheduler")
    run.add_argument("--check", action="store_true", help="build and print the models; fit none")

    fit = command("fit", "run", "do the same for one model, with no config")
    fit.add_argument("data", metavar="DATA", help=_DATA)
    fit.add_argument("formula", metavar="FORMULA", help='such as "y ~ x + (1 | g)"')
    _add_output_options(fit, "the data")
    fit.add_argument("--title", help="the heading of the report")
    fit.add_argument("--prob", type=float, help="the mass of the intervals (0.9)")
    _add_switch(
        fit, "--no-include-data", "include_data", False, "leave the rows out of the saved fit"
    )
    _add_model_options(fit)
    _add_method_options(fit)
    _add_reading_options(fit)

    predict = command("predict", "predict", "predict the rows of a table from a saved fit, as CSV")
    predict.add_argument("fit", metavar="FIT", help="a saved fit, such as fit.nc")
    predict.add_argument("data", metavar="DATA", help=_DATA)
    _add_prediction_options(predict)
    _add_reading_options(predict)

    summary = command("summary", "summary", "print a saved fit: model, estimates and checks")
    summary.add_argument("fit", metavar="FIT", help="a saved fit, such as fit.nc")
    summary.add_argument("--prob", type=float, default=0.9, help="the mass of the intervals (0.9)")
    summary.add_argument("--format", choices=("text", "csv", "json"), default="text")
    return top


def _add_switch(group: Any, name: str, key: str, value: bool, words: str) -> None:
    """Add an option without a value, which sets ``key`` to ``value``. Otherwise it is None."""
    group.add_argument(name, dest=key, action="store_const", const=value, help=words)


def _add_output_options(sub: ArgumentParser, stem: str) -> None:
    """Add the options that say what ``run`` and ``fit`` write, and where."""
    sub.add_argument("-o", "--out", metavar="DIR", help=f"by default out/NAME, named after {stem}")
    _add_switch(sub, "--no-plots", "plots", False, "draw nothing, which is quicker")
    _add_switch(
        sub, "--suggest", "suggest", True, "fit the remedies of failed checks, and rank them"
    )
    sub.add_argument("--strict", action="store_true", help="exit with status 3 if a check fails")
    sub.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def _add_model_options(sub: ArgumentParser) -> None:
    """Add the options that define the model and its held-out rows."""
    add = sub.add_argument_group("the model").add_argument
    add("--family", help="linear (the default), logistic, or one of br.glm's, such as poisson")
    add("--link", help="for binary and ordinal data: logit (the default), probit or cloglog")
    add(
        "--prior",
        nargs=2,
        action="append",
        metavar=("NAME", "PRIOR"),
        help='repeatable; such as --prior "*" "Normal(mu=0, sigma=1)"',
    )
    add("--event", metavar="LABEL", help="the label counted as 1")
    add("--sigma", type=number_or_text, help="the known sd of the noise: a number or a column")
    add("--weights", metavar="COLUMN", help="frequency weights")
    add("--survey-weights", metavar="COLUMN", help="a survey's sampling weights")
    add("--clusters", metavar="COLUMN", help="a survey's first-stage clusters")
    add("--strata", metavar="COLUMN", help="a survey's strata")
    add("--trials", type=number_or_text, help="binomial trials: a number or a column")
    add(
        "--levels",
        nargs="+",
        metavar="LEVEL",
        help="of an ordinal or categorical response, in order",
    )
    add(
        "--censored",
        metavar="COLUMN",
        help="true where the value is at least y; or none, left, right, interval",
    )
    add("--upper", metavar="COLUMN", help="the other end of each interval")
    add(
        "--truncated",
        nargs=2,
        type=number_or_text,
        metavar=("LOW", "HIGH"),
        help="numbers or columns; none for an open end",
    )
    add("--missing", choices=("raise", "drop"), help="what to do about missing values (raise)")
    group = sub.add_argument_group("held-out rows (by default there are none)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--test", metavar="FILE", help="a second table")
    add(
        "--test-size", metavar="SIZE", type=number_or_text, help="a share, such as 0.25, or a count"
    )


def _add_method_options(sub: ArgumentParser) -> None:
    """Add the options that choose and tune the method of inference."""
    group = sub.add_argument_group("the method")
    add = group.add_argument
    add("--method", choices=config.METHODS, help="nuts; on Dask, laplace unless linear")
    add("--draws", type=int, metavar="N", help="per chain (1000)")
    add("--chains", type=int, metavar="N", help="(4)")
    add("--seed", type=int, metavar="N", help="of the fit and of the split (0)")
    _add_switch(
        group, "--no-accelerate", "accelerate", False, "use the plain PyMC model, no short cuts"
    )
    add("--tune", type=int, metavar="N", help="nuts: warm-up draws per chain")
    add("--target-accept", type=float, metavar="P", help="nuts: raise it to cure divergences")
    add("--cores", type=int, metavar="N", help="nuts: chains to run at once")
    add("--sampler", metavar="NAME", help="nuts: pymc, nutpie or numpyro, on the plain model")
    add("--approximation", metavar="NAME", help="vi: fullrank (the default) or meanfield")
    add("--max-iterations", type=int, metavar="N", help="vi: of the optimiser")
    add("--check-draws", type=int, metavar="N", help="laplace: draws for the importance check")
    _add_switch(group, "--resample", "resample", True, "laplace, vi: correct by importance weights")


def _add_prediction_options(sub: ArgumentParser) -> None:
    """Add the options of ``bayesreg predict``."""
    add = sub.add_argument
    add("-o", "--out", metavar="FILE", help="a CSV or .parquet file; by default CSV on stdout")
    add(
        "--kind",
        choices=("mean", "median", "link", "response"),
        default="mean",
        help="the mean or probability (the default), the median, the linear predictor, or a new "
        "observation",
    )
    add("--parameter", metavar="NAME", help="predict a parameter, such as sigma, and not the mean")
    add("--prob", type=float, default=0.9, help="the mass of the intervals (0.9)")
    add("--seed", type=int, default=0, metavar="N", help="(0)")
    add("--no-groups", dest="groups", action="store_false", help="leave group effects out")
    add("--keep", nargs="*", metavar="COLUMN", help="copy only these columns; by default all")
    add("--prefix", default="", help="goes before mean, sd, lower and upper")
    add(
        "--missing",
        choices=("raise", "blank"),
        default="raise",
        help="blank leaves the predictions of incomplete rows empty",
    )


def _add_reading_options(sub: ArgumentParser) -> None:
    """Add the options that say how to read the data file."""
    group = sub.add_argument_group("reading DATA (found from the content unless given)")
    add = group.add_argument
    many: Keys = {"nargs": "+", "action": "extend"}
    add("--columns", metavar="COLUMN", help="read only these", **many)
    add("--sheet", metavar="NAME", help="the worksheet, or the table of an R or .xpt file")
    add("--encoding", metavar="CODEC", help="such as cp1250")
    add("--sep", metavar="CHAR", type=_separator, help="between fields; `tab` for a tab")
    add("--quote", metavar="CHAR", help="round quoted fields")
    add("--header", metavar="ROW", type=number_or_text, help="counted from 1, or `none`")
    add("--skip-rows", metavar="ROW", type=int, help="rows to leave out, counted from 1", **many)
    _add_switch(group, "--pad-rows", "pad_rows", True, "fill rows that end early")
    _add_switch(group, "--no-check-rows", "check_rows", False, "keep rows that look like totals")
    add("--decimal", metavar="CHAR", help="the decimal mark")
    add("--thousands", metavar="CHAR", help="the mark between groups of digits")
    add("--text", metavar="COLUMN", help="columns that are text", **many)
    add(
        "--numbers",
        metavar="COLUMN",
        help="columns that must be numbers, or keep their codes",
        **many,
    )
    add("--na-values", metavar="TEXT", help="more spellings of a missing value", **many)
    add("--keep-values", metavar="TEXT", help="spellings that are real labels", **many)
    _add_switch(group, "--no-value-labels", "value_labels", False, "keep all codes as numbers")
    add("--catalog", metavar="FILE", help="the .sas7bcat with a SAS file's value labels")
    add("--scheduler", metavar="ADDRESS", help="read Parquet on this Dask cluster")
    add(
        "--dask",
        action=argparse.BooleanOptionalAction,
        help="read Parquet in parts; the default for a folder",
    )


def _given_options(options: Namespace, keys: Iterable[str]) -> Keys:
    """Those of ``keys`` that were given on the command line, with their values."""
    return {key: value for key in keys if (value := getattr(options, key, None)) is not None}


def data_section(options: Namespace) -> Keys:
    """Turn the command line's DATA argument and reading options into a config's ``[data]``."""
    name = options.data.removeprefix("dataset:")
    where: Keys = {"path" if name == options.data else "dataset": name}
    return where | _given_options(options, SECTIONS["data"])


def as_config(options: Namespace) -> Keys:
    """Turn the options of ``bayesreg fit`` into the dict that a TOML config would parse to."""
    names = ("model", "fit", "output")
    raw: Keys = {name: _given_options(options, SECTIONS[name]) for name in names}
    raw |= {"data": data_section(options)} | _given_options(options, ["title"])
    if options.truncated:
        pairs = zip(options.truncated, (-math.inf, math.inf), strict=True)
        raw["model"]["truncated"] = [end if bound == "none" else bound for bound, end in pairs]
    if options.prior:
        raw["model"]["priors"] = _parse_priors(options.prior)
    if options.test is not None:
        raw["test"] = {"path": options.test}
    elif options.test_size is not None:
        raw["test"] = {"size": options.test_size} | _given_options(options, ["seed"])
    return raw


def _parse_priors(pairs: Sequence[Sequence[str]]) -> Keys:
    """Turn the (name, text) pairs of ``--prior`` into the ``priors`` table of a config."""
    priors = {}
    for name, text in pairs:
        if name in priors:
            raise BayesRegError(f"--prior names {name!r} twice; remove one.")
        try:
            priors[name] = _parse_distribution(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError, RecursionError):
            raise BayesRegError(
                f"--prior {name} is {text!r}; expected a distribution with named numbers, such as "
                f'"Normal(mu=0, sigma=1)" or "Flat()".'
            ) from None
    return priors


def _parse_distribution(node: ast.expr) -> Keys:
    """Read ``Name(key=value, ...)`` into a prior's mapping form. Nothing is evaluated."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name) or node.args:
        raise ValueError(node)
    prior: Keys = {"dist": node.func.id}
    for item in node.keywords:
        if item.arg is None or item.arg in prior:
            raise ValueError(item)
        nested = isinstance(item.value, ast.Call)
        prior[item.arg] = (
            _parse_distribution(item.value) if nested else ast.literal_eval(item.value)
        )
    return prior
