"""The labels of the dimension ``obs``, which ArviZ's groups and the PyMC model share."""

from __future__ import annotations

import numpy as np
import pandas as pd


def obs_labels(index: pd.Index) -> np.ndarray:
    """The table's own index where netCDF and ArviZ can hold it, otherwise positions."""
    simple = index.inferred_type in ("integer", "string", "floating")
    simple = simple and index.is_unique and not index.hasnans
    return (
        np.array(index.tolist() if index.dtype == object else index)
        if simple
        else np.arange(len(index))
    )
