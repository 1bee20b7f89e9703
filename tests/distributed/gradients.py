"""Derivatives on fields, against those on arrays: `python -m tests.distributed.gradients MODE [NAME...]`.

The modes are those of numpy_forms.py. One grid has walls along I, and another along J.
"""

import functools
import itertools
import sys

import numpy as np

import stencilgen
from stencilgen import Grid, GridField, boundaries, gtscript
from stencilgen.gtscript import FORWARD, PARALLEL, Field, I, K, computation, horizontal, interval, region
from tests.distributed.numpy_forms import gathered
from tests.random_programs.interpreted import interpreting

SHAPE = (11, 9, 3)
ROWS, COLUMNS = np.array([0, 10, 5, -1, 5, 3]), np.array([8, 0, 4, 2, 4, -4])
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


@case
def slices_and_rolls(a, b, series, rate, rows, columns):
    for n in range(len(series)):
        b[1:-1] += rate * np.sin(a[2:] - a[:-2]) * series[n]
        a[...] = np.where(b > 0.5, np.roll(a, 1, 1), 0.5 * a * b)
        a[0] = a[-1]
    b[::2, ::2] *= a[::2, ::2].copy()
    return np.vdot(a, b) + np.pad(a, 1, "edge")[:3, 2].sum()


@case
def reductions(a, b, series, rate, rows, columns):
    b *= a - a.mean(axis=0, keepdims=True) + a[:, :1]
    peaks = np.cumsum(b, axis=2).max(axis=(0, 2))
    return (peaks**2).sum() + rate * b.min() + ((a * series[0]).sum(axis=2) * b[:, :, columns[0] % 3]).sum()


@case
def sources_and_receivers(a, b, series, rate, rows, columns):
    misfit = 0.0
    for n in range(len(series)):
        a[rows, columns] += series[n] * b[rows, columns]
        np.add.at(b, (rows, columns, 1), rate * a[rows, 2, 0])
        a[rows[n], n, 1] *= series[n, 0]
        misfit += (a[rows, columns, 1] ** 2).sum()
    return misfit + (a * b).sum()


def advect(q: Field[float], wind: Field[float], profile: Field[K, float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        flux = wind * (q[1, 1, 0] * q - q[0, -1, 0])
        out = q - rate * profile * (flux - flux[-1, 0, 0])
        with horizontal(region[I[0], :]):
            out = 0.5 * out
    with computation(FORWARD), interval(1, None):
        out += 0.1 * out[0, 0, -1]


def stepped(stencil, fill, a, b, series, rate, rows, columns):
    new = np.zeros_like(a)
    for _ in range(5):
        fill(a)
        stencil(a, b, series[0], new, rate)
        a, new = new, a
    return (a * a).sum()


def whole_stepped(stencil, periodic, a, b, series, rate, rows, columns):
    """What `stepped` means, on arrays. Beyond a wall, `a` repeats its edge and `b` is zero."""

    def padded(array, mode):
        for axis in range(2):
            widths = [(1, 1) if n == axis else (0, 0) for n in range(3)]
            array = np.pad(array, widths, "wrap" if periodic[axis] else mode)
        return array

    for _ in range(5):
        new = np.zeros_like(a)
        origin = {"q": (1, 1, 0), "wind": (1, 1, 0), "profile": (0,), "out": (0, 0, 0)}
        stencil(padded(a, "edge"), padded(b, "constant"), series[0], new, rate, origin=origin, domain=SHAPE)
        a = new
    return (a * a).sum()


def fill_walls(field):
    boundaries.zero_gradient(field, 1)


@functools.cache
def given():
    random = np.random.default_rng(0)
    return random.random(SHAPE), random.random(SHAPE), random.random((4, SHAPE[2])), 0.3, ROWS, COLUMNS


def arguments(grid=None):
    a, b, series, rate, rows, columns = given()
    if grid is None:
        return a.copy(), b.copy(), series.copy(), rate, rows, columns
    series, rows, columns = (
        stencilgen.storage.from_array(each, None, backend=grid.backend) for each in (series, rows, columns)
    )
    return grid.scatter(a), grid.scatter(b), series, rate, rows, columns


def assert_same(got, wanted, where):
    for n, (own, other) in enumerate(zip(got, wanted, strict=True)):
        np.testing.assert_allclose(gathered(own), other, 1e-9, 1e-11, err_msg=f"{where}, value {n}")


def check(function, on_arrays, grid, memory=None):
    """The gradient, with the effects on the arguments, and the tangent that goes with that gradient."""
    where, chosen, whole, shared = f"{function}, {grid}", (0, 1, 2, 3), arguments(), arguments(grid)
    value, slopes = stencilgen.value_and_grad(on_arrays, chosen)(*whole)
    own_value, own = stencilgen.value_and_grad(function, chosen, memory=memory)(*shared)
    assert isinstance(own[0], GridField) and not isinstance(own[2], GridField), where
    assert_same([own_value, *own], [value, *slopes], where)
    if function is on_arrays:
        assert_same(shared[:2], whole[:2], where)
    change = stencilgen.jvp(function, arguments(grid), (*arguments(grid)[:4], None, None))[1]
    assert_same([change], [sum(map(np.vdot, slopes, given()))], where)


def check_pull_back_and_program(grid):
    """A pull-back keeps fields. A program holds a gradient among other steps, and so does a derivative."""

    def smoothed(a, b):
        return np.sin(a[1:] * b[:-1]) + np.roll(a, 2, 1)[1:], b.sum(axis=(0, 1))

    def energy(a):
        return (np.diff(a, axis=0) ** 3).sum() + (a.mean(axis=1) ** 2).sum()

    def descend(a):
        for _ in range(3):
            a -= 0.1 * stencilgen.grad(energy)(a)
        return energy(a)

    def results(a, b, series, *_):
        pulled = stencilgen.vjp(smoothed, a, b)[1]((b[1:], series[0]))
        curvature = stencilgen.jvp(stencilgen.grad(energy), (a,), (b,))[1]
        program = stencilgen.program(descend)
        program.plan(a)
        return *pulled, curvature, program(a), a

    assert_same(results(*arguments(grid)), results(*arguments()), grid)


def main(mode, *names):
    backend, ranks = "dace:cpu" if mode == "interpreted" else mode, Grid(SHAPE, 0).size
    stencils = [gtscript.stencil(each, advect) for each in (backend, "dace:cpu")]
    with interpreting(mode == "interpreted"):
        grids = [
            Grid(SHAPE, 1, periodic, parts=(2, 2) if ranks == 4 else parts, backend=backend)
            for periodic, parts in (((False, True), (1, ranks)), ((True, False), (ranks, 1)))
        ]
        for name, grid in zip(CASES, itertools.cycle(grids)):
            if name in (names or CASES):
                check(CASES[name], CASES[name], grid)
        if "stencils" in names or not names:
            on_arrays = functools.partial(whole_stepped, stencils[1], grids[0].periodic)
            check(functools.partial(stepped, stencils[0], fill_walls), on_arrays, grids[0], memory=25_000)
        if "nested" in names or not names:
            check_pull_back_and_program(grids[1])
    print("all agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
