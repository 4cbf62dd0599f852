"""Importing and fitting leave the environment, and other packages' settings, as they were."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg as br

SNAPSHOT = """
import logging, os, sys, warnings

def standard():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        "environ": dict(os.environ),
        "warnings": dict(enumerate([*warnings.filters, warnings.showwarning])),
        "logging": {
            name: (log.level, log.propagate, len(log.handlers))
            for name, log in loggers.items()
            if isinstance(log, logging.Logger) and (log.level or log.handlers or not log.propagate)
        },
        "sys": {"path": list(sys.path), "recursion": sys.getrecursionlimit()},
    }

def compare(before, after):
    for owner, old in before.items():
        new = after[owner]
        for key in {*old, *new}:
            if repr(old.get(key)) != repr(new.get(key)):
                print(owner, key, old.get(key), "->", new.get(key))
"""
IMPORT = """
before = standard() | {"import": {"finders": list(sys.meta_path)}}
import bayesreg
compare(before, standard() | {"import": {"finders": list(sys.meta_path)}})
"""
# What other packages do when they are imported is theirs, so they come before the snapshot.
WORK = """
import copy, pickle
import arviz, dask.dataframe, formulaic, h5netcdf, jinja2, matplotlib.pyplot, numba, nutpie
import numpy as np, pandas as pd, pyarrow, pymc, pytensor, sklearn, threadpoolctl, xarray as xr
import distributed, pytensor.link.numba.dispatch

# Where JAX is installed, ArviZ imports it lazily, and SciPy's first look at it sets that off.
getattr(sys.modules.get("jax"), "Array", None)
matplotlib.pyplot.switch_backend("agg")

def everything():
    settings = pytensor.config._config_var_dict
    return standard() | {
        "pytensor": {name: getattr(pytensor.config, name) for name in settings},
        "numba": {name: value for name, value in vars(numba.config).items() if name.isupper()},
        "matplotlib": dict(matplotlib.rcParams),
        "numpy": np.geterr() | np.get_printoptions(),
        "numpy.random": {"state": hash(pickle.dumps(np.random.get_state()))},
        "threads": {p["filepath"]: p["num_threads"] for p in threadpoolctl.threadpool_info()},
        "pyarrow": {"threads": pyarrow.cpu_count()},
        "pandas": copy.deepcopy(pd._config.config._global_config),
        "dask": copy.deepcopy(dask.config.config),
        "xarray": dict(xr.get_options()),
        "arviz": dict(arviz.rcParams),
    }

everything()  # PyTensor extends PATH when it is first asked for its BLAS flags.
before = everything()
import bayesreg as br

br.datasets.load("anes96")[:200].to_csv("table.csv")
data = br.read_table("table.csv")
br.linear("age ~ educ", data).fit("exact").save("fit.nc")
br.load("fit.nc").predict(data)
fit = br.logistic("vote ~ educ", data).fit(draws=500, chains=2)
fit.loo(), fit.plot.trace()
MORE
compare(before, everything())
"""
MORE = """
fit.report("report.html")
fit.model.fit("vi"), fit.model.fit(sampler="pymc", draws=200, tune=200, chains=1)
br.logistic("vote ~ educ", dask.dataframe.from_pandas(data, 2)).fit("laplace")
br.latent(data[["age", "educ", "selfLR"]], n_latent=1).fit()
"""
UNWRITABLE = """
before = dict(os.environ)
import bayesreg
assert dict(os.environ) == before and "pytensor" not in sys.modules
assert not [finder for finder in sys.meta_path if "bayesreg" in finder.__module__]
bayesreg.linear
import pytensor
assert os.environ.get("PYTENSOR_FLAGS") == before.get("PYTENSOR_FLAGS")
assert not [finder for finder in sys.meta_path if "bayesreg" in finder.__module__]
print(pytensor.config.floatX, pytensor.config.base_compiledir)
"""


def run(code, folder, **variables):
    inherited = {key: value for key, value in os.environ.items() if key != "PYTENSOR_FLAGS"}
    inherited["PYTHONPATH"] = str(Path(br.__file__).parents[1])
    command = [sys.executable, "-c", SNAPSHOT + code]
    done = subprocess.run(
        command, cwd=folder, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_changes_nothing(tmp_path):
    assert run(IMPORT, tmp_path) == ""


@pytest.mark.parametrize("more", ["", pytest.param(MORE, marks=pytest.mark.slow)], ids=["", "more"])
def test_fitting_changes_nothing(more, tmp_path):
    assert run(WORK.replace("MORE", more), tmp_path) == ""


@pytest.fixture
def blocked(tmp_path):
    (tmp_path / "file").touch()  # No folder can be made under a file, even by root.
    return str(tmp_path / "file" / "home")


@pytest.mark.parametrize("flags", [{}, {"PYTENSOR_FLAGS": "floatX=float32"}])
def test_the_stand_in_for_an_unwritable_cache_leaves_no_trace(flags, blocked, tmp_path):
    precision, folder = run(UNWRITABLE, tmp_path, HOME=blocked, **flags).split(maxsplit=1)
    assert precision == ("float32" if flags else "float64")
    assert Path(folder).name.startswith("bayesreg-")
    assert not Path(folder).exists()


def test_a_cache_named_after_the_import_is_used(blocked, tmp_path):
    code = """
import bayesreg
os.environ["PYTENSOR_FLAGS"] = "base_compiledir=mine"
bayesreg.linear
import pytensor
print(pytensor.config.base_compiledir.name)
"""
    assert run(code, tmp_path, HOME=blocked) == "mine"


def test_a_writable_cache_leaves_pytensor_unimported(tmp_path):
    code = "import bayesreg; bayesreg.linear, bayesreg.load; print('pytensor' in sys.modules)"
    assert run(code, tmp_path, HOME=str(tmp_path)) == "False"


def test_an_unpickled_model_needs_no_writable_cache(blocked, tmp_path):
    model = br.linear("age ~ educ", br.datasets.load("anes96"))
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    code = "import pickle; print('y' in pickle.load(open('model', 'rb')).to_pymc())"
    assert run(code, tmp_path, HOME=blocked) == "True"


def test_a_first_plot_leaves_a_notebook_showing_its_own_figures(tmp_path):
    """As a notebook's does, this backend turns interactive mode on when it is loaded."""
    (tmp_path / "eager.py").write_text(
        "import matplotlib\n"
        "from matplotlib.backends.backend_agg import FigureCanvas\n"
        "matplotlib.interactive(True)\n"
    )
    code = (
        "import sys, types, bayesreg as br, matplotlib\n"
        "sys.modules['IPython'] = shell = types.ModuleType('IPython')\n"
        "shell.get_ipython, shell.version_info = lambda: None, (9, 0)\n"
        "br.linear('age ~ educ', br.datasets.load('anes96')).fit('exact').plot.forest()\n"
        "assert matplotlib.is_interactive()\n"
    )
    environment = os.environ | {"MPLBACKEND": "module://eager"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
