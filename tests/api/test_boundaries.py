import numpy as np
import pytest
import xarray

import stencilgen
from stencilgen import boundaries, storage
from stencilgen.errors import ArgumentError, ArgumentTypeError
from tests.programs.models import copies, in_python

MODES = {"periodic": "wrap", "fixed": "constant", "zero_gradient": "edge", "mirror": "symmetric"}


def expected(values, widths, kind):
    widths = [(n, n) for n in (*widths, 0, 0)[:3]]
    inside = values[tuple(slice(n, size - n) for (n, _), size in zip(widths, values.shape, strict=True))]
    return np.pad(inside, widths, MODES[kind]).tolist()


@pytest.mark.parametrize("kind", MODES)
@pytest.mark.parametrize("halo", [2, (1, 3), (0, 2, 1), (3,)])
def test_a_fill_is_numpys_padding_alone_and_in_a_program(backend, kind, halo):
    fill, values = getattr(boundaries, kind), np.random.default_rng(0).random((9, 10, 4))

    def step(field):
        fill(field, halo)

    for function in (step, program := stencilgen.program(step)):
        function(field := storage.from_array(values, backend=backend))
        assert field.tolist() == expected(values, (halo, halo) if halo == 2 else halo, kind)
    assert not in_python(program) and copies(program.plan(field))


@pytest.mark.parametrize("kind", MODES)
@pytest.mark.parametrize("halo", [2, (1, 3, 1)])
def test_named_dimensions_are_matched(kind, halo):
    fill, values = getattr(boundaries, kind), np.random.default_rng(0).random((9, 10, 6))
    for function in (fill, stencilgen.program(lambda field, halo: fill(field, halo))):
        function(field := xarray.DataArray(values.transpose(2, 0, 1).copy(), dims=("K", "I", "J")), halo)
        wanted = expected(values, (halo, halo) if halo == 2 else halo, kind)
        assert field.transpose("I", "J", "K").values.tolist() == wanted


def test_a_slab_has_no_halo_along_k():
    boundaries.fixed(field := xarray.DataArray(np.ones((3, 4)), dims=("K", "I")), 1)
    assert field.values.tolist() == [[0, 1, 1, 0]] * 3


def test_a_profile_names_the_line_that_asked_for_a_fill():
    @stencilgen.program
    def step(field):
        boundaries.mirror(field, 1)

    with stencilgen.profile() as profile:
        step(np.ones((5, 5, 2)))
    assert "test_boundaries.py:" in str(profile) and "/boundaries.py:" not in str(profile)


def test_a_periodic_halo_may_be_wider_than_the_interior():
    field = (values := np.random.default_rng(0).random((7, 12, 2))).copy()
    boundaries.periodic(field, (3, 5))
    assert field.tolist() == expected(values, (3, 5), "periodic")


@pytest.mark.parametrize("kind", ["fixed", "zero_gradient", "mirror"])
def test_a_grid_is_filled_only_at_its_walls(kind):
    values = np.random.default_rng(0).random((6, 7, 2))
    field = stencilgen.Grid(values.shape, 3, (True, False)).scatter(values)
    program = stencilgen.program(lambda: getattr(boundaries, kind)(field, 2))
    program()
    field.grid.exchange(field)
    wanted = np.pad(np.pad(values, [(0, 0), (2, 2), (0, 0)], MODES[kind]), [(0, 0), (1, 1), (0, 0)])
    assert field.padded.local.tolist() == np.pad(wanted, [(3, 3), (0, 0), (0, 0)], "wrap").tolist()
    assert not in_python(program)


@pytest.mark.parametrize(
    ("kind", "halo", "message"),
    [
        ("fixed", -1, "Invalid halo"),
        ("fixed", 1.5, "Invalid halo"),
        ("fixed", (1, 1, 1, 1), "Invalid halo"),
        ("periodic", (1, 3), "no interior"),
        ("mirror", (1, 0, 2), "wider than the interior"),
    ],
)
def test_a_bad_halo_changes_nothing(kind, halo, message):
    field = (values := np.random.default_rng(0).random((5, 6, 5))).copy()
    with pytest.raises(ArgumentError, match=message):
        getattr(boundaries, kind)(field, halo)
    assert (field == values).all()


def test_what_cannot_be_filled_is_refused():
    field = stencilgen.Grid((4, 4, 1), 1).zeros()
    with pytest.raises(ArgumentTypeError, match="no array"):
        boundaries.fixed([[1.0]], 1)
    with pytest.raises(ArgumentError, match="walls"):
        boundaries.periodic(field, 1)
    with pytest.raises(ArgumentError, match="wider than the grid's"):
        boundaries.mirror(field, 2)
    with pytest.raises(ArgumentError, match="lat, lon do not say where"):
        boundaries.mirror(xarray.DataArray(np.ones((4, 4)), dims=("lat", "lon")), 1)
    for value in (None, "1", [1.0], np.ones(4)):
        with pytest.raises(ArgumentTypeError, match="one number"):
            boundaries.fixed(array := np.ones((4, 4)), 1, value)
        assert (array == 1).all()


def along_i(kind, values, width, staggered):
    """What a fill along the first axis gives, by `np.pad`."""
    low, high = width - (staggered == "+I"), width - (staggered == "-I")
    inside, rest = values[low : len(values) - high].copy(), [(0, 0)] * (values.ndim - 1)
    if staggered and kind in ("fixed", "antisymmetric"):
        inside[[0, -1]] = 0
    if staggered and kind == "periodic":
        return np.pad(inside[:-1], [(low, high + 1), *rest], "wrap")
    mode = "constant" if kind == "fixed" else "reflect" if staggered else "symmetric"
    padded = np.pad(inside, [(low, high), *rest], mode)
    if kind == "antisymmetric":
        padded[:low] *= -1
        padded[len(padded) - high :] *= -1
    return padded


STAGGERED = [
    (kind, each) for kind in ("periodic", "fixed", "mirror", "antisymmetric") for each in ("I", "-I", "+I")
]


@pytest.mark.parametrize(("kind", "staggered"), [*STAGGERED, ("antisymmetric", ())])
@pytest.mark.parametrize(("size", "width"), [(9, 2), (4, 1), (3, 1)])
def test_walls(kind, staggered, size, width):
    field = (values := np.random.default_rng(0).random((size, 3))).copy()
    if (size, staggered) == (3, "I"):
        with pytest.raises(ArgumentError, match="no interior"):
            getattr(boundaries, kind)(field, (width,), staggered=staggered)
        return
    getattr(boundaries, kind)(field, (width,), staggered=staggered)
    assert field.tolist() == along_i(kind, values, width, staggered).tolist()


def close_walls(u):
    boundaries.antisymmetric(u, 2, staggered="-I")
    boundaries.mirror(u, (0, 1), staggered=("-I",))


def closed_walls(values):
    """After an antisymmetric fill of two points, of a field on the lower faces along I."""
    along_j = along_i("antisymmetric", along_i("antisymmetric", values, 2, "-I").swapaxes(0, 1), 2, ())
    return along_j.swapaxes(0, 1)


def test_a_program_closes_the_walls(backend):
    values, program = np.random.default_rng(0).random((9, 10, 2)), stencilgen.program(close_walls)
    program(field := storage.from_array(values, backend=backend))
    close_walls(values)
    assert field.tolist() == values.tolist()
    assert not in_python(program)


@pytest.mark.parametrize("column", [(), (2,), (2, 2)])
def test_a_grid_has_antisymmetric_walls(column):
    values = np.random.default_rng(0).random((9, 10, *column))
    field = stencilgen.Grid((5, 6, 2), 2).zeros(column=column)

    def fill():
        boundaries.antisymmetric(field, 2, staggered="-I")

    for function in (fill, program := stencilgen.program(fill)):
        field.padded[...] = values
        function()
        assert field.padded.local.tolist() == closed_walls(values).tolist()
    assert not in_python(program)


def test_a_bad_wall_changes_nothing():
    field = np.ones((5, 6))
    for staggered in ("K", "IJ", ("I", "-I"), True, None):
        with pytest.raises(ArgumentError, match="Invalid `staggered`"):
            boundaries.antisymmetric(field, 1, staggered=staggered)
    with pytest.raises(ArgumentError, match="wider than the interior"):
        boundaries.antisymmetric(field, (1, 2), staggered="J")
    with pytest.raises(ArgumentTypeError, match="no sign"):
        boundaries.antisymmetric(field > 0, 1)
    assert (field == 1).all()
