"""NumPy's operations on fields, against NumPy: `python -m tests.distributed.numpy_forms MODE [NAME...]`.

Each form runs as it is, and as a program that must be captured whole, unless its name says otherwise. With
the mode `interpreted`, the plans' kernels run on NumPy. Any other mode is a backend.
"""

import sys

import numpy as np

import stencilgen
from stencilgen import Grid, GridField, boundaries, gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval
from tests.random_programs.interpreted import interpreting
from tests.random_programs.pauses import pausing

SHAPE = (17, 13, 4)
ROWS, COLUMNS = np.array([0, 16, 8, -1, 8, 3]), np.array([12, 0, 6, 5, 6, -4])
FORMS = {}


def form(function):
    FORMS[function.__name__] = function
    return function


@form
def arithmetic(a, b, wet, profile, rows, columns):
    b += 2 * a - profile
    np.multiply(a, b, out=a)
    halves = (a / 2).astype(np.float32)
    return (
        np.where(wet[:, :, None], -a, 1),
        halves > b,
        np.clip(abs(b), 0.5, None),
        len(a) + np.ndim(a) + np.shape(a)[1],
        halves[:, :, 1] + wet,
    )


@form
def shifted_slices(a, b, wet, profile, rows, columns):
    b[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] - 4.0 * b[1:-1, 1:-1]
    a[1:] = a[:-1]
    a[:, :-5] += a[:, 5:]
    b[::-1, ::2, 0] -= a[:, ::-2, 3]
    return np.diff(a, axis=0), np.diff(b, 2, axis=1), np.diff(b), a[:3] * b[-3:]


@form
def rows_and_columns(a, b, wet, profile, rows, columns):
    a[0] = 2.0 * a[1] - a[-1]
    b[:13, 4] = a[5]
    b -= a[:, :1]
    a[3, 4] += profile
    profile[...] = b[16, 12]
    return a[7] + 1.0, a[2, 3, 1], b * a[8], np.zeros_like(a[0]), a[:, 2].sum(axis=1)


@form
def new_fields(a, b, wet, profile, rows, columns):
    work, kept = np.zeros_like(a), b.copy()
    work[2:5] = 1.0
    b.fill(3.0)
    return work, kept, np.ones_like(wet), np.full_like(a[1:], 2, dtype=np.int32), np.copy(a[::4, 1::5])


@form
def four_dimensions_and_positions(a, b, wet, profile, rows, columns):
    outer = a[..., None] * b[:, :, None, :3]
    outer[1:] += outer[:-1]
    b[2:, 1:, 0] = np.arange(15.0)[:, None] * a[:-2, 1:, 1] + np.arange(12.0)
    return outer, outer.sum(axis=2), outer.max(axis=(0, 3)), outer[rows, columns]


@form
def whole_reductions(a, b, wet, profile, rows, columns):
    inner = a[1:-1, 2:]
    tests = wet.any(), np.all(a > -1.0), np.count_nonzero(wet)
    return np.vdot(a, b), np.linalg.norm(inner), (a * b).max(), inner.mean(), a.std(), wet.sum(), *tests


@form
def reductions_along_axes(a, b, wet, profile, rows, columns):
    b -= a.mean(axis=0, keepdims=True)
    profile[...] = b.max(axis=(0, 1))
    own = a.sum(axis=2), np.cumsum(a, axis=2), a.prod(axis=-1), a.var(axis=2, keepdims=True)
    return (
        *own,
        a[3:9].min(axis=1),
        (a * b).sum(axis=(1, 2)),
        wet.sum(axis=0),
        wet.any(axis=1),
        a.std(axis=0),
    )


@form
def rolls(a, b, wet, profile, rows, columns):
    b[...] = np.roll(a, 1, 0) - np.roll(a, (-1, 2), axis=(0, 1))
    return np.roll(b, 7, 1), np.roll(wet, -20, 0), np.roll(a, (1, 1), (1, 2)), np.roll(a[1:, ::2], -1, 0)


@form
def masks(a, b, wet, profile, rows, columns):
    b[wet, 1] = a[wet, 2]
    a[a > 0.75] = 0.0
    b[wet] *= 2.0 * a[wet] + profile
    return a[wet].sum(), b[b > 0.5].min(), a[wet, 0].mean(), len(a[wet])


@form
def points(a, b, wet, profile, rows, columns):
    a[rows[:3], columns[:3]] += 1.0
    np.add.at(b, (rows, columns, 2), profile[0])
    b[1:, 2:][rows[2:4], 1] = profile
    return (
        a[rows, columns],
        wet[rows, columns],
        b[4, columns, 1],
        a[:, :, [3, 1]],
        a[::2][rows // 2, columns, 0],
    )


@form
def run_time_indices(a, b, wet, profile, rows, columns):
    history = np.zeros_like(profile, shape=(300, 6))
    for n in range(len(history)):
        k = n % 3
        b[:, :, k + 1] += 0.01 * (np.roll(a[:, :, k], 1, 0) - b[..., k]) * profile[k]
        a[1:, :, k : k + 2] *= 0.999
        a[n % 17, columns[n % 6], k] += 0.01 * b[rows[k], k, 1]
        b[:, :, : k + 1] *= 0.999
        history[n] = b[rows, columns, 1] + b[:, 1:, k].mean()
    return history, a[:, :, columns[2] - 5], b[np.unravel_index(b.argmax(), b.shape)]


@form
def slopes(a, b, wet, profile, rows, columns):
    heights = np.cumsum(profile + 0.5)
    first = np.gradient(a, 2.0, 0.5, heights)
    second = np.gradient(b, np.arange(13.0) ** 2, axis=1, edge_order=2), np.gradient(b, axis=0, edge_order=2)
    return *first, *second, np.diff(a, axis=0, prepend=0.5), np.diff(b, axis=1, append=b[:, :1])


@form
def margins(a, b, wet, profile, rows, columns):
    wrapped, ends = np.pad(a, ((1, 2), (3, 1), (0, 0)), "wrap"), np.pad(wet, (2, 1), mode="edge")
    plane = b[:, :, 0]
    mirrored = np.pad(plane, 2, "reflect"), np.pad(plane, 1, "symmetric")
    return wrapped, ends, *mirrored, np.pad(b, 1, constant_values=7.0)


@form
def joins(a, b, wet, profile, rows, columns):
    stacked = np.stack([a[:, :, 0], wet, b[:, :, 1]], axis=-1), np.dstack((a, wet, np.ones((17, 13))))
    joined = np.concatenate([a[-1:], a, a[:1]]), np.hstack([a, b[:, 2:5]]), np.vstack([wet, wet[::2]])
    larger = np.repeat(a, 2, axis=0).repeat(2, axis=1), np.tile(wet, (1, 2)), np.append(a, b, axis=2)
    return *stacked, *joined, *larger, np.split(a, 2, axis=2)[1], np.ones_like(a, shape=(18, 13))


@form
def turns(a, b, wet, profile, rows, columns):
    b[:13, :, 0] += a[4:, :, 1].T
    first, second = np.moveaxis(a[..., :2], 2, 0)
    views = np.flip(a, 0), np.expand_dims(first, 2), np.squeeze(b[:, :, 1:2]), a.transpose(2, 1, 0)
    return first * second, *views


@form
def places_and_products(a, b, wet, profile, rows, columns):
    level = np.argmax(a, axis=2, keepdims=True)
    places = a.argmin(), np.argmax(wet), wet.argmax(axis=0), np.take_along_axis(b, level, 2)
    flat = a.ravel() @ b.ravel(), np.dot(a[1:].flatten(), b[:-1].reshape(-1)), np.linalg.norm(a.ravel(), 1)
    along = a @ profile, np.dot(b, profile[:, None] * profile[:3]), a[2, 3].dot(profile)
    along += np.einsum("ijk,k,ijl->ijl", a, profile, b), np.einsum("ijk, ijk -> kj", a, b)
    return *places, *flat, *along, np.cumsum(a, axis=0), wet.cumsum(1), np.linalg.norm(a, np.inf, axis=2)


@form
def subscripts(a, b, wet, profile, rows, columns):
    np.einsum("ijk->ikj", b)[:, 1] = 2.0
    implicit = np.einsum("ijk,k", a, profile), np.einsum("ijk,ijk", a, b), a[:, 0, 0] @ b[:, :, 0]
    return *implicit, np.einsum("...k,k->...", a[..., None] * profile, profile), np.einsum("ij,->i", wet, 2.0)


@form
def other_functions(a, b, wet, profile, rows, columns):
    np.putmask(a, b > 0.9, 2.0)
    np.copyto(b, a, where=a < 0.1)
    numbers = np.ptp(a), np.average(a, weights=b), np.allclose(a, b), np.array_equal(a, a), np.size(a)
    chosen = np.select([a > 0.7, b > 0.5], [a, 2.0], -1.0), np.take(a, [2, 0], axis=2)
    chosen += np.minimum.accumulate(a, axis=-1), b.astype(float, copy=False)
    return *numbers, *chosen, np.polyval([1.0, 2.0, 3.0], a), np.nan_to_num(b), np.maximum.reduce(a, axis=2)


@form
def keywords_and_picked_values(a, b, wet, profile, rows, columns):
    np.cumsum(a, axis=2, out=b)
    b[..., [0, 2]] += np.fix(3.0 * a[..., [3, 1]])
    b[np.nonzero(wet)] = np.where(a[wet] > 0.5, np.clip(b[wet], 0.0, 1.0), 2.0)
    picked = a[wet].std(), (a[wet] > 0.99).any(), np.linalg.norm(b[wet]), b.ravel().max()
    return *picked, *np.modf(b), wet.sum(axis=0, dtype=float), np.multiply.outer(wet, profile)


@form
def layers_in_python(a, b, wet, profile, rows, columns):
    a[[0, -1]] = a[[1, -2]]
    a[:, columns] -= profile
    b[rows, :, 1] = a[:6, :, 2]
    b[:, np.arange(13) % 5 == 1] = 3.0
    return a[np.arange(17) - 1], b[:, columns, 0], a[rows[:0]]


@form
def others_in_python(a, b, wet, profile, rows, columns):
    picked = a[wet].mean(axis=0), b[wet].max(0), a[5:5].sum()
    tables = np.interp(a, [0.0, 0.3, 0.6, 1.0], profile), np.average(a, axis=2, weights=profile)
    return *picked, *tables, np.maximum.accumulate(a, axis=1), np.minimum.accumulate(wet)


@form
def coarser_grids(a, b, wet, profile, rows, columns):
    if a.shape[0] > 2:
        coarse = a[::2, ::2].copy()
        error = np.zeros_like(coarse)
        coarser_grids(coarse, error, wet, profile, rows, columns)
        b[::2, ::2] += error
        b[1::2, ::2] += 0.5 * (error[1:] + error[:-1])
    b[1:-1] = 0.25 * (b[2:] + b[:-2]) + a[1:-1]
    b[...] += a


@form
def conjugate_gradients(a, b, wet, profile, rows, columns):
    r, image = a.copy(), np.zeros_like(b)
    p, old = r.copy(), np.vdot(r, r)
    for _ in range(50):
        image[...] = 4.5 * p
        image[1:-1] -= p[2:] + p[:-2]
        alpha = old / np.vdot(p, image)
        b += alpha * p
        r -= alpha * image
        new = np.vdot(r, r)
        if new < 1.0:
            break
        p = r + (new / old) * p
        old = new
    return p


def shift(q: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = q[1, 1, 0]  # noqa: F841


def check_halos(grid):
    """A new field has zeros beyond its walls, and `padded` takes arithmetic."""
    stencil, values = gtscript.stencil(grid.backend, shift), np.random.default_rng(1).random(SHAPE)

    def step(a, out):
        stencil(2.0 * a, out)
        boundaries.antisymmetric(a, 1)
        return a.padded[:3, 1:-1] + 0.0

    doubled, reflected = 2.0 * values, values
    for axis, is_periodic in enumerate(grid.periodic):
        widths = [(1, 1) if n == axis else (0, 0) for n in range(3)]
        doubled = np.pad(doubled, widths, "wrap" if is_periodic else "constant")
        reflected = np.pad(reflected, widths, "wrap" if is_periodic else "edge")
        np.moveaxis(reflected, axis, 0)[[0, -1]] *= 1 if is_periodic else -1
    for function in (step, stencilgen.program(step)):
        edge = function(grid.scatter(values), out := grid.zeros())
        assert (out.gather(None) == doubled[2:, 2:]).all() and (edge.gather(None)[1:] == reflected[:2]).all()


def gathered(value):
    value = value.gather(None) if isinstance(value, GridField) else value
    return value.get() if hasattr(value, "get") else np.asarray(value)


def check(name, grid, calls=2):
    random, function, kinds = np.random.default_rng(0), FORMS[name], []
    given = (
        random.random(SHAPE),
        random.random(SHAPE),
        random.random(SHAPE[:2]) < 0.4,
        random.random(SHAPE[2]),
    )
    program = stencilgen.program(function)
    for way in (function, program):
        arrays = [each.copy() for each in (*given, ROWS, COLUMNS)]
        ordinary = (stencilgen.storage.from_array(each, None, backend=grid.backend) for each in arrays[3:])
        fields = [*map(grid.scatter, arrays[:3]), *ordinary]
        for _ in range(calls):
            results = [each if type(each) is tuple else (each,) for each in (way(*fields), function(*arrays))]
            for n, (got, wanted) in enumerate(
                zip((*results[0], *fields), (*results[1], *arrays), strict=True)
            ):
                where = f"{name}, {way}, {grid}, value {n}"
                if wanted is not None:
                    np.testing.assert_allclose(gathered(got), wanted, 1e-9, 1e-12, err_msg=where, strict=True)
        kinds.append([isinstance(each, GridField) for each in results[0]])
    assert kinds[0] == kinds[1], name
    return program.report()


def check_pause(grid):
    """Python takes over in the middle of a loop, with the fields that the plan has made."""
    with pausing(lambda number: number == 2) as pauses:
        check("conjugate_gradients", grid, calls=1)
    assert len(pauses) >= 2


def main(mode, *names):
    backend, ranks = "dace:cpu" if mode == "interpreted" else mode, Grid(SHAPE, 0).size
    cuts = [(n, ranks // n) for n in range(1, ranks + 1) if ranks % n == 0]
    grid = Grid(SHAPE, 2, (False, True), parts=cuts[len(cuts) // 2], backend=backend)
    with interpreting(mode == "interpreted"):
        for name in names or FORMS:
            report = check(name, grid)
            assert "python " not in report or name.endswith("_in_python"), report
        if not names:
            check_halos(grid)
            check_pause(grid)
    print("all agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
