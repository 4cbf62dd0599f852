"""The labels of the dimension ``obs``, which ArviZ's groups and the PyMC model share."""

from __future__ import annotations

import numpy as np
import pandas as pd


def obs_labels(index: pd.Index) -> np.ndarray:
    """Row labels for ArviZ: the table's index if it is unique numbers or text, else 0, 1, ..."""
    simple = index.inferred_type in ("integer", "string", "floating")
    simple = simple and index.is_unique and not index.hasnans
    return (
        np.array(index.tolist() if index.dtype == object else index)
        if simple
        else np.arange(len(index))
    )
