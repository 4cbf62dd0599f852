"""A damaged file in the compile cache is compiled again, and the cache then works as before."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import caching

import bayesreg as br
from bayesreg.accelerate.kernels import native


def zero_the_middle(content):
    """In a file of machine code, this leaves a valid pickle of invalid code."""
    third = len(content) // 3
    return content[:third] + bytes(third // 2) + content[third + third // 2 :]


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
    "text": lambda content: b"not a pickle",
    "a hole": zero_the_middle,
}


def double(x):
    return 2.0 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_loop_is_compiled_again(suffix, tmp_path, monkeypatch):
    def cache_hits():
        monkeypatch.setattr(native, "_compiled", uncached)
        function = native.compiled(double, "float64(float64)")
        assert function.ctypes(4.0) == 8.0
        return function.cache_hits

    uncached, before = native._compiled.__wrapped__, caching.IndexDataCacheFile
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [cache_hits(), cache_hits()] == [0, 1]
    (file,) = tmp_path.rglob(f"*.{suffix}")
    for name, damage in DAMAGE.items():
        file.write_bytes(damage(file.read_bytes()))
        assert [cache_hits(), cache_hits()] == [0, 1], name
    assert caching.IndexDataCacheFile is before


FIT = """
import bayesreg as br
model = br.logistic("vote ~ educ", br.datasets.load("anes96"))
print(model.fit(draws=500, chains=2).draws().mean().round(6).tolist())
"""


@pytest.mark.slow
def test_a_fit_survives_damage_to_every_cached_file(tmp_path):
    env = os.environ | {
        "PYTHONPATH": str(Path(br.__file__).parents[1]),
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'pytensor'}",
        "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
    }

    def fit():
        return subprocess.check_output([sys.executable, "-c", FIT], env=env, cwd=tmp_path)

    expected, kinds = fit(), list(DAMAGE.values())
    # Every data file, and every other index, so that some whole indices lead to damaged code.
    files = [*sorted(tmp_path.rglob("*.nbc")), *sorted(tmp_path.rglob("*.nbi"))[::2]]
    assert {file.relative_to(tmp_path).parts[0] for file in files} == {"pytensor", "numba"}
    for k, file in enumerate(files):
        file.write_bytes(kinds[k % len(kinds)](file.read_bytes()))
    assert fit() == expected
