"""ArviZ's group constant_data: what is known of each row besides its response."""

from __future__ import annotations

import numpy as np
import xarray as xr

from bayesreg.data.rows import HIGH, LEAST, LOW, MOST, Rows

_NAMES = {LEAST: "y_least", MOST: "y_most", LOW: "y_low", HIGH: "y_high"}


def of_rows(rows: Rows, observed: xr.Dataset) -> dict[str, xr.Dataset]:
    """ArviZ's group constant_data of weights, censoring and bounds; empty if the rows have none.

    ArviZ's survival curves read a status under the response's own name: 1 for an event and 0 for
    a right-censored row. No status can express other censoring, so then there is none.
    """
    columns = {name: rows.known[key] for key, name in _NAMES.items() if key in rows.known}
    if rows.weights is not None:
        columns["weights"] = rows.weights
    if LEAST in rows.known:
        exact = rows.known[LEAST] == rows.known[MOST]
        if (exact | np.isinf(rows.known[MOST])).all():
            columns["y"] = exact.astype(np.int64)
    variables = {name: ("obs", values.copy()) for name, values in columns.items()}
    return {"constant_data": xr.Dataset(variables, observed.coords)} if variables else {}
