"""Whole log-likelihoods as C functions ``(table, theta, gradient) -> value``.

A table is a vector of sizes and addresses, made in ``packing``; its first word is the address of
the function itself. ``gradient`` arrives as zeros.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import carray

from bayesreg.inference.engine.blocks import OFFSET, SIZE
from bayesreg.inference.engine.native import call_block, call_kernel, inlined, pointer, prefetch


def linear(table: Any, theta: Any, gradient: Any) -> float:
    """A fixed gradient, which turns the tuned model into a vector-Jacobian product."""
    fixed = carray(pointer(table[2]), table[1], np.float64)
    for k in range(table[1]):
        gradient[k] = fixed[k]
    return 0.0


def sufficient(table: Any, theta: Any, gradient: Any) -> float:
    """The linear model from the R factor of [X y]: its cost does not depend on the rows."""
    width, unknown = table[1], table[2]
    r = carray(pointer(table[3]), (width + 1, width + 1), np.float64)
    n, constant = carray(pointer(table[4]), 2, np.float64)
    sigma = theta[width] if unknown else 1.0
    precision, squares = 1.0 / (sigma * sigma), 0.0
    for i in range(width + 1):
        row, fitted = r[i], 0.0
        for k in range(width):
            fitted += row[k] * theta[k]
        residual = row[width] - fitted
        squares += residual * residual * precision
        for k in range(width):
            gradient[k] += row[k] * (residual * precision)
    if unknown:
        gradient[width] = (squares - n) / sigma
    return constant - 0.5 * squares - n * math.log(sigma)


@inlined
def _fetch(address: int, lines: int) -> int:
    """Start loading some cache lines, and give the address after them."""
    for line in range(lines):
        prefetch(address + 64 * line)
    return address + 64 * lines


def rows(table: Any, theta_: Any, gradient_: Any) -> float:
    """Any family: each block of the matrix is read once, then reused from the nearest cache."""
    function, count, width, size = table[1], table[2], table[3], table[4]
    tiles = carray(pointer(table[5]), (count, width, SIZE), np.float64)
    vectors = carray(pointer(table[6]), (count, 4 * SIZE), np.float64)
    total = carray(pointer(table[7]), 1, np.float64)[0]
    theta, gradient = carray(theta_, size), carray(gradient_, size)
    aux, aux_gradient = theta[width:], gradient[width:]
    eta, fours = np.empty(2 * SIZE), width - width % 4
    for b in range(count):
        x, data = tiles[b], vectors[b]
        for i in range(SIZE):
            eta[i] = data[OFFSET + i]
        for k in range(0, fours, 4):
            x0, x1, x2, x3 = x[k], x[k + 1], x[k + 2], x[k + 3]
            w0, w1, w2, w3 = theta[k], theta[k + 1], theta[k + 2], theta[k + 3]
            for i in range(SIZE):
                eta[i] += (w0 * x0[i] + w1 * x1[i]) + (w2 * x2[i] + w3 * x3[i])
        for k in range(fours, width):
            x0, w0 = x[k], theta[k]
            for i in range(SIZE):
                eta[i] += w0 * x0[i]
        for at in range(9, 9 + 2 * table[8], 2):
            slots = carray(pointer(table[at]), (count, SIZE), np.uint32)[b]
            z = carray(pointer(table[at + 1]), (count, SIZE), np.float64)[b]
            for i in range(SIZE):
                eta[i] += z[i] * theta[slots[i]]
        # The next block arrives while this one is worked on, in bursts too short to stall.
        ahead = _fetch(table[5] + (b + 1) * width * SIZE * 8, 48)
        total += call_block(function, (eta, data, aux, aux_gradient))
        for k in range(0, fours, 4):
            x0, x1, x2, x3 = x[k], x[k + 1], x[k + 2], x[k + 3]
            g0 = g1 = g2 = g3 = 0.0
            ahead = _fetch(ahead, 16)
            for i in range(SIZE):
                g0 += eta[i] * x0[i]
                g1 += eta[i] * x1[i]
                g2 += eta[i] * x2[i]
                g3 += eta[i] * x3[i]
            gradient[k] += g0
            gradient[k + 1] += g1
            gradient[k + 2] += g2
            gradient[k + 3] += g3
        for k in range(fours, width):
            x0, g0 = x[k], 0.0
            for i in range(SIZE):
                g0 += eta[i] * x0[i]
            gradient[k] += g0
        for at in range(9, 9 + 2 * table[8], 2):
            slots = carray(pointer(table[at]), (count, SIZE), np.uint32)[b]
            z = carray(pointer(table[at + 1]), (count, SIZE), np.float64)[b]
            for i in range(SIZE):
                gradient[slots[i]] += z[i] * eta[i]
    return total


def fused(theta: np.ndarray, order: np.ndarray, table: np.ndarray) -> Any:
    """The op's body: put ``theta`` in the layout's order, and call the table's function."""
    size = len(theta)
    work, gradient = np.zeros(2 * size), np.empty(size)
    for k in range(size):
        work[order[k]] = theta[k]
    value = np.empty(())
    value[()] = call_kernel(table[0], (table, work, work[size:]))
    for k in range(size):
        gradient[k] = work[size + order[k]]
    return value, gradient
