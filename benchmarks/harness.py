"""Run a measurement in a process of its own, and print tables."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

_MARK = "RESULT "
_CHILD = """
import importlib, json, sys, warnings
warnings.simplefilter("ignore")
module, name, arguments = json.loads(sys.argv[1])
print("RESULT " + json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""


def python(code, *arguments, env=None, limit=None):
    """Run code in a new process; gives its output, or None once it passes the limit in seconds."""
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
        out, err = process.communicate(timeout=limit)
    except BaseException as error:
        # The whole group, since a peer's chains are processes too.
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        if isinstance(error, subprocess.TimeoutExpired):
            return None
        raise
    if process.returncode:
        raise RuntimeError(f"A measurement failed with status {process.returncode}:\n{err[-2000:]}")
    return out


def isolated(function, *arguments, env=None, limit=None):
    """Call a module's function in a new process; None if it passes the limit."""
    call = json.dumps([function.__module__, function.__name__, arguments])
    out = python(_CHILD, call, env=env, limit=limit)
    return out and json.loads(out.rpartition(_MARK)[2])


def timed(function, *arguments, **options):
    """Wall seconds of a call, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def peak_gigabytes():
    """The most memory that this process has held."""
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale / 1e9


def row(*cells):
    """Print one line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title, *columns):
    """Print a title and the head of a Markdown table."""
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
