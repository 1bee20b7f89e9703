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
