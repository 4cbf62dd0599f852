"""Censored and truncated responses, as survival, brms and Bambi write them."""

from __future__ import annotations

from bayesreg.base.errors import BayesRegError, listing
from bayesreg.data.table import is_labels
from bayesreg.model.dialects.rewrite import PeerCall, Rewrite
from bayesreg.model.families import peer_names

_BRMS_CODES = {-1: "left", 0: "none", 1: "right", 2: "interval"}
_SURV_CODES = {0: "right", 1: "none", 2: "left", 3: "interval"}


def _mark(rewrite: Rewrite, code: str, source: str) -> None:
    """Add a censoring column, computed by the pandas ``code``, to the call that we suggest.

    Rows are dropped where ``source``, the user's expression behind it, has a missing value.
    """
    rewrite.options["censored"] = repr(rewrite.add_column("censored", code, source))
    # A comparison would turn an unknown status into a known one.
    if incomplete := [name for name in rewrite.columns(source) if rewrite.frame[name].hasnans]:
        rewrite.steps.append(f".dropna(subset={incomplete})")


def surv(rewrite: Rewrite, call: PeerCall) -> None:
    """Respell R's ``Surv(time, event)``, or another type of it, as censored= and truncated=."""
    given = call.bind("time", "time2", "event", "type")
    kind = rewrite.constant(given.pop("type", "'right'"))
    if "event" not in given and "time2" in given and kind != "interval2":
        given["event"] = given.pop("time2")
    if "time" not in given or given.keys() - {"time", "time2", "event"}:
        raise call.refusal("Name the time alone, and pass censored= and truncated=.")
    rewrite.response = given["time"]
    if kind in ("right", "left", "counting"):
        if "time2" in given:
            rewrite.response = given["time2"]
            rewrite.options["truncated"] = f"({rewrite.argument(given['time'], 'entry')}, None)"
        if "event" in given:
            _status(rewrite, call, given["event"], left=kind == "left")
    elif kind == "interval2" and "time2" in given:
        _open_intervals(rewrite, given["time"], given["time2"])
    elif kind == "interval" and "time2" in given:
        _mark(rewrite, f"{rewrite.code(given['event'])}.map({_SURV_CODES})", given["event"])
        rewrite.pass_as("upper", given["time2"], "upper")
    else:
        raise call.refusal("A model has one kind of event.")
    rewrite.notes += peer_names.survreg_notes(rewrite.family)


def _status(rewrite: Rewrite, call: PeerCall, event: str, left: bool) -> None:
    """Respell the ``event`` column of ``Surv`` as censored=.

    There, 0 is a censored row and 1 an event, unless the values are 1 and 2.
    """
    values = rewrite.values(event)
    seen = set(values.unique())
    if is_labels(values) or not (seen <= {0, 1} or seen <= {1, 2}):
        raise BayesRegError(
            f"In {call.text}, the status is {listing(sorted(seen), 5)}, but a model has one kind "
            f"of event. Name the time alone, and pass as censored= a column that is True where "
            f"that event was not seen."
        )
    unseen = f"{rewrite.code(event)} == {int(2 in seen)}"
    _mark(rewrite, f"({unseen}).map({{True: 'left', False: 'none'}})" if left else unseen, event)


def _open_intervals(rewrite: Rewrite, low: str, high: str) -> None:
    """Respell ``Surv(low, high, type='interval2')``, in which a missing or infinite end is open."""
    a = rewrite.code(low)
    b = rewrite.code(high)
    cases = f"[~np.isfinite({a}), ~np.isfinite({b}), {a} < {b}]"
    kinds = f"np.select({cases}, ['left', 'right', 'interval'], 'none')"
    rewrite.response = rewrite.add_column("time", f"{a}.where(np.isfinite({a}), {b})", low)
    rewrite.options["censored"] = repr(rewrite.add_column("censored", kinds))
    rewrite.pass_as("upper", high, "upper")


def cens(rewrite: Rewrite, kind: str, upper: str | None) -> None:
    """Respell brms' ``cens(kind, upper)`` as censored= and upper=.

    ``kind`` is a column of our own labels, or of brms' codes for them.
    """
    values = rewrite.values(kind)
    numeric = kind.isidentifier() and rewrite.frame[rewrite.names.name(kind)].dtype.kind in "iuf"
    if kind.isidentifier() and not numeric:
        rewrite.pass_as("censored", kind, "censored")
    elif set(values.unique()) <= {0, 1}:
        _mark(rewrite, f"{rewrite.code(kind)} == 1", kind)
    else:
        _mark(rewrite, f"{rewrite.code(kind)}.map({_BRMS_CODES})", kind)
    if upper:
        rewrite.pass_as("upper", upper, "upper")
    rewrite.notes.append("Censored rows keep their side: True and 'right' mean at least y.")


def trunc(rewrite: Rewrite, bounds: dict[str, str]) -> None:
    """Respell brms' ``trunc(lb, ub)`` as truncated=. Its bounds are inclusive, as ours are."""
    low, high = (
        "None" if text.lstrip("-") in ("Inf", "None") else rewrite.argument(text, name)
        for text, name in ((bounds.get("lb", "None"), "low"), (bounds.get("ub", "None"), "high"))
    )
    rewrite.options["truncated"] = f"({low}, {high})"
