"""A tape gives what its NumPy code gives, with the right gradient, whatever the lengths are."""

import numpy as np
import pytest

from bayesreg.accelerate import tuned, vectors
from bayesreg.accelerate.density import TunedDensity
from bayesreg.accelerate.kernels import packing
from bayesreg.accelerate.vectors import Vector
from bayesreg.model.priors.block import PriorBlock, Tuned

RNG = np.random.default_rng(0)
U = np.array([0.3, -0.7, 1.1, 0.5])
DATA = {
    "wide": RNG.normal(size=(2, 4)) * [1, 0, 1, 1],
    "tall": RNG.normal(size=(9, 4)),
    "lower": np.tril(RNG.normal(size=(4, 4)), -1),
    "row": np.array([0.0, 1.0, 0.0, 2.0]),
    "empty": np.zeros(0),
}
CASES = {
    "slices": lambda u, d: u[1:][:2] * u[::-2] + u[-1],
    "repeated indices": lambda u, d: u[np.array([3, 0, 0, 2, 3])] ** 3,
    "negative indices": lambda u, d: u[np.array([-1, 0, 1])] * u[np.array([-3, -2, -1])],
    "a mask": lambda u, d: np.exp(u[np.array([False, True, False, True])]),
    "joined": lambda u, d: np.hstack([u[2:] * u[0], 1.5, d["row"], np.exp(u)])[1:9] ** 2,
    "sums": lambda u, d: (u.sum() * u).sum() + np.maximum(u[0], u),
    "an empty sum": lambda u, d: np.exp(u[1]) * u[2] + u[3:] * (u[0] * d["empty"]).sum(),
    "a part of a part": lambda u, d: (+np.exp(u)[1:])[1:] * np.tanh(u * u * u)[:2],
    "a wide matrix": lambda u, d: (d["wide"] @ u) ** 2,
    "a tall matrix": lambda u, d: (d["tall"] @ u) ** 2,
    "a triangular system": lambda u, d: vectors.solve(d["lower"], u * u, np.exp(u)),
    "NaN in nested branches": lambda u, d: np.where(u < 1, np.where(u > 0, np.sqrt(u), u), u * u),
    "inf in a branch": lambda u, d: np.where(d["row"] > 0, np.log(u[0] / d["row"]) * u[2], u),
}


def density_of(function):
    """A density whose log is the sum of a function of the coordinates, weighted unevenly."""

    class Block(PriorBlock):
        key = function

        def data(self):
            return DATA

        def tuned(self, u, data, needed):
            values = function(u, data)
            return Tuned(u, (values * np.sqrt(1 + np.arange(len(values)))).sum(), 0.0)

    block = Block(name="block", indices=np.arange(len(U)), labels=())
    return TunedDensity((block,), tuned.program([block]), packing.linear(np.zeros(0)))


@pytest.mark.parametrize("name", CASES)
def test_a_tape_agrees_with_numpy_and_its_differences(name):
    density = density_of(CASES[name])

    def in_numpy(u):
        with np.errstate(all="ignore"):
            return density.blocks[0].tuned(u, DATA, np.zeros(0)).log_prior

    # The first point leaves other numbers in the workspace.
    found = density(np.array([2 * U, U]))
    slopes = [(in_numpy(U + step) - in_numpy(U - step)) / 2e-6 for step in 1e-6 * np.eye(len(U))]
    assert found.logp[1] == pytest.approx(in_numpy(U), rel=1e-12)
    np.testing.assert_allclose(found.gradient[1], slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("at", [4, np.array([0, 4]), np.array([3, 4]), np.array([-5])])
def test_an_index_out_of_range_is_refused_before_machine_code_reads_it(at):
    with pytest.raises(IndexError):
        Vector(shape=(4,))[at]
