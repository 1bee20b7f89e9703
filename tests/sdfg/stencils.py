# ruff: noqa: F821, F841
"""Stencils for the tests of graphs, each with what NumPy makes of it."""

import numpy as np

from stencilgen import gtscript

F3 = gtscript.Field[float]


def layered(src: F3, out: F3, scale: float):
    with computation(FORWARD):
        with interval(0, 1):
            total = src
        with interval(1, None):
            total = total[0, 0, -1] + src
    with computation(BACKWARD):
        with interval(-1, None):
            above = total
        with interval(0, -1):
            above = above[0, 0, 1] + total
    with computation(PARALLEL), interval(...):
        out = scale * (above[1, 0, 0] - above[0, -1, 0])


def layered_by_numpy(src, out, scale):
    """For the origin (0, 1, 0) and the largest domain."""
    above = np.cumsum(np.cumsum(src, axis=2)[:, :, ::-1], axis=2)[:, :, ::-1]
    expected = out.copy()
    expected[:-1, 1:] = scale * (above[1:, 1:] - above[:-1, :-1])
    return expected


def stacked(src: F3, out: F3):
    with computation(PARALLEL):
        with interval(0, 1):
            step = 0.0
        with interval(1, None):
            step = src - src[0, 0, -1]
    with computation(PARALLEL), interval(0, -1):
        out = step[0, 0, 1] * step


def arrays(shape=(9, 7, 5)):
    return np.random.default_rng(3).random(shape), np.full(shape, -7.0)


def symbol_values(sdfg, **given):
    """The sizes and strides that a graph leaves open, from the arrays themselves."""
    values = {}
    for name, array in given.items():
        descriptor = sdfg.arrays[name]
        values |= dict(zip(map(str, descriptor.shape), array.shape, strict=True))
        values |= {
            str(s): n // array.itemsize for s, n in zip(descriptor.strides, array.strides, strict=True)
        }
    return values
