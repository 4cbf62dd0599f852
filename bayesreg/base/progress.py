"""One line on stderr that says what a long call is doing.

Code at any depth names its work with `stage`. The outermost stage owns the line, and a context
variable hands it, or the caller's wish for silence, to the stages beneath.
"""

from __future__ import annotations

import contextvars
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import TextIO

from bayesreg.base.errors import BayesRegError, printable

QUIET_SECONDS = 1.0  # A shorter call shows nothing, unless it has progress=True.
_TICK_SECONDS = 0.2
_BAR_WIDTH = 20
_CURRENT: contextvars.ContextVar[Stage | None] = contextvars.ContextVar("stage", default=None)
# Calls in several threads share one terminal, which the first of them to draw keeps to its end.
_LOCK = threading.RLock()
_ON_SCREEN: list[_Line] = []


def _in_notebook() -> bool:
    """Whether this process is the kernel of a Jupyter notebook."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and hasattr(get_ipython(), "kernel")


def _in_terminal() -> bool:
    """Whether stderr is a terminal."""
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # It is missing or closed.
        return False


def _wanted(progress: bool | None) -> bool:
    """Whether to show progress. ``progress=None`` means only in a terminal or a notebook."""
    if progress is None:
        return _in_notebook() or _in_terminal()
    if not isinstance(progress, bool):
        raise BayesRegError(f"progress must be None, True or False; got {progress!r}.")
    return progress


class _Line:
    """The display of one public call: a line that is redrawn, or in a log file, a line a stage."""

    def __init__(self, at_once: bool) -> None:
        notebook = _in_notebook()  # Notebooks paint stderr red.
        self.stream: TextIO = sys.stdout if notebook else sys.stderr
        self.live = notebook or _in_terminal()
        self.stages: list[Stage] = []
        self.began = time.monotonic()
        self.due = self.began + (0 if at_once and self.live else QUIET_SECONDS)
        self.width = 0
        self.logged: set[tuple[str, bool]] = set()
        self.closed = threading.Event()

    def tick(self) -> None:
        """Draw the line a few times a second, until it is closed."""
        while not self.closed.wait(_TICK_SECONDS):
            self.draw()

    def draw(self) -> None:
        """Show the stage that began last, unless it is too soon."""
        if (now := time.monotonic()) < self.due:
            return
        with _LOCK:
            self.due = now + QUIET_SECONDS / 10
            for innermost in self.stages[-1:]:
                if not self.live:
                    self.log(innermost, finished=False)
                elif not self.closed.is_set() and _ON_SCREEN in ([], [self]):
                    _ON_SCREEN[:] = [self]
                    self.overwrite(self.text(innermost)[: self.columns() - 1])

    def text(self, innermost: Stage) -> str:
        """The line for a stage, with the share done of the outermost stage that has a total."""
        chain = list(innermost.lineage())
        counted = next((each for each in reversed(chain) if each.total), innermost)
        name = counted.label if counted is innermost else f"{counted.label}: {innermost.label}"
        minutes, seconds = divmod(int(time.monotonic() - self.began), 60)
        parts = [name, f"{minutes}:{seconds:02}", counted.note]
        if counted.total:
            share = min(counted.done / counted.total, 1.0)
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            parts.insert(2, f"{int(100 * share):3}% [{bar}]")
        return printable("  ".join(filter(None, parts)))

    def columns(self) -> int:
        """The width of the terminal. A longer line would wrap, and could not be redrawn."""
        with suppress(AttributeError, OSError, ValueError):
            return os.get_terminal_size(self.stream.fileno()).columns or 80
        return 120

    def overwrite(self, text: str) -> None:
        """Replace the line. The cursor rests at its start, so that a warning prints over it."""
        if text or self.width:
            self.write(f"\r{text.ljust(self.width)}\r")
        self.width = len(text)

    def log(self, stage: Stage, finished: bool) -> None:
        """Give a stage a line of a log file, the first time that it is seen running or finished."""
        if (stage.label, finished) not in self.logged:
            self.logged.add((stage.label, finished))
            self.write(f"{self.text(stage)}\n")

    def write(self, text: str) -> None:
        """Write to the stream. The work goes on if nobody is reading."""
        with suppress(AttributeError, OSError, ValueError):
            self.stream.write(text)
            self.stream.flush()

    def close(self) -> None:
        """Stop drawing, and erase the line."""
        self.closed.set()
        with _LOCK:
            if self in _ON_SCREEN:
                _ON_SCREEN.clear()
                self.overwrite("")


class Stage:
    """A named part of a call's work: a context manager and a decorator. See `stage`."""

    def __init__(self, label: str, total: float | None, progress: bool | None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self.note = ""
        self._progress = progress
        self._parent: Stage | None = None
        self._line: _Line | None = None
        self._silenced = progress is False
        self._owns_line = False

    @property
    def shown(self) -> bool:
        """Whether anyone will see this stage, if the call lasts long enough."""
        return self._line is not None

    def update(self, done: float, note: str = "") -> None:
        """Record how much of the total is done, and a few words to show beside it."""
        self.done = done
        self.note = note

    def lineage(self) -> Iterator[Stage]:
        """Yield this stage, then those around it, from the inside out."""
        yield self
        if self._parent is not None:
            yield from self._parent.lineage()

    def __enter__(self) -> Stage:
        if (parent := _CURRENT.get()) is not None:
            self._parent = parent
            self._silenced |= parent._silenced
            self._line = None if self._silenced else parent._line
        decides = parent is None or self._progress is not None
        if decides and _wanted(self._progress) and not (self._silenced or self.shown):
            self._line = _Line(at_once=bool(self._progress))
            self._owns_line = True
        try:
            _CURRENT.set(self)
            if (line := self._line) is not None:
                line.stages.append(self)
                if self._owns_line:
                    threading.Thread(target=line.tick, name="bayesreg-line", daemon=True).start()
                # Compiled code may hold the interpreter, and the ticking thread with it.
                line.draw()
        except BaseException as error:  # Ctrl-C must not leave a line ticking.
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _CURRENT.set(self._parent)
        if (line := self._line) is None:
            return
        if self._owns_line:
            line.close()
        with suppress(ValueError):
            line.stages.remove(self)
        if kind is None and not line.live:
            counted = [each for each in self.lineage() if each.total or each.note]
            if counted == [self]:
                line.log(self, finished=True)

    def __call__[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        """Decorate a function, so that each call is a stage like this one."""

        # contextlib's decorator would add a frame outside the package, for warnings to point at.
        @functools.wraps(function)
        def staged(*args: P.args, **kwargs: P.kwargs) -> T:
            """Call the wrapped function in a stage of its own."""
            with Stage(self.label, self.total, self._progress):
                return function(*args, **kwargs)

        return staged

    def methods[C: type](self, cls: C) -> C:
        """Decorate each public method of a class and of its mixins, where it is defined."""
        for owner in cls.__mro__:
            for name, method in list(vars(owner).items()):
                if not name.startswith("_") and isinstance(method, FunctionType):
                    setattr(owner, name, self(method))
        return cls


def stage(label: str, total: float | None = None, *, progress: bool | None = None) -> Stage:
    """Name the work of a ``with`` block or a decorated function, for the line of progress.

    With a ``total``, call ``update(done)`` on the stage. Only a public call passes ``progress``:
    False silences every stage beneath, True shows them even in a log file, and None leaves the
    choice to the stage around it or, if there is none, shows them in a terminal or a notebook.
    """
    return Stage(label, total, progress)


@contextmanager
def cleared() -> Iterator[None]:
    """Keep the line of progress off the terminal while the block prints."""
    with _LOCK:
        for line in _ON_SCREEN:
            line.overwrite("")
        yield
