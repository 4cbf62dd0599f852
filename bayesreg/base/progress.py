"""Progress on stderr, for terminals and notebooks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bayesreg.base.errors import BayesRegError


def _in_notebook() -> bool:
    """Whether this process is the kernel of a Jupyter notebook."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def wanted(progress: bool | None) -> bool:
    """Whether to show progress. ``progress=None`` means only in a terminal or a notebook."""
    if progress is None:
        return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not isinstance(progress, bool):
        raise BayesRegError(f"progress must be None, True or False; got {progress!r}.")
    return progress


@contextmanager
def progress_bar(
    label: str, total: float | None, progress: bool | None
) -> Iterator[Callable[..., None]]:
    """Show a bar while the block runs; yields ``update(done, note="")``.

    With ``total=None`` the bar pulses. It is removed at the end, except in a log file.
    """
    if not wanted(progress):
        yield lambda done, note="": None
        return
    from rich import progress as parts
    from rich.console import Console

    # The plain terminal route works in notebooks too, and needs no widgets.
    notebook = _in_notebook()
    console = Console(
        file=sys.stdout if notebook else sys.stderr,
        force_jupyter=False,
        force_terminal=notebook or None,
    )
    with parts.Progress(
        parts.TextColumn("{task.description}", markup=False),
        parts.BarColumn(bar_width=30),
        parts.TaskProgressColumn(),
        parts.TimeElapsedColumn(),
        parts.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=console.is_terminal and not notebook,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(label, total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)
