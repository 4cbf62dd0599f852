"""The terminal: results on stdout; progress, warnings and errors on stderr, one line each."""

from __future__ import annotations

import _thread
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from bayesreg.base.errors import BayesRegWarning, printable
from bayesreg.base.progress import cleared


def _printable(text: str, stream: TextIO) -> str:
    """Escape the control characters in ``text``, and those that ``stream`` cannot encode."""
    encoding = stream.encoding or "utf-8"
    text = printable(text, keep="\n")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def show(text: str) -> None:
    """Print a result to stdout, with control characters escaped."""
    with cleared():
        print(_printable(text, sys.stdout))


def tell(text: str) -> None:
    """Print one line to stderr. The work goes on if nobody is reading."""
    line = _printable(re.sub(r"\s*\n\s*", " ", text), sys.stderr)
    try:
        with cleared():
            print(line, file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Redirect a broken output stream to the null device, so that exiting raises no error."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), stream.fileno())


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Print each distinct warning once, without its source line."""
    seen: set[str] = set()

    def display(message: Warning | str, *_: Any, **__: Any) -> None:
        """Print a warning to stderr, unless the same one was printed before."""
        if str(message) not in seen:
            seen.add(str(message))
            tell(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesRegWarning)
        # These are addressed to programmers.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.showwarning = display
        yield


@contextmanager
def interruptible(pressed: threading.Event) -> Iterator[None]:
    """Set ``pressed`` on Ctrl-C within the block, and make sure that it interrupts the work.

    Python drops a KeyboardInterrupt that is raised inside a callback, so such a one is sent again.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler or (
        threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    hook = sys.unraisablehook

    def interrupt(*_: Any) -> None:
        """Handle Ctrl-C: record it, and raise KeyboardInterrupt."""
        pressed.set()
        raise KeyboardInterrupt

    def dropped(event: Any) -> None:
        """Handle an exception that Python could not raise; if it is Ctrl-C, send it again."""
        if event.exc_type is KeyboardInterrupt:
            timer = threading.Timer(0.05, _thread.interrupt_main)
            timer.daemon = True
            timer.start()
        elif not pressed.is_set():
            hook(event)

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = dropped
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = hook
