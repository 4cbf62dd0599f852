"""On the general path, a damaged file in Numba's cache is compiled again."""

import numba
import pytest
from numba.core import caching

from bayesreg.accelerate.compiler import numba_cache


def zero_the_middle(content):
    """In a file of machine code, this leaves a valid pickle of invalid code."""
    third = len(content) // 3
    return content[:third] + bytes(third // 2) + content[third + third // 2 :]


def double(x):
    return 2.0 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_function_is_compiled_again(suffix, tmp_path, monkeypatch):
    def cache_hits():
        with numba_cache.checked():
            function = numba.cfunc("float64(float64)", cache=True)(double)
        assert function.ctypes(4.0) == 8.0
        return function.cache_hits

    before = caching.IndexDataCacheFile
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [cache_hits(), cache_hits()] == [0, 1]
    (file,) = tmp_path.rglob(f"*.{suffix}")
    for damage in (lambda _: b"", lambda x: x[: len(x) // 2], lambda _: b"text", zero_the_middle):
        file.write_bytes(damage(file.read_bytes()))
        assert [cache_hits(), cache_hits()] == [0, 1]
    assert caching.IndexDataCacheFile is before
