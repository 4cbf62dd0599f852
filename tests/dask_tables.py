"""Dask tables for tests."""

import itertools

import dask
import dask.dataframe as dd

_READS = {}


def cut(table, edges):
    """``table`` split before each of the positions ``edges``; a repeat gives an empty partition."""
    bounds = itertools.pairwise([0, *edges, len(table)])
    parts = [dask.delayed(table.iloc[start:stop]) for start, stop in bounds]
    return dd.from_delayed(parts, meta=table.iloc[:0], verify_meta=False)


def _count(part, key):
    _READS[key] += 1
    return part


def count_passes(table):
    """The same table, and a function that tells how often this process has read all of it."""
    _READS[key := len(_READS)] = 0
    counted = table.map_partitions(_count, key, meta=table._meta)
    return counted, lambda: _READS[key] / table.npartitions
