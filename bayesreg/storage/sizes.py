"""Refuse a file by what it declares, before any of its arrays is read.

HDF5 lets a few bytes stand for any amount of data: unwritten, compressed, or in another file. A
saved fit does none of that, so its arrays are about as large as the file.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bayesreg.base.errors import BayesRegError

# Room for a fit that someone has compressed with netCDF's own tools.
EXPANSION = 20
ALWAYS_ALLOWED = 64_000_000
GROUPS = 100
VARIABLES = 20_000
_PER_STRING = 64


def _refusal(name: str, what: str) -> BayesRegError:
    """The error for the file ``name``, which does ``what`` no saved fit does, such as link out."""
    return BayesRegError(
        f"{name!r} {what}, which no saved fit does, so it is not read. It was damaged or edited; "
        f"restore a copy, or fit and save again."
    )


def _datasets(root: Any, name: str) -> Iterator[Any]:
    """Yield every array of an HDF5 file, and refuse links and too many groups or variables."""
    import h5py

    groups = [root]
    count = 0
    for group in groups:
        if (count := count + len(group)) > VARIABLES:
            raise _refusal(name, f"holds more than the limit of {VARIABLES:,} variables")
        for key in group:
            if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                raise _refusal(name, f"links {key!r} to another place")
            if isinstance(member := group[key], h5py.Dataset):
                yield member
            elif isinstance(member, h5py.Group):
                groups.append(member)  # A cycle of links ends at the limit.
        if len(groups) > GROUPS:
            raise _refusal(name, f"holds more than the limit of {GROUPS} groups")


def _bytes_to_read(dataset: Any) -> int:
    """The memory that reading one array takes. A chunk is unpacked whole."""
    cells = max(math.prod(max(n, 1) for n in s or ()) for s in (dataset.shape, dataset.chunks))
    if not dataset.dtype.hasobject:
        return cells * max(dataset.dtype.itemsize, 8)
    fill = dataset.fillvalue  # Each unwritten string becomes a copy of it.
    return cells * (_PER_STRING * dataset.dtype.itemsize // 8 + len(fill or ""))


def check(file: Path, name: str) -> None:
    """Refuse a file whose arrays lie in another file, or need far more memory than its size."""
    import h5py

    size = file.stat().st_size
    limit = max(ALWAYS_ALLOWED, EXPANSION * size)
    declared = 0
    with h5py.File(file, "r") as root:
        for dataset in _datasets(root, name):
            if dataset.is_virtual or dataset.external:
                raise _refusal(name, f"keeps {dataset.name!r} in another file")
            if (declared := declared + _bytes_to_read(dataset)) > limit:
                raise _refusal(
                    name,
                    f"has {size:,} bytes but declares {declared:,} or more, with {dataset.name!r} "
                    f"of shape {dataset.shape}, past the limit of {limit:,}",
                )
