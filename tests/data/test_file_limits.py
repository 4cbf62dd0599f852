"""A write that fails, and a file that claims too much, end in our error and nothing worse."""

import subprocess
import sys
import tracemalloc

import h5py
import pytest
import simulated
import xarray as xr
from numpy.testing import assert_array_equal

import bayesreg as br
from bayesreg import BayesRegError
from bayesreg.cli import config
from bayesreg.storage import container, sizes

FULL_DISK = """
import os, resource, signal, numpy as np, pandas as pd, bayesreg as br
from bayesreg.cli import main

rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["x", "y"])
rows.to_csv("rows.csv", index=False)
fit = br.linear("y ~ x", rows).fit("exact", draws=100)
fit.save("fit.nc")
latent = br.load(LATENT)
before = {name: open(name, "rb").read() for name in os.listdir()}
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for size in (100, 2_000, 9_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    for save in (fit.save, latent.save):
        for name in ("fit.nc", "new.nc"):
            try:
                save(name)
                raise SystemExit("no error")
            except br.BayesRegError as error:
                assert "Could not write" in str(error), error
    for name in ("out.csv", "out.parquet"):
        assert main(["predict", "fit.nc", "rows.csv", "--out", name]) == 1
    assert before == {name: open(name, "rb").read() for name in os.listdir()}
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_a_write_that_fails_part_way_leaves_the_process_and_the_folder_whole(tmp_path, request):
    code = f"LATENT = {str(request.path.parents[1] / 'files' / 'latent_v1.nc')!r}{FULL_DISK}"
    # Without -B, the limit would also cut short the bytecode of the modules that it imports.
    done = subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.fixture(scope="module")
def fit():
    return br.linear("y ~ x + g", simulated.table(n=60)).fit("exact", draws=50)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def unwritten(group):
    group.create_dataset("more", (400_000_000,), "f8")


def compressed(group):
    group.create_dataset("more", (20_000_000,), "i1", compression="gzip")[:] = 0


def one_huge_chunk(group):
    group.create_dataset("more", (1,), "f8", maxshape=(None,), chunks=(400_000_000,))


def many_modest(group):
    for k in range(100):
        group.create_dataset(f"more{k}", (1_000_000,), "f8")


def coordinate(group):
    group.create_dataset("more", (400_000_000,), "i8").make_scale()


def long_fill(group):
    group.create_dataset("more", (10_000,), h5py.string_dtype(), fillvalue=b"x" * 50_000)


def cycle(group):
    group["more"] = group.parent


def link(group):
    group["more"] = h5py.ExternalLink("other.nc", "/")


def elsewhere(group):
    group.create_dataset("more", (10,), "f8", external=[("other.bin", 0, 80)])


CLAIMS = [unwritten, compressed, one_huge_chunk, many_modest, coordinate, long_fill]


@pytest.mark.parametrize("edit", [*CLAIMS, cycle, link, elsewhere])
def test_a_file_is_refused_by_what_it_declares(path, edit):
    with h5py.File(path, "r+") as file:
        edit(file["posterior"])
    tracemalloc.start()
    try:
        with pytest.raises(BayesRegError, match="declares" if edit in CLAIMS else "is not read"):
            br.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_too_many_variables_are_refused(path, monkeypatch):
    monkeypatch.setattr(sizes, "VARIABLES", 10)
    with pytest.raises(BayesRegError, match="limit of 10 variables"):
        br.load(path)


def test_a_fit_is_within_its_own_size_also_when_compressed(fit, path, monkeypatch):
    monkeypatch.setattr(sizes, "ALWAYS_ALLOWED", 0)
    tree = xr.load_datatree(path)
    tree.to_netcdf(path, engine="h5netcdf", encoding={"/posterior": {"coef": {"zlib": True}}})
    assert_array_equal(br.load(path).draws(), fit.draws())


@pytest.mark.parametrize("depth", [700, 50_000])
def test_a_deeply_nested_description_is_refused(path, depth):
    with h5py.File(path, "r+") as file:
        nested = "[" * depth + "]" * depth
        file.attrs["bayesreg"] = (
            container.read(path)[0]
            .attrs["bayesreg"]
            .replace('"offsets": []', f'"offsets": {nested}')
        )
    with pytest.raises(BayesRegError, match="damaged|no model description"):
        br.load(path)


@pytest.mark.parametrize(
    "text",
    [
        "title = " + "[" * 5000 + "]" * 5000,
        "title = " + "[" * 40 + "]" * 40,
        "[model.priors]\nx = " + "{mu = " * 5000 + "1" + "}" * 5000,
        "[model.priors]\nx = " + "{dist = 'Normal', mu = " * 200 + "1" + "}" * 200,
        "a." * 200_000 + "a = 1",
        "[" + "a." * 50 + "a]",
    ],
    ids=range(6),
)
def test_a_deeply_nested_config_is_refused(tmp_path, text):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(BayesRegError, match="nested past the limit of 30"):
        config.load(tmp_path / "run.toml")
