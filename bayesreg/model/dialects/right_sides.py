"""What pscl, betareg, survival, brms and glmmTMB write to the right of the tilde."""

from __future__ import annotations

import re

from bayesreg.base.errors import BayesRegError
from bayesreg.data.formulas import brackets
from bayesreg.model.dialects import responses
from bayesreg.model.dialects.rewrite import PeerCall, Rewrite, pieces
from bayesreg.model.families import peer_names

_CORRELATED = "Group effects and residuals have no covariance in time or space."
_MEASURED = "Predictors are taken as known: none is imputed, and none has an error of its own."
_ABSENT = {
    **dict.fromkeys(("ar", "ar1", "ma", "arma", "ou", "toep", "cosy", "unstr"), _CORRELATED),
    **dict.fromkeys(("car", "sar", "fcor"), _CORRELATED),
    **dict.fromkeys(("me", "mi"), _MEASURED),
    "mm": "Each row belongs to one level of a grouping.",
    "tt": "Effects do not change with time.",
    "frailty": "The nearest is a group term, as in (1 | g), which is Normal on the log time.",
}


def translate(rewrite: Rewrite) -> None:
    """Translate other packages' right-side terms and parameter names, editing ``rewrite``."""
    _respell_second_part(rewrite)
    kept = ""
    for mark, piece in brackets.split(rewrite.right, "+-"):
        if term := _respell_term(rewrite, piece.strip()):
            kept += f" {mark} {term}" if kept or mark == "-" else term
    rewrite.right = kept.strip() or "1"
    for k, formula in enumerate(rewrite.auxiliary):
        name, tilde, right = (part.strip() for part in formula.partition("~"))
        if tilde and (ours := peer_names.our_parameter(rewrite.family, name)):
            rewrite.auxiliary[k] = f"{ours} ~ {right}"
            rewrite.foreign.append(f"{name} ~")
            if name == "psi":
                rewrite.notes.append("zero is 1 - psi, so its coefficients have the other sign.")


def _respell_second_part(rewrite: Rewrite) -> None:
    """Respell ``y ~ x | z``, where z models the zeros (pscl) or the precision (betareg)."""
    parts = pieces(rewrite.right, "|")
    parameter, notes = peer_names.second_part(rewrite.family)
    # In x + 1 | g, the brackets of a group term were forgotten.
    if len(parts) != 2 or not all(parts) or not parameter or re.search(r"\+\s*1$", parts[0]):
        return
    rewrite.right = parts[0]
    rewrite.foreign.append(" | ".join(parts))
    if parts[1] != "1":
        rewrite.auxiliary.append(f"{parameter} ~ {parts[1]}")
        rewrite.notes += notes


def _respell_term(rewrite: Rewrite, term: str) -> str | None:
    """Translate one term of another package's formula; None if it moved out of that formula.

    It moves if it becomes an argument, as ``cluster(g)`` does, or an auxiliary formula.
    """
    sides = pieces(brackets.inside(term) or "", "|")
    if len(sides) > 1:
        return _respell_group(rewrite, term, sides)
    if (call := rewrite.call_in(term)) is None:
        return term
    bars = pieces(call.positional[0], "|") if call.positional else []
    ours = None
    match call.name, call.positional:
        case "strata", [_, *_]:
            _strata(rewrite, call)
        case "cluster", [column]:
            rewrite.pass_as("clusters", column, "cluster")
        case "us" | "diag", [_] if len(bars) == 2:
            bar = "|" if call.name == "us" else "||"
            ours = f"({bars[0]} {bar} {bars[1]})"
        case "cs" | "exp" | "gau" | "mat" | "rr" | "homdiag", _ if len(bars) == 2:
            raise call.refusal(
                "Group effects are freely correlated, with |, or not at all, with ||."
            )
        case "cs", [_] if not call.named:
            responses.spellings_for(rewrite).category_specific(call)
            return term
        case name, _ if (name := name.partition(".")[0]) in _ABSENT:
            raise call.refusal(_ABSENT[name])
        case _:
            return term
    rewrite.foreign.append(call.text)
    return ours


def _strata(rewrite: Rewrite, call: PeerCall) -> None:
    """Respell survreg's ``strata(g)`` as a formula that gives each stratum its own scale."""
    shape = {"weibull": "alpha", "lognormal": "sigma", "gaussian": "sigma", "studentt": "sigma"}
    if (parameter := shape.get(rewrite.family.name)) is None:
        raise call.refusal(
            "There is no conditional likelihood. The nearest is a group term, as in (1 | g). A "
            "survey's strata go in strata=."
        )
    crossed = " * ".join(map(rewrite.as_factor, call.positional))
    if rewrite.auxiliary and rewrite.auxiliary[-1].startswith(f"{parameter} ~"):
        rewrite.auxiliary[-1] += f" * {crossed}"
        return
    rewrite.auxiliary.append(f"{parameter} ~ {crossed}")
    rewrite.notes.append(
        f"As in survreg, each stratum has its own {parameter}. For a baseline of its own, as in "
        f"coxph, add {crossed} to the first formula too."
    )


def _respell_group(rewrite: Rewrite, term: str, sides: list[str]) -> str:
    """Our spelling of a group term, whose grouping may be brms' ``gr(g, ...)``."""
    if len(sides) == 3 and all(sides):
        raise BayesRegError(
            f"The group term {term} has no counterpart here: effects in different terms are not "
            f"correlated. ({sides[0]} | {sides[2]}) leaves that correlation out."
        )
    if (call := rewrite.call_in(sides[-1])) is None:
        return term
    if call.name == "mm":
        raise call.refusal(_ABSENT["mm"])
    if call.name != "gr" or len(call.positional) != 1:
        return term
    for option, value in call.named.items():
        if option != "cor" and (option, value.strip("'\"")) != ("dist", "gaussian"):
            raise call.refusal(
                f"The effects of a grouping's levels are independent and share one Normal "
                f"distribution, so there is no {option}=. Leaving it out changes the model."
            )
    correlated = len(sides) == 2 and rewrite.constant(call.named.get("cor", "TRUE"))
    rewrite.foreign.append(call.text)
    return f"({sides[0]} {'|' if correlated else '||'} {call.positional[0]})"
