"""Code outside the routines' language is refused, and never compiled to mean something else."""

import pytest

from bayesreg.accelerate.compiler import translation
from bayesreg.accelerate.routines.language import Doubles


def a_float_in_an_int(x: float) -> float:
    total = 0
    total += x
    return total


def a_float_as_an_index(a: Doubles, x: float) -> float:
    return a[x]


def a_loop_with_a_step(a: Doubles, n: int) -> None:
    for k in range(0, n, 2):
        a[k] = 0.0


def a_loop_with_while(x: float) -> float:
    while x > 1.0:
        x /= 2.0
    return x


def a_power(x: float) -> float:
    return x**2


def a_chain_of_comparisons(x: float) -> bool:
    return 0.0 < x < 1.0


def a_remainder_of_floats(x: float) -> float:
    return x % 2.0


def a_path_without_a_result(x: float) -> float:
    if x > 0.0:
        return x


@pytest.mark.parametrize(
    "routine",
    [
        a_float_in_an_int,
        a_float_as_an_index,
        a_loop_with_a_step,
        a_loop_with_while,
        a_power,
        a_chain_of_comparisons,
        a_remainder_of_floats,
        a_path_without_a_result,
    ],
)
def test_code_outside_the_language_is_refused(routine):
    with pytest.raises(TypeError, match=f"{routine.__name__} cannot be compiled"):
        translation.translate({"routine": routine})
