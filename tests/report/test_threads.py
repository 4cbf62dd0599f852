"""Calls from several threads neither take each other's warnings nor silence later ones."""

import ast
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import pytest
import simulated

import bayesreg as br
from bayesreg.base import threads
from bayesreg.base.errors import collecting, silencing_libraries, warn
from bayesreg.report.findings import attempt


def test_overlapping_analyses_keep_their_own_cautions():
    inside = threading.Barrier(3, timeout=60)

    def analysis(name):
        inside.wait()
        warn(name, br.EstimateWarning)
        inside.wait()
        return name

    filters = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        outcomes = [pool.submit(attempt, analysis, name) for name in "ab"]
        inside.wait()
        try:
            with pytest.raises(br.DataWarning):  # The test suite's filter makes it an error.
                warn("for the user", br.DataWarning)
        finally:
            inside.wait()
    assert [outcome.result().notes for outcome in outcomes] == [("a",), ("b",)]
    assert warnings.filters == filters


def test_a_block_takes_its_category_also_from_the_threads_that_it_starts():
    with collecting() as outer, collecting(br.DataWarning) as inner:
        threads.parallel_map(
            lambda kind: warn(kind.__name__, kind), [br.DataWarning, br.PriorWarning]
        )
    assert [*map(str, inner)] == ["DataWarning"]
    assert [*map(str, outer)] == ["PriorWarning"]


@pytest.mark.filterwarnings("error")
def test_a_library_is_silenced_in_one_thread_only():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # The worker starts outside the block.
        with silencing_libraries():
            warnings.warn("dropped", stacklevel=1)
            elsewhere = pool.submit(warnings.warn, "kept").exception()
    assert str(elsewhere) == "kept"
    with pytest.raises(UserWarning, match="later"):
        warnings.warn("later", stacklevel=1)


def test_only_the_command_line_changes_the_filters_of_the_process():
    root, names = Path(br.__file__).parent, {"catch_warnings", "simplefilter", "filterwarnings"}
    users = {
        file.relative_to(root).as_posix()
        for file in root.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if getattr(node, "attr", getattr(node, "id", None)) in names
    }
    assert users == {"cli/console.py"}


@pytest.mark.slow
def test_reports_from_several_threads_are_those_written_in_turn(tmp_path):
    data = simulated.table(n=80)
    wild = data.assign(y=data.y + 30 * (data.index == 0), x=data.x + 30 * (data.index == 0))
    fits = [br.linear("y ~ x + z", rows).fit("exact", draws=250) for rows in (data, wild)] * 2

    def page(k):
        fits[k].report(tmp_path / f"{k}.html")
        return (tmp_path / f"{k}.html").read_text(encoding="utf-8")

    in_turn = [page(0), page(1)]
    assert "Pareto k is above" in in_turn[1]
    settings = dict(matplotlib.rcParams)
    with ThreadPoolExecutor(4) as pool:
        same = [text == in_turn[k % 2] for k, text in enumerate(pool.map(page, range(4)))]
    assert same == [True] * 4
    assert dict(matplotlib.rcParams) == settings
    with pytest.raises(br.ApproximationWarning, match="Pareto k is above"):
        fits[1].loo()
