"""Run a measurement in a process of its own, and print tables."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

_MARK = "RESULT "
_CHILD = """
import importlib, json, sys, warnings
warnings.simplefilter("ignore")
module, name, arguments = json.loads(sys.argv[1])
print("RESULT " + json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""


@contextmanager
def stopping_after(seconds):
    """Within `isolated`: end the process, and a peer's chains with it, if the block is too slow."""

    def stop():
        print(_MARK + "null", flush=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    timer = threading.Timer(seconds, stop)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def python(code, *arguments, env=None):
    """Run code in a new process, and give its output."""
    process = subprocess.Popen(
        [sys.executable, "-c", code, *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        out, err = process.communicate()
    except BaseException:
        # The whole group, since a peer's chains are processes too.
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        raise
    if process.returncode and _MARK not in out:
        raise RuntimeError(f"A measurement failed with status {process.returncode}:\n{err[-2000:]}")
    return out


def isolated(function, *arguments, env=None):
    """Call a module's function in a new process; None if it was stopped."""
    call = json.dumps([function.__module__, function.__name__, arguments])
    return json.loads(python(_CHILD, call, env=env).rpartition(_MARK)[2])


def timed(function, *arguments, **options):
    """Wall seconds of a call, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def peak_gigabytes():
    """The most memory that this process has held."""
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale / 1e9


@contextmanager
def watching_memory():
    """Gives a list whose one item is the most GB that the process holds during the block."""
    import psutil

    process, done = psutil.Process(), threading.Event()
    peak = [process.memory_info().rss / 1e9]

    def watch():
        while not done.wait(0.01):
            peak[0] = max(peak[0], process.memory_info().rss / 1e9)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def row(*cells):
    """Print one line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title, *columns):
    """Print a title and the head of a Markdown table."""
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
