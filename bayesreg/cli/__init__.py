"""The ``bayesreg`` command. Nothing heavy is imported until the arguments have been read."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import threading
from collections.abc import Sequence

from bayesreg.base.errors import BayesRegError
from bayesreg.base.progress import stage
from bayesreg.cli import arguments, console

__all__ = ["main"]

MISTAKE, BUG, INTERRUPTED, CLOSED_PIPE = 1, 70, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv : list of str, optional
        By default the arguments of the process.

    Returns
    -------
    int
        The exit status.
    """
    pressed = threading.Event()
    debug = False
    try:
        with console.interruptible(pressed), console.one_line_warnings():
            try:
                options = arguments.parser().parse_args(argv)
            except SystemExit as stop:
                status = int(stop.code or 0)
            else:
                debug = options.traceback
                progress = False if getattr(options, "quiet", False) else None
                with stage("Starting", progress=progress) as running:
                    command = importlib.import_module(f"bayesreg.cli.{options.module}")
                    running.label = f"Running bayesreg {options.command}"
                    status = command.execute(options)
            sys.stdout.flush()
            return status
    except (KeyboardInterrupt, Exception) as error:
        if debug:
            raise
        # Compiled code turns a Ctrl-C into errors of other types.
        return _report_error(KeyboardInterrupt() if pressed.is_set() else error)
    finally:
        if argv is None:
            # Python's own handler would print a traceback from the clean-up at exit.
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _report_error(error: BaseException) -> int:
    """Print a one-line message for an error, and return the exit status that goes with it."""
    if isinstance(error, KeyboardInterrupt):
        console.tell("bayesreg: interrupted")
        return INTERRUPTED
    if isinstance(error, BrokenPipeError):
        console.silence(sys.stdout)
        return CLOSED_PIPE
    if isinstance(error, MemoryError):
        message = "Out of memory. Use fewer draws or rows, or a Parquet folder with Dask."
    elif isinstance(error, OSError):
        place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str) else ""
        message = f"{error.strerror or error}{place}."
    elif isinstance(error, BayesRegError):
        message = str(error)
    else:
        console.tell(f"bayesreg: unexpected error: {error!r}. Add --traceback to see where.")
        return BUG
    console.tell(f"bayesreg: error: {message}")
    try:
        sys.stdout.flush()
    except OSError:
        console.silence(sys.stdout)
    return MISTAKE
