# ruff: noqa: F821, F841
"""A grid's arguments and refusals, which need no second rank."""

import itertools
import pickle

import numpy as np
import pytest

import stencilgen
from stencilgen import Grid, GridField
from stencilgen.distributed import arithmetic
from stencilgen.distributed.decomposition import decompose
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.gtscript import Field, J
from stencilgen.programs import distribution
from tests.distributed.sums import SUMS_SHAPE, check_strict_sums
from tests.programs.models import in_python, smooth, stencil

VALUES = np.random.default_rng(0).random((6, 5, 2))


def turn(q: Field[float], coriolis: Field[J, float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = coriolis * q[1, 0, 0]


@pytest.fixture
def grid():
    return Grid(VALUES.shape, 1, (True, False), backend="dace:cpu")


def test_parts_cover_the_grid_once():
    for ranks in range(1, 13):
        grid, covered = decompose((29, 13), (2, 1), (True, False), ranks, None, 1), np.zeros((29, 13))
        for rank in range(ranks):
            covered[grid.slices(rank)] += 1
        assert (covered == 1).all()


def test_rows_are_cut_only_when_slabs_would_be_thin():
    shapes = itertools.product([(1024, 1024)], [4, 256])
    found = [[axis.parts for axis in decompose(s, (3, 3), (True, True), n, None, 8).axes] for s, n in shapes]
    assert found == [[1, 4], [4, 64]]


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"shape": (4,)}, ArgumentError, "Invalid shape"),
        ({"strict": 1}, ArgumentError, "Invalid strict"),
        ({"halo": -1}, ArgumentError, "Invalid halo"),
        ({"halo": 5}, ArgumentError, "narrower than its halo"),
        ({"periodic": "yes"}, ArgumentError, "Invalid periodic"),
        ({"parts": (2, 1)}, ArgumentError, "needs 2 ranks"),
        ({"comm": "world"}, ArgumentTypeError, "communicator"),
    ],
)
def test_a_bad_grid_is_refused(settings, kind, message):
    with pytest.raises(kind, match=message):
        Grid(**{"shape": (4, 4, 1), "halo": 1} | settings)


@pytest.mark.parametrize("way", ["call", "frozen", "program"])
def test_views_and_ordinary_arrays_are_arguments(grid, way):
    tracers, out, coriolis = grid.zeros(column=(2, 3)), grid.zeros(), np.arange(5.0)
    tracers[..., 1] = VALUES
    function, views = stencil(turn, "dace:cpu"), {"q": tracers[..., 1], "coriolis": coriolis, "out": out}
    origin = {"q": (0, 0, 0), "coriolis": (0,), "out": (0, 0, 0)}
    program = stencilgen.program(lambda **named: function(**named))
    {"call": function, "frozen": function.freeze(origin=origin, domain=grid.shape), "program": program}[way](
        **views
    )
    assert (out.gather() == coriolis[:, None] * np.roll(VALUES, -1, 0)).all() and not in_python(program)


def test_a_program_hands_views_and_swapped_fields_back(grid):
    def step(a, b, count):
        for _ in range(count):
            b[...] = a[:, :, ::-1]
            a, b = b, a
        return a, a[:, :, 0]

    a, b = grid.scatter(VALUES), grid.zeros()
    whole, level = stencilgen.program(step)(a, b, 3)
    assert whole is b and (level.gather() == VALUES[:, :, 1]).all()


MISUSES = {
    "`sort` cannot take": lambda f, a, b: np.sort(a),
    "no product of the shapes": lambda f, a, b: a @ a,
    "`sum` with these arguments": lambda f, a, b: a.sum(initial=1),
    "no diagonal": lambda f, a, b: np.einsum("ijkk->ij", a[..., None] * np.ones(2)),
    "do not fit the operands": lambda f, a, b: np.einsum("ijk->ijl", a),
    "in turn": lambda f, a, b: np.prod(a, 0),
    "give it a later `axis`": lambda f, a, b: np.stack([a, b]),
    "widths from 0 to 2": lambda f, a, b: np.pad(a, 3, "wrap"),
    "but to a vector": lambda f, a, b: a.reshape(30, 2),
    "but for `dot`": lambda f, a, b: b.ravel().__setitem__(0, 1.0),
    "two fields": lambda f, a, b: np.take_along_axis(a, a.astype(int), 0),
    "no truth value": lambda f, a, b: bool(a > 0),
    "one mask": lambda f, a, b: b.__setitem__(a > 0.5, a[a > 0.6]),
    "is no array": lambda f, a, b: np.asarray(a),
    "each rank holds": lambda f, a, b: np.add(a, 1.0, out=np.zeros((6, 5, 2))),
    "slices and integers": lambda f, a, b: a[[[1, 2]]],
    "do not fit": lambda f, a, b: a.__setitem__(..., np.zeros(7)),
    "its halo has 1": lambda f, a, b: f(a, b, origin=(0, -1, 0), domain=(6, 5, 2)),
    "needs a `domain`": lambda f, a, b: f(a, b, origin=(1, 1, 0)),
    "keeps all of I and J": lambda f, a, b: f(a[1:], b[1:]),
    "ordinary array": lambda f, a, b: f(a, np.zeros((6, 5, 2))),
    "no field of this grid": lambda f, a, b: f(a, Grid((6, 5, 2), 1).zeros()),
    "dtype": lambda f, a, b: f(a, a.grid.zeros(np.float32)),
    "no values of its own": lambda f, a, b: a.padded.sum(),
    "must be a rank": lambda f, a, b: a.gather(1),
    "pickled": lambda f, a, b: pickle.dumps(a),
    "cannot hold": lambda f, a, b: a.grid.zeros(complex),
}
MISUSED_TYPES = {
    "slices and integers",
    "`sort` cannot take",
    "but to a vector",
    "but for `dot`",
    "`sum` with these arguments",
    "no truth value",
    "is no array",
    "each rank holds",
    "dtype",
    "pickled",
    "cannot hold",
}


@pytest.mark.parametrize("message", MISUSES)
@pytest.mark.parametrize("wrap", [lambda function: function, stencilgen.program], ids=["alone", "program"])
def test_a_misuse_is_refused_and_changes_nothing(grid, message, wrap):
    a, b = grid.scatter(VALUES), grid.zeros()
    kind = ArgumentTypeError if message in MISUSED_TYPES else ArgumentError
    with pytest.raises(kind, match=message):
        wrap(MISUSES[message])(stencil(smooth, "dace:cpu"), a, b)
    assert (a.gather() == VALUES).all() and not b.gather().any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int32])
def test_negatives_are_right_at_any_strides(dtype):
    grid, values = Grid((40, 1), 0), np.arange(40, dtype=dtype)[:, None]
    a, b = grid.scatter(values), grid.zeros(dtype)
    for step in (4, 8):
        np.negative(a[::step], out=b[: 80 // step : 2])
        assert (b[: 80 // step : 2].gather() == -values[::step]).all()


def test_local_can_be_updated_and_a_field_has_no_truth():
    field = Grid((4, 4, 2), 1).zeros()
    field.local += 1
    assert field.sum() == 32
    with pytest.raises(ArgumentTypeError, match="no truth value"):
        bool(field)


@pytest.mark.parametrize("column", [None, (3,), (2, 1, 3, 2)])
def test_a_grid_of_columns_holds_any_trailing_shape(column):
    grid = Grid((6, 5), 1, True, backend="dace:cpu")
    a, b = grid.zeros(column=column), grid.zeros(column=column)
    values = np.random.default_rng(0).random((6, 5, *(column or ())))
    a[...] = values

    @stencilgen.program
    def shift(a, b):
        b[...] = a.padded[2:, 1:-1]

    shift(a, b)
    assert (b.gather() == np.roll(values, -1, 0)).all()


@pytest.mark.parametrize(
    "use",
    [np.array, np.sort, np.fft.fft2, lambda q: np.array([q, q]), lambda q: np.copyto(np.zeros(q.shape), q)],
)
def test_nothing_gathers_silently(grid, use):
    with pytest.raises(ArgumentTypeError, match=r"gather\(\)"):
        use(grid.scatter(VALUES))


@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_strict_sums_are_right_in_every_bit(backend):
    check_strict_sums(Grid(SUMS_SHAPE, 1, backend=backend, strict=True))


def test_a_field_takes_the_functions_that_a_capture_does():
    assert arithmetic.FUNCTIONS.keys() == distribution.FUNCTIONS | {np.interp}
    assert {name for name in dir(GridField) if hasattr(np.ndarray, name) and name[0] != "_"} == {
        "T",
        *distribution.METHODS,
    }


def test_a_stencil_takes_no_field_of_other_columns(grid):
    a = grid.scatter(VALUES)
    moved = (a.padded + 0.0)[:6, :5]  # it has the grid's shape, and other cuts
    with pytest.raises(ArgumentError, match="needs a whole field of the grid"):
        stencil(smooth, "dace:cpu")(moved, a)
