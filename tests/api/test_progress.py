"""The line of progress: when it shows, what it says, and that it leaves nothing behind."""

import io
import sys
import threading
import warnings

import pytest

import bayesreg as br
from bayesreg.base import progress, threads
from bayesreg.base.errors import warn
from bayesreg.base.progress import cleared, stage


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def last_line(self):
        """What the last line looks like, once each carriage return has had its effect."""
        line = ""
        for text in self.getvalue().split("\n")[-1].split("\r"):
            line = text + line[len(text) :]
        return line.rstrip()


@pytest.fixture
def attach(monkeypatch):
    """Make stderr a terminal. pytest puts back its own between a fixture and the test."""

    def attached(delay=0):
        monkeypatch.setattr(progress, "QUIET_SECONDS", delay)
        monkeypatch.setattr(sys, "stderr", Terminal())
        return sys.stderr

    return attached


def test_a_short_call_shows_nothing_unless_asked(attach):
    terminal = attach(delay=1e9)
    with stage("Fitting"), stage("Sampling", 10):
        assert not terminal.getvalue()
    with stage("Fitting", progress=True):
        assert "Fitting" in terminal.last_line()


def test_one_line_names_the_innermost_stage_and_the_share_done(attach):
    terminal = attach()
    with stage("Comparing"), stage("Cross-validating", 4) as folds:
        folds.update(1, "one fold")
        with stage("Sampling", 1000):
            assert terminal.last_line().startswith("Cross-validating: Sampling  ")
            assert terminal.last_line().endswith("25% [#####...............]  one fold")
    assert "\n" not in terminal.getvalue()
    assert not terminal.last_line()


def test_the_line_is_redrawn_while_the_work_blocks(attach):
    terminal = attach()
    drawn = threading.Event()
    with stage("Compiling"):
        terminal.flush = drawn.set
        assert drawn.wait(60)


def test_false_silences_everything_beneath_it_in_any_thread(attach):
    terminal = attach()
    work = stage("Sampling", progress=True)(abs)
    with stage("Fitting", progress=False):
        assert threads.parallel_map(work, [-1, -2]) == [1, 2]
    assert not terminal.getvalue()


def test_calls_in_two_threads_do_not_fight_over_the_terminal(attach):
    terminal = attach()
    with stage("First"):
        other = threading.Thread(target=stage("Second")(lambda: None))
        other.start()
        other.join()
        assert "Second" not in terminal.getvalue()
        assert "First" in terminal.last_line()


def test_ctrl_c_erases_the_line_and_ends_its_thread(attach):
    terminal = attach()
    with pytest.raises(KeyboardInterrupt), stage("Fitting"), stage("Sampling"):
        raise KeyboardInterrupt
    assert not terminal.last_line()
    for thread in threading.enumerate():
        if thread.name == "bayesreg-line":
            thread.join(60)
            assert not thread.is_alive()


def test_printing_starts_on_a_clean_line(attach):
    terminal = attach()
    with stage("Fitting"), cleared():
        assert not terminal.last_line()


def test_a_log_file_gets_whole_lines_and_only_on_request(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    for choice in (None, True):
        with stage("Fitting", progress=choice):
            for _ in range(3):
                with stage("Sampling", 2) as sampling:
                    sampling.update(2)
    out, log = capsys.readouterr()
    assert not out
    assert [line.split()[0] for line in log.split("\n")[:-1]] == ["Fitting", "Sampling", "Sampling"]
    assert "100%" in log


def test_a_warning_points_past_the_decorator():
    with warnings.catch_warnings(record=True, action="always") as caught:
        stage("Fitting")(warn)("Careful.", br.DataWarning)
    assert caught[0].filename == __file__


def test_public_calls_name_their_stages(attach, tmp_path):
    data = br.datasets.load("anes96")
    terminal = attach()
    fit = br.linear("age ~ educ", data).fit("exact")
    fit.summary()
    fit.predict()
    fit.save(tmp_path / "fit.nc")
    br.load(tmp_path / "fit.nc")
    for word in (
        "Building",
        "Drawing",
        "Checking",
        "Summarising",
        "Predicting",
        "Saving",
        "Loading",
    ):
        assert word in terminal.getvalue()
    plots = fit.plot
    terminal = attach()
    plots.forest()
    assert "Plotting" in terminal.getvalue()
    shown = terminal.getvalue()
    fit.model.fit("exact", progress=False).kfold(2, progress=False)
    assert terminal.getvalue() == shown
