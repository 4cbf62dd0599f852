"""The package as it was at another commit."""

import io
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]


@contextmanager
def unpacked(commit):
    """A folder that holds it; None without a commit."""
    if commit is None:
        yield None
        return
    archive = subprocess.check_output(["git", "archive", commit, "bayesreg"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as other, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(other, filter="data")
        yield other


def package(folder):
    """Within `harness.isolated`: import bayesreg from a folder."""
    sys.path.insert(0, folder)
    import bayesreg

    assert Path(bayesreg.__file__).is_relative_to(folder)
    return bayesreg
