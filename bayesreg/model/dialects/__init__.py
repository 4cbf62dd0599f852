"""Answer a model in another package's spelling with ours, or say that there is none.

What a spelling means can depend on the family and the table: ``y ~ x | z`` is a formula for the
zeros in pscl, and a status of 1 is an event or not by the other values in its column. So the advice
is worked out here, once a call has been refused. A call that works never comes this way.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from bayesreg.base.errors import BayesRegError
from bayesreg.data import limits
from bayesreg.model.dialects import responses, right_sides
from bayesreg.model.dialects.rewrite import Rewrite


def advising[F: Callable[..., Any]](build: F) -> F:
    """Decorate a model builder so that its errors translate R, brms or Bambi syntax into ours.

    ``build`` is called as ``build(formula, table, **arguments)``. If it refuses a call written for
    one of those packages, the error says what to write here.
    """

    @wraps(build)
    def wrapper(first: Any, second: Any, **arguments: Any) -> Any:
        """Build the model, and replace a refusal by the advice, if there is any."""
        try:
            return build(first, second, **arguments)
        except BayesRegError:
            if isinstance(first, str) and (advice := _advice(first, second, arguments)):
                raise BayesRegError(advice) from None
            raise

    return wrapper  # type: ignore[return-value]


def _advice(formula: str, table: Any, arguments: Mapping[str, Any]) -> str | None:
    """An error message that translates a call from another package's syntax; None if it is not."""
    if len(formula) > limits.FORMULA_LENGTH:
        return None
    try:
        rewrite = Rewrite(formula, table, arguments)
    except BayesRegError:  # A call that cannot be taken apart keeps the error that it has.
        return None
    try:
        responses.translate(rewrite)
        right_sides.translate(rewrite)
    except BayesRegError as error:  # We lack that model, or a peer's call has a slip in it.
        return rewrite.names.show(str(error))
    return rewrite.advice()
