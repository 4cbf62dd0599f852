"""Learn the columns' scaling and coding from a training table, and replay them on new rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.base.errors import BayesRegError, check_known, listing
from bayesreg.data import table
from bayesreg.data.labels import label_of, number_like
from bayesreg.data.missing_values import complete_rows
from bayesreg.data.response import Coding, binary_coding
from bayesreg.latents.spec import Spec
from bayesreg.latents.start import covariance_root
from bayesreg.latents.storage import Rows


def learn(data: Any, names: Any, event: Any, missing: str, **design: Any) -> tuple[Spec, Rows]:
    """Learn how to scale and code the columns of a training table; also return its rows.

    ``design`` holds the fields of `Spec` that the user chose.
    """
    frame = table.as_frame(data)
    headings = list(frame.columns)
    frame = complete_rows(table.select(frame, _chosen_columns(frame, names)), missing)
    continuous = design["family"] == "gaussian"
    codings = () if continuous else _binary_codings(frame, event)
    values = _as_numbers(frame, codings)
    varies = (values != values[0]).any(axis=0)
    n_latent = design["n_latent"]
    if len(values) < n_latent + 2:
        raise BayesRegError(
            f"n_latent={n_latent} needs at least {n_latent + 2} rows; got {len(values)}. "
            f"Use fewer latents or more rows."
        )
    if varies.sum() <= n_latent:
        raise BayesRegError(
            f"n_latent={n_latent} needs at least {n_latent + 1} columns that vary; got "
            f"{varies.sum()}. Use fewer latents or more columns."
        )
    # Dividing first keeps the squares of very large or very small numbers finite.
    size = np.where(values.any(axis=0), np.abs(values).max(axis=0), 1.0)
    sd = (values / size).std(axis=0) * size
    spec = Spec(
        **design,
        columns=tuple(frame.columns),
        codings=codings,
        constant=tuple(frame.columns[~varies]),
        centre=np.where(varies, (values / size).mean(axis=0) * size, values[0]),
        # A rare answer is left as it is: dividing by its tiny sd would swamp the encoder.
        scale=np.where(varies, sd, sd[varies].min()) if continuous else np.full(len(sd), 0.5),
        n_rows=len(values),
        array_width=len(headings) if headings == [f"x{k}" for k in range(len(headings))] else 0,
    )
    if continuous:
        _require_noise(spec, values)
    return spec, Rows(values, frame.index.copy())


def replay(spec: Spec, data: Any) -> Rows:
    """Convert new rows to numbers as the training rows were. Other columns are ignored."""
    frame = table.as_frame(data)
    if not table.is_table(data):
        if not spec.array_width:
            raise BayesRegError(
                f"Got an array, but the model was trained on named columns: "
                f"{listing(spec.columns)}. Pass a table with those names; for one row, "
                f"table.iloc[[i]]."
            )
        if frame.shape[1] != spec.array_width:
            raise BayesRegError(
                f"Got an array with {frame.shape[1]:,} columns; expected {spec.array_width:,}, as "
                f"in training. Pass one row as X[[i]], with shape (1, {spec.array_width})."
            )
    frame = complete_rows(table.select(frame, spec.columns), "raise", new=True)
    return Rows(_as_numbers(frame, spec.codings), frame.index)


def as_table(spec: Spec, values: np.ndarray) -> pd.DataFrame:
    """Turn simulated rows into a DataFrame with the training table's column names and labels."""
    frame = pd.DataFrame(values, columns=list(spec.columns))
    for name, coding in zip(spec.columns, spec.codings, strict=False):
        labels: list[Any] = [coding.other, coding.event]
        # Labels such as "01" stay text, since as numbers they would be other labels.
        if number_like(labels).all() and labels == [label_of(float(v)) for v in labels]:
            labels = list(pd.to_numeric(labels))
        frame[name] = np.array(labels)[frame[name].to_numpy(dtype=int)]
    return frame


def _chosen_columns(frame: pd.DataFrame, names: Any) -> list[str]:
    """The names of the columns to model: all, or those given. A position k means "xk"."""
    if names is None:
        return list(frame.columns)
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise BayesRegError(f"columns must be a list of column names; got {names!r}.")
    return [f"x{name}" if isinstance(name, int | np.integer) else str(name) for name in names]


def _binary_codings(frame: pd.DataFrame, event: Any) -> tuple[Coding, ...]:
    """For each yes/no column, which of its labels counts as 1."""
    events = dict(event) if isinstance(event, Mapping) else dict.fromkeys(frame, event)
    check_known("event= column", events, frame.columns)
    varying = {
        name: binary_coding(column, events.get(name))
        for name, column in frame.items()
        if column.nunique() > 1
    }

    def of_constant(name: str) -> Coding:
        """Decide which label counts as 1 in a yes/no column that has only one label.

        The coding is borrowed from the columns that vary and use that label, if they agree.
        """
        label = label_of(frame[name].iloc[0])
        alike = {
            coding
            for other, coding in varying.items()
            if label in (coding.event, coding.other) and events.get(other) == events.get(name)
        }
        coding = alike.pop() if len(alike) == 1 else binary_coding(frame[name], events.get(name))
        if coding.other is None:
            raise BayesRegError(
                f"Column {name!r} has only the label {label!r}; expected two. Leave it out with "
                f"columns=, or make it a categorical that declares both."
            )
        return coding

    return tuple(varying.get(name) or of_constant(name) for name in frame)


def _as_numbers(frame: pd.DataFrame, codings: tuple[Coding, ...]) -> np.ndarray:
    """The table as finite floats, rows by columns. With ``codings``, labels become 0 and 1."""
    values = np.empty(frame.shape)
    for k, name in enumerate(frame.columns):
        if codings:
            values[:, k] = codings[k].encode(frame[name])
        else:
            values[:, k] = table.numbers(frame[name], " (or be left out, with columns=)")
            table.require_finite(values[:, k], frame.index, name)
    return values


def _require_noise(spec: Spec, values: np.ndarray) -> None:
    """Raise an error if the latents could fit the data exactly, leaving a noise sd of zero.

    The likelihood then has no maximum. That happens if the data's rank is at most the number of
    latents, or if a constant column has a noise sd of its own.
    """
    if spec.constant and spec.noise == "per_column":
        raise BayesRegError(
            f'Columns {listing(spec.constant)} are constant, so with noise="per_column" their '
            f"noise sd would be zero. Leave them out with columns=."
        )
    singular = np.linalg.svd(covariance_root(spec.inputs(values)), compute_uv=False)
    rank = int((singular > 1e-8 * singular[0]).sum())
    if rank <= spec.n_latent:
        raise BayesRegError(
            f"The columns are exact combinations of {rank} of them, so n_latent={spec.n_latent} "
            f"leaves no noise and the likelihood has no maximum. Expected fewer latents than "
            f"independent columns: lower n_latent, or add columns."
        )
