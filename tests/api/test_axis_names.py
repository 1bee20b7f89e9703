# ruff: noqa: F821
"""xarray's dimensions, under the names that their files give them."""

import numpy as np
import pytest
import xarray

import stencilgen
from stencilgen import boundaries, gtscript
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.gtscript import Field
from tests.programs.models import in_python


def divergence(u: Field[float], out: Field[(float, (2,))]):
    with computation(PARALLEL), interval(...):
        out[0, 0, 0][1] = u[1, 0, 0] - u + K


def dataset():
    u = np.random.default_rng(0).random((3, 4, 6))
    variables = {
        "u": (("lev", "lat", "lon_u"), u),
        "out": (("lev", "tracer", "lat", "lon"), np.zeros((3, 2, 4, 5))),
    }
    return xarray.Dataset(
        variables, {"lat": ("lat", [0.0, 10, 20, 30], {"axis": "Y", "units": "degrees_north"})}
    )


def test_dimensions_are_matched_through_their_coordinates():
    stencil, original = gtscript.stencil("dace:cpu", divergence), dataset()
    named = stencilgen.name_axes(original, I=("lon", "lon_u"), K="lev")
    expected = np.diff(original.u.values) + np.arange(3).reshape(3, 1, 1)
    program = stencilgen.program(lambda u, out: stencil(u, out))
    for call in (stencil, stencil, program):
        original.out[...] = 0
        call(1 * named.u, named.out)
        np.testing.assert_array_equal(original.out[:, 1], expected)
    assert not in_python(program)
    with pytest.raises(ArgumentError, match=r"(?s)has dimensions 'lev, J, lon_u'.*name_axes"):
        stencil(original.u, original.out)


def test_a_fill_follows_them():
    out = stencilgen.name_axes(dataset().out, I="lon", J="lat", K="lev")
    boundaries.fixed(out, (1, 0), 7)
    assert out.values.tolist() == [[[[7, 0, 0, 0, 7]] * 4] * 2] * 3
    assert out.lat.attrs == {"axis": "Y", "units": "degrees_north"}


def test_refusals():
    for axes in ({"I": "x"}, {"I": "lon", "J": "lon"}):
        with pytest.raises(ArgumentError, match="cannot be the axis"):
            stencilgen.name_axes(dataset(), **axes)
    with pytest.raises(ArgumentTypeError, match="takes xarray's"):
        stencilgen.name_axes(np.ones(3), I="lon")
