"""``bayesreg run`` and ``bayesreg fit``: from a table to a report, saved fits and metrics."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import bayesreg as br
from bayesreg.base.errors import BayesRegError, DataWarning, unknown, warn
from bayesreg.base.progress import stage
from bayesreg.cli import arguments, config, console, metrics, sources, writing
from bayesreg.cli.config import Config, Job
from bayesreg.report import document
from bayesreg.report.blocks import Picture
from bayesreg.report.findings import gather
from bayesreg.storage.files import replacing

FAILED_CHECK = 3


def execute(options: argparse.Namespace) -> int:
    """Build, fit and check the models, write the files, and return the exit status.

    Every model is built before any is fitted, and every file is written before anything is printed.
    """
    run, stem = _config(options)
    out = Path("out", stem) if options.out is None else Path(os.path.expanduser(options.out))
    say = (lambda text: None) if options.quiet else console.tell
    files = {name: "fit.nc" if name == config.ONLY_MODEL else f"fit-{name}.nc" for name in run.jobs}
    inputs = [getattr(options, "config", None), *(s.path for s in (run.data, run.test) if s)]
    for file in ("report.html", "metrics.json", *files.values()):
        writing.protect_inputs(out / file, inputs)
    with sources.cluster(run.scheduler):
        say(f"Reading {run.data.name}{' with Dask' if run.data.dask else ''}")
        models, test = _build_models(run)
        if getattr(options, "check", False):
            console.show("\n\n".join(f"[{run.jobs[k].key}]\n{m}" for k, m in models.items()))
            return 0
        writing.folder(out)
        findings = {}
        for name, job in run.jobs.items():
            label = name if len(models) > 1 else "the model"
            say(f"Fitting {label} by {job.fit['method']}")
            with _naming_the_model(job, run):
                fit = models[name].fit(**job.fit)
                fit.save(out / files[name], include_data=run.include_data)
                say(f"Checking and scoring {label}")
                with stage("Checking and scoring"):
                    findings[name] = gather(fit, test, run.prob, run.checks, run.suggest)
        say("Writing the report")
        with stage("Writing the report"):
            report = document.assemble(findings, run.title, run.plots, _provenance(run), br.compare)
    pictures = _pictures(report)
    text = writing.strict_json(metrics.of_run(report, files, list(pictures)))
    contents = {"report.html": report.html(), "metrics.json": f"{text}\n".encode()} | pictures
    for file, content in contents.items():
        writing.protect_inputs(out / file, inputs)
        with replacing(out / file) as scratch:
            scratch.write_bytes(content)
    _print_report(report)
    written = {"Report": "report.html", "Metrics": "metrics.json"}
    written |= {f"Fit {name}" if len(files) > 1 else "Fit": file for name, file in files.items()}
    if pictures:
        written["Plots"] = "*.png"
    console.show("\n".join(f"{label}: {out / file}" for label, file in written.items()))
    passed = all(chapter.passed for chapter in report.chapters)
    return FAILED_CHECK if options.strict and not passed else 0


def _config(options: argparse.Namespace) -> tuple[Config, str]:
    """The checked config that the options stand for, and the default name of its output folder."""
    if options.command == "fit":
        run = config.parse(arguments.as_config(options), Path())
        return run, Path(run.data.name).stem
    run = config.load(options.config, scheduler=options.scheduler)
    plots = run.plots and options.plots is None
    suggest = run.suggest or bool(options.suggest)
    return replace(run, plots=plots, suggest=suggest), Path(options.config).stem


@contextmanager
def _naming_the_model(job: Job, run: Config) -> Iterator[None]:
    """Put the model's name before any error in the block, if the run has several models."""
    try:
        yield
    except BayesRegError as error:
        if len(run.jobs) == 1:
            raise
        raise BayesRegError(f"[{job.key}] {error}") from error


def _build_model(job: Job, run: Config, train: Any) -> br.Model:
    """Build one job's model on the training rows."""
    keywords: config.Keys = job.model | {"family": config.family_name(job.model)}
    with _naming_the_model(job, run):
        return br.glm(data=train, **keywords)


def _build_models(run: Config) -> tuple[dict[str, br.Model], Any]:
    """Read the tables; return the models by name, and the test rows that they do not drop.

    All models are built on the same rows, since only then can they be compared.
    """
    train = sources.read(run.data)
    test = None if run.test is None else sources.read(run.test)
    if run.split is not None:
        train, test = sources.split(train, **run.split)
    models = {name: _build_model(job, run, train) for name, job in run.jobs.items()}
    used = {name: model.columns for name, model in models.items()}
    dropping = [name for name, job in run.jobs.items() if job.model.get("missing") == "drop"]
    # The upper end of an interval is rightly missing in the other rows.
    ends = {job.model.get("upper") for job in run.jobs.values()}
    droppable = list(dict.fromkeys(c for name in dropping for c in used[name] if c not in ends))
    for name, job in run.jobs.items():
        if sources.count_incomplete(
            train, [column for column in droppable if column not in used[name]]
        ):
            other = _build_model(job, run, train.dropna(subset=droppable))
            if other.n_rows != models[name].n_rows:
                warn(
                    f"Model {name!r} also leaves out the rows that the other models drop, so that "
                    f"they can be compared.",
                    DataWarning,
                )
                models[name] = other
    if (by := run.checks.get("by")) is not None and by not in train.columns:
        raise unknown("column in checks.by,", by, train.columns)
    if test is None:
        return models, None
    # Test rows may go without weights, and then each counts once. They need no design.
    keys = ("weights", "survey_weights", "clusters", "strata")
    optional = {job.model.get(key) for job in run.jobs.values() for key in keys}
    optional -= {column for model in models.values() for column in model.predictors}
    for column in chain(*used.values()):
        if column not in test.columns and column not in optional:
            raise BayesRegError(f"In the test rows: {unknown('column', column, test.columns)}")
    droppable = [column for column in droppable if column in test.columns]
    if count := sources.count_incomplete(test, droppable):
        warn(f"Dropped {count:,} of the test rows, for their gaps.", DataWarning)
        test = test.dropna(subset=droppable)
    return models, test


def _provenance(run: Config) -> list[tuple[str, str]]:
    """The (label, text) lines of the report that say where the rows came from."""
    lines = [("data", run.data.name)]
    if run.test is not None:
        lines.append(("test rows", run.test.name))
    elif run.split is not None:
        size = run.split["test_size"]
        seed = run.split["seed"]
        amount = f"{size:,} rows" if size >= 1 else f"{100 * size:g}% of the rows"
        lines.append(("test rows", f"{amount}, drawn at random with seed {seed}"))
    return lines


def _pictures(report: document.Report) -> dict[str, bytes]:
    """The report's plots as PNG bytes, by file name."""
    parts = [("", report.comparison)] if report.comparison else []
    for chapter in report.chapters:
        prefix = f"{chapter.name}." if report.comparison else ""
        parts += [(prefix, section) for section in chapter.sections]
    return {
        f"{prefix}{block.name}.png": block.image
        for prefix, section in parts
        for block in section.blocks
        if isinstance(block, Picture)
    }


def _print_report(report: document.Report) -> None:
    """Print the text of the report to stdout, ending with its verdict."""
    parts: list[Any] = []
    for chapter in report.chapters:
        heading = f"Model {chapter.name}" if report.comparison else report.title
        parts += [f"{heading}\n{'=' * min(len(heading), 100)}", *chapter.sections]
    if report.comparison:
        parts.append(report.comparison)
    parts.append("\n".join(["Verdict", *map(str, report.verdict), ""]))
    console.show("\n\n".join(map(str, parts)))
