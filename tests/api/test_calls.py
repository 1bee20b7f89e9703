# ruff: noqa: F821
"""Origins, the inferred domain, and the ways to pass arguments."""

import enum

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.gtscript import IJ, Field
from tests.api.stencils import (
    DOMAIN,
    ORIGIN,
    ORIGINS,
    assert_close,
    blank,
    build,
    ends,
    expected_slope,
    noise,
    on_host,
    ranks,
    scalars,
    slope,
)


class WithOrigin(np.ndarray):
    __gt_origin__ = (2, 1, 1)


@pytest.mark.parametrize(
    "origin",
    [
        ORIGIN,
        list(ORIGIN),
        np.array(ORIGIN),
        (*ORIGIN, 0),
        ORIGINS,
        {"_all_": ORIGIN},
        {"_all_": (0, 0, 0)} | ORIGINS,
        {"_all_": ORIGIN, "src": None, "stranger": (9, 9, 9)},
    ],
    ids=str,
)
def test_forms_of_origin(backend, run, origin):
    src, out = noise(), blank()
    assert run(build(slope, backend), src, out, origin=origin, domain=DOMAIN) is None
    assert_close(out, expected_slope(src, blank()))


def test_each_field_has_its_own_origin_and_the_default_is_zero(backend, run):
    src, out = noise(), blank(DOMAIN)
    run(build(slope, backend), src, out, origin={"src": ORIGIN})
    assert_close(out, expected_slope(src, blank(DOMAIN), out_origin=(0, 0, 0)))


@on_host
@pytest.mark.parametrize(
    ("origin", "used"), [(None, (2, 1, 1)), ({"_all_": ORIGIN}, ORIGIN), ({"src": (1, 2, 0)}, (1, 2, 0))]
)
def test_an_arrays_own_origin_comes_last(backend, origin, used):
    src, out = noise(), blank()
    build(slope, backend)(
        src.view(WithOrigin), out, origin={"out": ORIGIN} | (origin or {}), domain=(2, 2, 2)
    )
    assert_close(out, expected_slope(src, blank(), origin=used, domain=(2, 2, 2), out_origin=ORIGIN))


@pytest.mark.parametrize(
    ("shape", "domain"), [((7, 6, 5), (5, 5, 4)), ((4, 9, 3), (3, 5, 3)), ((9, 3, 9), (5, 2, 4))]
)
def test_domain_is_the_largest_that_every_field_allows(backend, run, shape, domain):
    src, out = noise(), blank(shape)
    run(build(slope, backend), src, out, origin=ORIGIN)
    assert_close(out, expected_slope(src, blank(shape), domain=domain))


def test_axis_that_no_field_has_is_one_point_long():
    def count(total: Field[IJ, float]):
        with computation(FORWARD), interval(...):
            total += 1.0

    total = np.zeros((2, 3))
    gtscript.stencil("debug", count)(total)
    assert (total == 1.0).all()


@pytest.mark.parametrize(
    "origin",
    [
        (1, 2, 1),
        {"plane": (1, 2), "column": (1,), "vector": (1, 2, 1), "out": (1, 2, 1)},
        {"_all_": (1, 2, 1), "vector": (1, 2, 1, 0), "table": (0,)},
    ],
    ids=str,
)
def test_origin_is_reduced_to_each_fields_axes(backend, run, origin):
    plane, column, vector, table, out = noise((7, 6)), noise(5), noise((7, 6, 5, 2)), noise(3), blank()
    run(build(ranks, backend), plane, column, vector, table, out, origin=origin)
    want = blank()
    want[1:, 2:, 1:] = (plane[..., None] + column * vector[..., 1] + table[2])[1:, 2:, 1:]
    assert_close(out, want)


@pytest.mark.parametrize("unused", [None, "anything", np.zeros(1, np.int8)])
def test_unused_parameters_are_not_looked_at(backend, run, unused):
    arrays, out = (np.ones((7, 6)), np.ones(5), np.ones((7, 6, 5, 2)), np.ones(3)), blank()
    run(build(ranks, backend), *arrays, out, unused, spare=unused)
    assert (out == 3.0).all()


def test_arguments_go_by_position_or_keyword_and_have_defaults(backend, run):
    stencil, src, out, where = build(slope, backend), noise(), blank(), {"origin": ORIGIN, "domain": DOMAIN}
    for gain, args, kwargs in 2 * [
        (1.0, (src, out), {}),
        (2.0, (src, out, 2.0), {}),
        (3.0, (src,), {"gain": 3.0, "out": out}),
        (1.0, (), {"out": out, "src": src}),
        (4.0, (), {"gain": np.float64(4.0), "src": src, "out": out}),
    ]:
        run(stencil, *args, **kwargs, **where)
        assert_close(out, expected_slope(src, blank(), gain))


def test_repeated_calls_follow_their_arguments(backend, run):
    """One list and one dict are changed in place, so that their identity tells nothing."""
    stencil, origin, domain = build(slope, backend), {"src": [0, 0, 0], "out": [0, 0, 0]}, [0, 0, 0]
    places = [
        (ORIGIN, DOMAIN),
        (ORIGIN, DOMAIN),
        ((2, 1, 0), (3, 4, 4)),
        (ORIGIN, (3, 4, 4)),
        (ORIGIN, DOMAIN),
    ]
    for seed, (start, size) in enumerate(places):
        origin["src"][:], origin["out"][:], domain[:] = start, start, size
        src, out = noise(seed=seed), blank()
        run(stencil, src, out, float(seed), origin=origin, domain=domain)
        assert_close(out, expected_slope(src, blank(), seed, start, size))


def test_a_dict_of_origins_may_change_between_calls(backend, run):
    origin, src = dict(ORIGINS), noise()
    for start in [ORIGIN, ORIGIN, (2, 2, 1)]:
        origin["src"], out = start, blank()
        run(build(slope, backend), src, out, origin=origin, domain=(3, 3, 3))
        assert_close(out, expected_slope(src, blank(), 1.0, start, (3, 3, 3), ORIGIN))


@on_host
def test_an_array_may_be_reshaped_between_calls(backend):
    src, out = noise((6, 6, 5)), blank((6, 6, 5))
    build(slope, backend)(src, out, origin=ORIGIN)
    src.resize((9, 4, 5)), out.resize((9, 4, 5)), out.fill(0.0)
    build(slope, backend)(src, out, origin=ORIGIN)
    assert_close(out, expected_slope(src, np.zeros_like(out), domain=(7, 3, 4)))


def test_scalars_of_the_annotated_types(backend, run):
    out = blank()
    for on, want in [(True, -4.5), (np.False_, -1.0)]:
        run(build(scalars, backend), out, np.float32(1.5), np.int8(-3), on)
        assert (out == want).all()


def test_without_validation_scalars_are_converted(backend, run):
    class Three(enum.IntEnum):
        VALUE = 3

    for real, count, on in [(2, 3.0, 1), (2.0, Three.VALUE, 2), (np.array(2.0), np.int64(3), True)]:
        out = blank()
        run(build(scalars, backend), out, real, count, on, validate_args=False)
        assert (out == 6.0).all()


@pytest.mark.parametrize("domain", [(0, 4, 4), (5, 0, 4), (5, 4, 0)])
def test_without_validation_a_domain_may_be_empty(backend, run, domain):
    out = blank()
    run(build(slope, backend), noise(), out, origin=ORIGIN, domain=domain, validate_args=False)
    assert_close(out, blank())


def test_without_validation_an_interval_may_be_empty(backend, run):
    src, out = noise(), blank()
    run(build(ends, backend), src, out, domain=(7, 6, 2), validate_args=False)
    want = blank()
    want[..., 0], want[..., 1] = src[..., 2], -src[..., 1]
    assert_close(out, want)


def test_a_parameter_may_be_called_self():
    def double(self: Field[float]):
        with computation(PARALLEL), interval(...):
            self *= 2.0

    stencil, data, origin = gtscript.stencil("numpy", double), np.ones((1, 1, 1)), {"self": (0, 0, 0)}
    stencil(self=data)
    stencil.run(_domain_=(1, 1, 1), _origin_=origin, exec_info=None, self=data)
    stencil.freeze(origin=origin, domain=(1, 1, 1))(self=data)
    gtscript.lazy_stencil("numpy", double)(self=data)
    assert data.item() == 16.0
