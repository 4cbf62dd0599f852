"""Terms answer for themselves, in a model and in its saved file."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.data.formulas.algebra import Source
from bayesreg.data.formulas.factors import Factor
from bayesreg.data.rows import Columns
from bayesreg.model import terms
from bayesreg.model.terms.base import one_column
from bayesreg.storage import description


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(size=60) for name in ("y", "x", "z", "e")}
    return pd.DataFrame(numbers).assign(g=np.arange(60) % 6, m=np.arange(60) % 4)


def test_terms_say_how_they_enter_the_model(data):
    recipe = br.linear("y ~ z + offset(e) + (1 | g) + s(x, by=z) + mo(m)", data)._spec.recipe
    assert [term.grouped_by for term in recipe.terms] == [(), (), ("g",), (), ()]
    assert [term.penalised for term in recipe.terms] == [False, False, True, True, True]
    assert [term.multiplier for term in recipe.terms] == ["", "", "", "z", ""]
    assert [len(term.predictors) for term in recipe.terms] == [1, 0, 0, 2, 1]
    assert list(recipe.group_terms) == [2]


@dataclass(frozen=True)
class CentredOffset(terms.Term):
    """The column e less its training mean. No formula calls it by name."""

    mean: float
    source = Source("e", True)
    factors = (Factor(source, ("",)),)

    @classmethod
    def learn(cls, formula, training):
        return [cls(one_column(cls.source, training.evaluate).mean())]

    def written(self, formula):
        return replace(formula, offsets=("e",))

    def encode(self, evaluate, position):
        return Columns(self.parameter, None, one_column(self.source, evaluate)[:, None] - self.mean)

    def save(self, side, calls):
        where = {"parameter": self.parameter, "source": self.source}
        calls.append({"name": "centred", **where, "state": {"mean": self.mean}})

    @classmethod
    def restore(cls, side, calls, **predictor):
        return [cls(call.state["mean"], **predictor) for call in calls.pop("centred", ())]


def test_a_new_kind_of_term_is_saved_with_one_registry_line(data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(terms, "REGISTRY", [*terms.REGISTRY, CentredOffset])
        spec = br.linear("y ~ x + e", data)._spec
        saved = description.describe(spec)
        assert description.restore(saved, {}, None).recipe.terms == spec.recipe.terms
    with pytest.raises(br.BayesRegError, match="centred"):
        description.restore(saved, {}, None)
