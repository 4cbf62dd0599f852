"""Machine code on disk is reused until any source that went into it changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg as br

# A derived loop on one row at eta = 1 gives -exp(1), by the inlined exponential.
LOOP = """
import ctypes, numpy as np
from bayesreg.accelerate.kernels import derived, native
from bayesreg.model.families import tracing
eta = tracing.Node()
body, _ = derived.source(-np.exp(eta), [eta], [], slopes=False)
loop = native.compiled(derived.function(body), native.BLOCK, as_written=True)
eta, data = np.ones(derived.SIZE), np.eye(derived.SIZE)[0]
pointers = [a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in (eta, data, eta, eta)]
print(round(loop.ctypes(*pointers), 6), loop.cache_hits)
"""
OP = """
import numpy as np, pytensor, pytensor.tensor as pt
from bayesreg.accelerate.kernels.fused import FusedLikelihood
from bayesreg.accelerate.kernels import packing
theta, order, table, kernel = pt.dvector(), pt.lvector(), pt.lvector(), packing.linear(np.ones(1))
outputs = FusedLikelihood()(theta, order, table)
function = pytensor.function([theta, order, table], outputs, mode="NUMBA")
print(function(np.ones(1), np.zeros(1, dtype=np.int64), kernel.table)[1][0])
"""


def run(code, folder, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def copy(tmp_path):
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(br.__file__).parent, tmp_path / "bayesreg", ignore=skip)
    return tmp_path


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_an_edit_to_an_inlined_function_changes_the_code_that_runs(copy):
    assert run(LOOP, copy) == "-2.718282 0"
    assert run(LOOP, copy) == "-2.718282 1"
    edit(
        copy / "bayesreg/accelerate/kernels/elementary.py", "return power, ", "return 2.0 * power, "
    )
    assert run(LOOP, copy) == "-5.436564 0"


@pytest.mark.slow
def test_an_edit_to_an_intrinsic_changes_what_pytensor_runs(copy):
    flags = {"PYTENSOR_FLAGS": f"base_compiledir={copy / 'cache'}"}
    assert run(OP, copy, **flags) == "1.0"
    # Now the op calls nothing, so its gradient stays 0.
    stub = "call = inlined(lambda address, arrays: 0.0)\n\n\n@intrinsic\ndef select"
    edit(copy / "bayesreg/accelerate/kernels/native.py", "@intrinsic\ndef select", stub)
    assert run(OP, copy, **flags) == "0.0"


def test_without_the_compiler_exact_fits_work_and_the_rest_is_refused(tmp_path):
    code = """
import warnings, bayesreg as br
warnings.simplefilter("error", br.BayesRegWarning)
data = br.datasets.load("anes96")
linear, logistic = br.linear("age ~ educ", data), br.logistic("vote ~ educ", data)
linear.fit("exact").save("fit.nc")
print(len(br.load("fit.nc").predict(data)))
for model, method in ((linear, "nuts"), (logistic, "laplace"), (logistic, "vi")):
    try:
        model.fit(method)
    except br.BayesRegError as error:
        print(str(error).split()[0])
"""
    root = str(Path(br.__file__).parents[1])
    printed = run(code, tmp_path, NUMBA_DISABLE_JIT="1", PYTHONPATH=root)
    assert printed.split() == ["944", *["NUMBA_DISABLE_JIT"] * 3]
