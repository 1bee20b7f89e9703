# ruff: noqa: F821, F841
"""Arguments that share memory give the result of separate arrays, or are refused."""

import pytest
from numpy.lib.stride_tricks import as_strided

from stencilgen.gtscript import IJ, Field
from tests.api.stencils import (
    DOMAIN,
    ORIGIN,
    ORIGINS,
    SHAPE,
    assert_close,
    assert_refused,
    blank,
    build,
    ends,
    expected_slope,
    noise,
    on_host,
    slope,
    two_outputs,
)


def add(left: Field[float], right: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = left + 2.0 * right


def above_ground(ground: Field[IJ, float], height: Field[float]):
    with computation(FORWARD), interval(...):
        height -= ground


def lookup(src: Field[float], out: Field[float], shift: int):
    with computation(FORWARD), interval(...):
        out = src[0, 0, shift]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_input_read_at_offsets_is_the_output(backend, run, is_frozen):
    stencil, where = build(slope, backend), {"origin": ORIGINS, "domain": DOMAIN}
    call, where = (stencil.freeze(**where), {}) if is_frozen else (stencil, where)
    for is_shared in [False, False, True, True, False]:
        src = noise()
        out = src if is_shared else noise()
        run(call, src=src, out=out, **where)
        assert_close(out, expected_slope(noise(), noise()))


def test_one_array_for_every_argument(backend, run):
    data = noise()
    for _ in range(3):
        run(build(add, backend), data, data, data)
    assert_close(data, 27.0 * noise())


def test_input_read_after_the_output_is_written(backend, run):
    data, second = noise(), blank()
    run(build(two_outputs, backend), data, data, second)
    assert_close((data, second), (noise() + 1.0, 2.0 * noise()))


def test_sweep_reads_the_old_levels(backend, run):
    data, want = noise(), blank()
    run(build(ends, backend), noise(), want)
    run(build(ends, backend), data, data)
    assert_close(data, want)


@pytest.mark.parametrize("axis", range(3))
def test_views_that_slide_over_each_other(backend, run, axis):
    """Every call has the same shapes and strides: only the addresses tell them apart."""

    def view(array, start):
        return array[(slice(None),) * axis + (slice(start, start + 4),)]

    for start in [0, 0, 3, 4, 5, 8, 4, 3]:
        data, want = noise((12, 12, 12)), noise((12, 12, 12))
        view(want, 4)[...] = 3.0 * view(data, start)
        run(build(add, backend), view(data, start), view(data, start), view(data, 4))
        assert_close(data, want)


def test_one_array_at_two_origins(backend, run):
    data, want = noise(), noise()
    want[1:] = 3.0 * data[:-1]
    run(build(add, backend), data, data, data, origin={"out": (1, 0, 0)})
    assert_close(data, want)


def test_transposed_view_of_the_output(backend, run):
    data = noise((6, 6, 5))
    want = data.transpose(1, 0, 2) + 2.0 * data
    run(build(add, backend), data.transpose(1, 0, 2), data, data)
    assert_close(data, want)


def test_plane_of_the_output(backend, run):
    height = noise()
    run(build(above_ground, backend), height[:, :, 0], height)
    assert_close(height, noise() - noise()[:, :, :1])


def test_run_time_index_reaches_the_output(backend, run):
    data, want = noise((3, 3, 8)), noise((3, 3, 8))
    want[..., 4:] = data[..., 3:7]
    run(build(lookup, backend), data, data, 3, origin={"out": (0, 0, 4)})
    assert_close(data, want)


def test_outputs_may_interleave_or_take_parts_of_one_array(backend, run):
    stencil, src, both = build(two_outputs, backend), noise(), blank((14, 6, 5))
    run(stencil, src, both[::2], both[1::2])
    assert_close((both[::2], both[1::2]), (src + 1.0, 2.0 * src))
    run(stencil, src, both, both, origin={"second": (7, 0, 0)})
    assert_close((both[:7], both[7:]), (src + 1.0, 2.0 * src))


@pytest.mark.parametrize("start", [0, 1, 6])
def test_outputs_that_share_elements_are_refused(backend, run, start):
    stencil, both = build(two_outputs, backend), blank((14, 6, 5))
    run(stencil, noise(), both[:7], both[7:])
    message = "Fields 'second' and 'first' share memory, and the stencil writes both"
    assert_refused(ValueError, message, run, stencil, noise(seed=1), both[:7], both[start : start + 7])


@on_host
def test_output_that_overlaps_itself_is_refused(backend):
    out = as_strided(blank(), SHAPE, (80, 40, 8))
    message = "Field 'out' is written, but some of its elements share memory"
    assert_refused(ValueError, message, build(slope, backend), noise(), out, origin=ORIGIN)


@on_host
def test_output_whose_axes_interleave_without_meeting(backend):
    src, out = noise((3, 2, 5)), as_strided(blank(), (3, 2, 5), (80, 120, 8))
    build(add, backend)(src, src, out)
    assert_close(out, 3.0 * src)
