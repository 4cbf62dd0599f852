import gc
from pathlib import Path

import pytest

import bayesreg as br

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


def pytest_collection_finish():
    # Scanning the objects of PyMC, JAX and the tests for garbage took a twentieth of the run.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def penguins():
    return br.datasets.load("penguins").dropna()


@pytest.fixture(scope="session")
def anes():
    return br.datasets.load("anes96")


@pytest.fixture(scope="session")
def linear_fit(penguins):
    return br.linear("body_mass_g ~ flipper_length_mm + species", penguins).fit()


@pytest.fixture(scope="session")
def logistic_fit(anes):
    return br.logistic("vote ~ age + educ + selfLR", anes).fit()
