"""What R, lme4, brms, survival and Bambi write to the left of the tilde."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import brackets
from bayesreg.data.table import is_labels
from bayesreg.model.dialects import censoring
from bayesreg.model.dialects.rewrite import PeerCall, Rewrite, pieces
from bayesreg.model.families import peer_names

_FACTORS = ("factor", "as.factor", "ordered", "as.ordered", "C")
_ABSENT = {
    "thres": "An ordinal model has one set of cutpoints; levels= lists the levels between them.",
    "cat": "List the levels of an ordinal or categorical response with levels=.",
    "dec": "There is no drift diffusion model.",
    "bhaz": "There is no Cox model. family='weibull' has proportional hazards too.",
    "index": "A model has one response.",
    **dict.fromkeys(("vint", "vreal"), "A br.Family reads no further columns."),
}


def translate(rewrite: Rewrite) -> None:
    """Translate the left side of an R, brms or Bambi formula, editing ``rewrite`` in place.

    A plain response stays in the formula; trials, censoring and weights become arguments.
    """
    sides = pieces(rewrite.response, "|")
    additions = [rewrite.call_in(piece) for piece in pieces(sides[-1], "+")]
    if len(sides) == 2 and all(additions):
        rewrite.response = sides[0]
        _respell_call(rewrite)
        for addition in filter(None, additions):
            if not _respell_addition(rewrite, addition):
                rewrite.response += f" | {addition.text}"
    elif not _respell_call(rewrite):
        with suppress(BayesRegError):  # A response that cannot be evaluated is no share.
            spellings_for(rewrite).share()


def _respell_call(rewrite: Rewrite) -> bool:
    """Translate a response such as ``Surv(...)`` or ``cbind(...)``; return whether it was one."""
    if (call := rewrite.call_in(rewrite.response)) is None:
        return False
    known = True
    match call.name, call.positional:
        case "Surv", _:
            censoring.surv(rewrite, call)
        case "censored", [response, *upper, kind] if len(upper) < 2:
            rewrite.response = response
            censoring.cens(rewrite, kind, upper[0] if upper else None)
        case "truncated" | "constrained", [response, *_]:
            rewrite.response = response
            censoring.trunc(rewrite, call.bind("x", "lb", "ub"))
        case "weighted", [response, weights]:
            rewrite.response = response
            _weights(rewrite, call, weights)
        case "p" | "prop" | "proportion", [events, trials]:
            rewrite.response = events
            Spellings(rewrite).trials(trials)
        case name, [_, *_] if name in _FACTORS:
            known = spellings_for(rewrite).factor(call)
        case "cbind" | "mvbind" | "c" | "counts", [_, _, *_]:
            known = spellings_for(rewrite).columns(call)
        case _:
            known = False
    if known:
        rewrite.foreign.append(call.text)
    return known


def _respell_addition(rewrite: Rewrite, call: PeerCall) -> bool:
    """Translate a brms addition term, as in ``y | trials(n)``; return whether it was one."""
    match call.name.removeprefix("resp_"), [*call.positional, *call.named.values()]:
        case "cens", [_, *_] if "x" in (given := call.bind("x", "y2")):
            censoring.cens(rewrite, given["x"], given.get("y2"))
        case "trunc", _:
            censoring.trunc(rewrite, call.bind("lb", "ub"))
        case "trials", [trials]:
            spellings_for(rewrite).trials(trials)
        case "weights", [weights, *_]:
            _weights(rewrite, call, weights)
        case "se", [errors, *residual]:
            _known_noise(rewrite, errors, bool(residual and rewrite.constant(residual[0])))
        case "mi", [errors]:
            _known_noise(rewrite, errors, residual=True)
        case "mi", []:
            raise call.refusal(
                f"Missing values are not imputed. Write {rewrite.response} alone and pass "
                f"missing='drop', which gives the same coefficients if only the response has gaps."
            )
        case "rate", [exposure]:
            rewrite.right += f" + offset(log({exposure}))"
            rewrite.auxiliary += peer_names.rate_formulas(rewrite.family, exposure)
        case "subset", [condition]:
            rewrite.steps.append(f".loc[{rewrite.code(condition)} == 1]")
        case name, _ if name in _ABSENT:
            raise call.refusal(_ABSENT[name])
        case _:
            return False
    rewrite.foreign.append(f"{rewrite.response} | {call.text}")
    return True


def _weights(rewrite: Rewrite, call: PeerCall, weights: str) -> None:
    """Translate another package's weights to weights=; raise unless they are whole numbers."""
    values = rewrite.values(weights)
    if call.named.get("scale") in ("TRUE", "T") or is_labels(values) or (values % 1 != 0).any():
        raise call.refusal(
            "weights= counts repeats of a row, in whole numbers. A survey's weights go in "
            f"survey_weights=, and precisions in the formula '; sigma ~ offset(-log({weights}) / "
            f"2)'."
        )
    rewrite.pass_as("weights", weights, "count")


def _known_noise(rewrite: Rewrite, errors: str, residual: bool) -> None:
    """Translate brms' known standard errors, ``se()`` or ``mi()``, to sigma=.

    If there is ``residual`` noise besides, it becomes a random intercept for each row.
    """
    rewrite.pass_as("sigma", errors, "se")
    if residual:
        row = rewrite.add_column("row", "range(len(data))")
        rewrite.right += f" + (1 | {row})"
        rewrite.notes.append(f"The residual sd is then sd(Intercept|{row}).")


def _factor(rewrite: Rewrite, call: PeerCall, binary: bool) -> bool:
    """Translate a response ``factor(y, levels=...)`` to y and levels=, and return True.

    If ``binary``, the second level is passed as event= instead.
    """
    given = call.bind("x", "contrast", "levels") if call.name == "C" else call.bind("x", "levels")
    rewrite.response = given["x"]
    levels = rewrite.constant(given["levels"]) if "levels" in given else None
    if isinstance(levels, list) and not binary:
        rewrite.options["levels"] = str(levels)
    elif isinstance(levels, list) and len(levels) == 2:
        rewrite.options["event"] = repr(levels[1])
    elif "levels" in given:
        raise call.refusal(
            f"Write {given['x']} alone. List its levels with levels=[...] in an ordinal or "
            f"categorical model, or name the one that counts as 1 with event= in a binary one."
        )
    return True


@dataclass(frozen=True)
class Spellings:
    """The peers' spellings whose meaning depends on the kind of response, as read for a number."""

    rewrite: Rewrite
    _two_columns_notes: ClassVar = ["For two responses, fit a model to each."]

    def columns(self, call: PeerCall) -> bool:
        """Respell a response of several columns, such as ``cbind(a, b)``; say whether it was."""
        if call.name == "counts":
            return False
        if call.name != "cbind" or len(call.positional) > 2:
            raise call.refusal(
                "A model has one response. If these count the choices among some levels, pass "
                "family='categorical' for the next step. Otherwise fit a model to each, which "
                "leaves out their correlation."
            )
        events, failures = call.positional
        self.rewrite.response = events
        *rest, (mark, last) = brackets.split(failures, "+-")
        whole = mark == "-" and last.replace(" ", "") == events.replace(" ", "")
        self.trials("".join(m + p for m, p in rest) if whole else f"{events} + {failures}")
        self.rewrite.notes += self._two_columns_notes
        return True

    def trials(self, trials: str) -> None:
        """Pass the expression ``trials`` as trials=, and switch to a family that takes them."""
        self.rewrite.pass_as("trials", trials.strip(), "n")
        self.rewrite.new_family = peer_names.family_with_trials(self.rewrite.family)

    def factor(self, call: PeerCall) -> bool:
        """Return False: R's ``factor(y)`` has no translation when the response is numeric."""
        return False

    def share(self) -> None:
        """Do nothing: only a binomial or binary model turns a share of trials into a count."""

    def category_specific(self, call: PeerCall) -> None:
        """Do nothing: ``cs(x)`` is brms' category-specific effect only in an ordinal model."""


class _OfProportions(Spellings):
    """The spellings for a count of events among trials."""

    _two_columns_notes: ClassVar = []

    def share(self) -> None:
        """Respell a share of ``trials=``, or of R's ``weights=``, as a count of events."""
        rewrite = self.rewrite
        role = "weights" if rewrite.arguments.get("trials") is None else "trials"
        total = rewrite.arguments.get(role)
        share = rewrite.response
        if not isinstance(total, str | Real):
            return
        values = rewrite.values(share)
        if is_labels(values) or not values.between(0, 1).all() or not (values % 1).any():
            return
        trials = rewrite.names.of(total) if isinstance(total, str) else str(total)
        ratio = pieces(share, "/")
        if len(ratio) == 2 and ratio[0].isidentifier() and ratio[1] == trials:
            rewrite.response = ratio[0]
        else:
            events = f"{rewrite.code(f'({share}) * {trials}')}.round()"
            rewrite.response = rewrite.add_column("events", events, share)
        self.trials(trials)
        rewrite.foreign.append(f"a share as the response, with {role}=")
        rewrite.notes.append("The response is the count of events.")
        if role == "weights":
            rewrite.replaced.append(role)
            rewrite.notes.append("trials= takes the place of weights=.")


class _OfBinary(_OfProportions):
    """The spellings for a response with two labels."""

    def factor(self, call: PeerCall) -> bool:
        """Translate R's ``factor(y, levels=...)`` to y, with its second level as event=."""
        return _factor(self.rewrite, call, binary=True)


class _OfLevels(Spellings):
    """The spellings for a response with several labels."""

    def columns(self, call: PeerCall) -> bool:
        """Respell columns of multinomial counts as a row for each level, weighted by its count."""
        rewrite = self.rewrite
        if call.name == "mvbind":
            return super().columns(call)
        if not all(map(str.isidentifier, call.positional)):
            raise call.refusal("Give each level a row, with its count as weights=.")
        levels = [rewrite.columns(text)[0] for text in call.positional]
        rewrite.response, count = rewrite.unused("level"), rewrite.unused("count")
        rewrite.steps.append(
            f".melt(data.columns.drop({levels}), var_name={rewrite.response!r}, "
            f"value_name={count!r})"
        )
        rewrite.options |= {"levels": str(levels), "weights": repr(count)}
        rewrite.notes.append("That is the long form: a row for each level, weighted by its count.")
        return True

    def trials(self, trials: str) -> None:
        """Ignore brms' ``trials()`` for a multinomial, whose counts add up to the trials anyway."""

    def factor(self, call: PeerCall) -> bool:
        """Translate R's ``factor(y, levels=...)`` to y and the argument levels=."""
        return _factor(self.rewrite, call, binary=False)


class _OfOrderedLevels(_OfLevels):
    """The spellings for a response whose labels have an order."""

    def category_specific(self, call: PeerCall) -> None:
        """Refuse brms' category-specific ``cs(x)``: an effect is the same at every cutpoint."""
        raise call.refusal(
            "An ordinal model has the same effect at every cutpoint. family='categorical' "
            "gives each level its own, and ignores their order."
        )


_BY_KIND = {
    "proportion": _OfProportions,
    "binary": _OfBinary,
    "level": _OfLevels,
    "ordered level": _OfOrderedLevels,
}


def spellings_for(rewrite: Rewrite) -> Spellings:
    """The translator of other packages' syntax that suits the call's kind of response."""
    return _BY_KIND.get(rewrite.family.domain.kind, Spellings)(rewrite)
