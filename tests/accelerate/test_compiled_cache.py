"""Machine code is compiled once, kept private, and made again whenever it cannot be trusted."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg.accelerate.compiler import cache, library, llvm

ROOT = Path(br.__file__).parents[1]
DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
    "text": lambda content: b"not machine code",
    "one bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    return tmp_path / "bayesreg"


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms have other folders")
def test_the_cache_is_in_the_usual_folder(tmp_path, monkeypatch):
    monkeypatch.delenv(cache.VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "bayesreg"


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_missing(damage, folder):
    cache.write("key", b"code" * 50)
    assert cache.read("key") == b"code" * 50
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert cache.read("key") is None


def test_an_entry_under_another_keys_name_is_missing(folder):
    cache.write("one", b"1")
    cache.write("two", b"2")
    shutil.copy(cache._path("one"), cache._path("two"))
    assert (cache.read("one"), cache.read("two")) == (b"1", None)


@posix
def test_only_the_owner_can_read_or_write(folder, monkeypatch):
    folder.mkdir()
    folder.chmod(0o777)
    cache.write("key", b"code")
    (file,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
    file.chmod(0o660)
    assert cache.read("key") is None
    cache.write("key", b"code")
    assert cache.read("key") == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    assert cache.read("key") is None


def test_the_key_names_the_processor():
    assert all(part in library._VERSION for part in llvm.processor())


START = """
import sys, numpy as np, pandas as pd, bayesreg as br
rng = np.random.default_rng(0)
def table(n, levels):
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "z", "v", "y"])
    data = data.assign(g=rng.integers(0, levels, n).astype(str), h=rng.choice(list("abc"), n))
    return data.assign(b=1 * (data.y > 0), count=rng.poisson(3, n))
"""
FIT = """
fit = br.glm("count ~ x + (1 | g)", table(60, 6), family="poisson").fit()
print(fit.draws().sum().sum())
"""


def start(code, home, cwd=ROOT):
    return subprocess.Popen(
        [sys.executable, "-c", START + code],
        cwd=cwd,
        env=os.environ | {cache.VARIABLE: str(home)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out.strip(), err


def entries(home):
    return {file: file.stat().st_mtime_ns for file in (home / "bayesreg").iterdir()}


def test_the_draws_are_the_same_whatever_the_state_of_the_cache(tmp_path):
    racing = [start(FIT, tmp_path) for _ in range(2)]
    ((expected, _),) = set(map(finish, racing))
    written = entries(tmp_path)
    assert finish(start(FIT, tmp_path))[0] == expected
    assert entries(tmp_path) == written

    whole = {file: file.read_bytes() for file in written}
    for file, damage in zip(whole, reversed(DAMAGE.values()), strict=False):
        file.write_bytes(damage(whole[file]))
    (tmp_path / "file").touch()  # No folder can be made under a file, even by root.
    damaged, blocked = start(FIT, tmp_path), start(FIT, tmp_path / "file")
    assert finish(damaged)[0] == expected
    assert {file: file.read_bytes() for file in entries(tmp_path)} == whole
    out, err = finish(blocked)
    assert out == expected
    assert err.count("cannot be written") == 1


FURTHER = """
import warnings
from bayesreg.accelerate.compiler import llvm
warnings.simplefilter("ignore")
small, large = table(150, 8), table(2500, 60)
def fit(formula, data=small, **options):
    br.glm(formula, data, **{"family": "gaussian"} | options).fit(draws=100, tune=100).summary()
fit("y ~ x + (1 | g)")
fit("count ~ x", family="poisson")
llvm.object_file = None
fit("y ~ x * z * h")
fit("y ~ x + z + v", small[:8])
fit("y ~ x + (x + z + v | g) + (1 | g:h) + (x || h)")
fit("y ~ s(x) + s(z, by=h) + (1 | g)")
fit("y ~ x + (x | g)", large)
fit("y ~ x + z + v", priors={"*": br.Horseshoe(expected_nonzero=1)})
fit("y ~ x", priors={"x": br.Prior("Normal", mu=0, sigma=1), "sigma": br.Prior("HalfFlat")})
fit("b ~ x + z + v + h", large, family="bernoulli")
fit("b ~ h + (1 | g)", large, family="bernoulli")
fit("count ~ x + z + v + h", large, family="poisson")
fit("count ~ s(x) + (z | g)", family="poisson")
fit("g ~ x", family="categorical")
print(sorted({"numba", "pymc", "pytensor", "nutpie", "xarray", "arviz_stats"} & set(sys.modules)))
import nutpie
assert nutpie._lib is sys.modules["nutpie._lib"]
"""


def test_further_models_compile_nothing_and_import_no_compiler(tmp_path):
    assert finish(start(FURTHER, tmp_path))[0] == "[]"


EXP = """
import ctypes
from bayesreg.accelerate import tape
kind, x, out = (np.exp, (False,)), np.ones(1), np.zeros(1)
function = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 5)(tape._compiled((kind,))[kind])
function(1, out.ctypes.data, x.ctypes.data, 0, 0)
print(out[0].round(6))
"""


def test_an_upgrade_of_an_inlined_routine_changes_the_code_that_runs(tmp_path):
    assert finish(start(EXP, tmp_path))[0] == "2.718282"
    shutil.copytree(ROOT / "bayesreg", tmp_path / "new" / "bayesreg")
    file = tmp_path / "new/bayesreg/accelerate/routines/elementary.py"
    file.write_text(file.read_text().replace("_series(r)) * power", "_series(r)) * power * 2.0"))
    assert finish(start(EXP, tmp_path, tmp_path / "new"))[0] == "5.436564"
