"""Put the verdict and the sections of one fit, or of several, together as one page."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from bayesreg.base.errors import printable
from bayesreg.report import comparison, naming, prose, sections, verdict
from bayesreg.report.blocks import Section
from bayesreg.report.comparison import Rankings
from bayesreg.report.findings import Findings
from bayesreg.report.verdict import Answer


@cache
def _template() -> Any:
    """The Jinja template of the page, which escapes all that it is given."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesreg.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["code"] = lambda text: isinstance(text, prose.Code)
    environment.tests["marked"] = lambda text: isinstance(text, prose.Code | prose.Prose)
    return environment.get_template("page.html")


@dataclass(frozen=True, eq=False)
class Chapter:
    """What the page says about one fit."""

    name: str
    title: str
    findings: Findings
    verdict: list[Answer]
    sections: list[Section]

    @property
    def passed(self) -> bool:
        """Whether this fit passed the report's checks of convergence and of goodness of fit."""
        return all(answer.grade != "bad" for answer in self.verdict)


@dataclass(frozen=True, eq=False)
class Report:
    """A whole page. ``comparison`` and ``rankings`` are there only for several fits."""

    title: str
    subtitle: list[str]
    verdict: list[Answer]
    chapters: list[Chapter]
    comparison: Section | None
    rankings: Rankings
    closing: Section

    def html(self) -> bytes:
        """Render the page. All that it shows is plain text, which the template escapes."""
        models = (chapter.findings.fit.model for chapter in self.chapters)
        names = {chapter.name for chapter in self.chapters}.union(*map(naming.users_words, models))
        page = _template().render(report=self, pieces=partial(prose.pieces, names=names))
        return printable(page.lstrip(), keep="\n").encode()


def assemble(
    findings: Mapping[str, Findings],
    title: str | None = None,
    plots: bool = True,
    provenance: Sequence[tuple[str, str]] = (),
    compare: Callable[..., Any] | None = None,
) -> Report:
    """Build the page for named fits. ``provenance`` says where their data came from.

    Several fits need ``compare``, which is ``bayesreg.compare``: the api lies above this package.
    """
    chapters = [
        Chapter(name, naming.title(f.fit.model), f, verdict.of(f), list(sections.of(f, plots)))
        for name, f in findings.items()
    ]
    closing = sections.closing(findings, provenance)
    if len(chapters) == 1:
        (only,) = chapters
        subtitle = ([only.title] if title else []) + [naming.origin(only.findings.fit)]
        return Report(title or only.title, subtitle, only.verdict, chapters, None, {}, closing)
    assert compare is not None
    rankings = comparison.rank(findings, compare)
    answers = comparison.answers({c.name: c.verdict for c in chapters}, findings, rankings)
    heading = f"A comparison of {len(chapters)} Bayesian regressions"
    section = comparison.section(findings, rankings, plots)
    return Report(
        title or heading, [heading] if title else [], answers, chapters, section, rankings, closing
    )
