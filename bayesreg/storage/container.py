"""The file around every saved fit: one netCDF tree with a versioned JSON description."""

from __future__ import annotations

import hashlib
import io
import json
import mmap
import os
from importlib.metadata import version
from pathlib import Path

import xarray as xr
from xarray.backends import H5NetCDFStore

from bayesreg.base import checksums
from bayesreg.base.errors import BayesRegError
from bayesreg.storage import global_heaps, sizes
from bayesreg.storage.files import FilePath, as_path, replacing
from bayesreg.storage.schema import FORMAT_VERSION, Mapping

_KEY = "bayesreg"
# The position of the "file consistency flags" in an HDF5 superblock of version 0, which we write.
_OPEN_FLAG = 20


def _digest(tree: xr.DataTree, text: str) -> str:
    """The SHA-256 of a saved fit's JSON ``text`` and all its arrays, which HDF5 does not check."""
    digest = hashlib.sha256(text.encode())
    for node in sorted(tree.subtree, key=lambda node: node.path):
        for _, variable in sorted(node.to_dataset(inherit=False).variables.items()):
            values = variable.values.ravel()
            if values.dtype.kind in "OUT":
                digest.update(json.dumps(values.tolist()).encode())
            elif values.dtype.kind in "fiub":
                digest.update(values.astype("<f8" if values.dtype.kind == "f" else "<i8").data)
    return digest.hexdigest()


def _serialised(tree: xr.DataTree) -> bytes:
    """The bytes of a tree as a netCDF file.

    They are made in memory, since HDF5 crashes the process when a write to disk fails under it.
    """
    content = io.BytesIO()
    # Not to_netcdf, which asks any Dask cluster for a lock, and cannot name one for a buffer.
    with H5NetCDFStore.open(content, mode="w", lock=False) as store:
        for node in tree.subtree:
            group = store if node is tree else store.get_child_store(node.path)
            node.to_dataset(inherit=False).dump_to_store(group)
    return content.getvalue()


def write(path: FilePath, tree: xr.DataTree, kind: str, description: Mapping) -> None:
    """Write ``tree`` atomically, with ``description`` as JSON in its root attributes."""
    header = {"format_version": FORMAT_VERSION, "kind": kind, "written_by": version("bayesreg")}
    text = json.dumps(header | description)
    tree = tree.copy()
    tree.attrs = {_KEY: text, f"{_KEY}_sha256": _digest(tree, text)}
    try:
        content = _serialised(tree)
    except (ValueError, TypeError) as error:
        raise BayesRegError(
            f"netCDF cannot hold this fit: {error}. Look for a control character or broken "
            f"Unicode in a column's name, a level or the index. Any earlier file is unchanged."
        ) from error
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([content, checksums.trailer(content)])


def _check_bytes(file: Path) -> None:
    """Raise for damage before HDF5 parses the file, since it can hang or crash on that."""
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # Another tool that opens the file for writing sets this flag, and drops the checksum when
        # it closes the file. What it changed is then caught by `verify`.
        being_edited = data[_OPEN_FLAG : _OPEN_FLAG + 1] == b"\x01"
        if not being_edited and checksums.fails(data):
            raise OSError("its bytes do not match their checksum")
        if not global_heaps.are_whole(data):
            raise OSError("the heap that holds its text is broken")


def read(path: FilePath) -> tuple[xr.DataTree, Mapping]:
    """Read a whole file into memory; returns the tree and its description."""
    file = as_path(path)
    name = os.fspath(path)
    if not file.is_file():
        raise BayesRegError(f"There is no file {name!r}; expected one written by fit.save(path).")
    try:
        _check_bytes(file)
        sizes.check(file, name)
        tree = xr.load_datatree(file, engine="h5netcdf", phony_dims="access")
    except BayesRegError:
        raise
    except Exception as error:  # HDF5 reports damage through many exception types.
        raise BayesRegError(
            f"{name!r} is not a readable netCDF file: it is truncated, damaged or of another "
            f"kind ({error}). Expected a file written by fit.save(path); restore a copy, or fit "
            f"and save again."
        ) from error
    try:
        description = json.loads(tree.attrs[_KEY])
        file_version = int(description["format_version"])
    except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
        raise BayesRegError(
            f"{name!r} is a netCDF file but not a bayesreg fit: it has no model description. "
            f"Open other files with arviz.from_netcdf."
        ) from None
    if file_version > FORMAT_VERSION:
        raise BayesRegError(
            f"{name!r} has format version {file_version}, from a newer bayesreg; this one reads up "
            f"to version {FORMAT_VERSION}. Upgrade bayesreg."
        )
    return tree, description


def verify(path: FilePath, tree: xr.DataTree) -> None:
    """Raise an error if a loaded file's arrays or description do not match their checksum."""
    if tree.attrs.get(f"{_KEY}_sha256") != _digest(tree, tree.attrs[_KEY]):
        raise BayesRegError(
            f"{os.fspath(path)!r} does not match its checksum: it was damaged or edited after "
            f"it was saved. Restore a copy, or fit and save again."
        )
