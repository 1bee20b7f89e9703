"""Any NumPy array works in place, and the memory around and between its elements stays as it was."""

import numpy as np
import pytest

from tests.api.stencils import (
    DOMAIN,
    ORIGIN,
    ORIGINS,
    SHAPE,
    assert_close,
    blank,
    build,
    expected_slope,
    noise,
    on_host,
    slope,
)

BYTES = 16384


def doubles(memory, shape, offset=64):
    return np.ndarray(shape, np.float64, memory, offset)


def member(memory, members):
    return np.ndarray(SHAPE, members, memory, 64)["value"]


ALIGNED = {
    "C": lambda memory: doubles(memory, SHAPE),
    "Fortran": lambda memory: doubles(memory, SHAPE[::-1]).T,
    "J first": lambda memory: doubles(memory, (7, 5, 6)).transpose(0, 2, 1),
    "inner part": lambda memory: doubles(memory, (9, 8, 7))[1:-1, 1:-1, 1:-1],
    "gaps": lambda memory: doubles(memory, (14, 6, 15))[::2, :, ::3],
    "reversed rows": lambda memory: doubles(memory, SHAPE)[::-1, ::-1],
    "all reversed": lambda memory: doubles(memory, SHAPE)[::-1, ::-1, ::-1],
    "member": lambda memory: member(memory, [("tag", np.int64), ("value", np.float64)]),
}
UNALIGNED = {
    "odd address": lambda memory: doubles(memory, SHAPE, offset=67),
    "packed member": lambda memory: member(memory, [("value", np.float64), ("tag", np.int32)]),
    "odd member": lambda memory: member(memory, [("tag", np.int8), ("value", np.float64)]),
}
LAYOUTS = ALIGNED | UNALIGNED


def check(call, src_layout, out_layout):
    inputs, outputs = np.full(BYTES, 0xA5, np.uint8), np.full(BYTES, 0xA5, np.uint8)
    src, out = LAYOUTS[src_layout](inputs), LAYOUTS[out_layout](outputs)
    src[...], out[...] = noise(), blank()
    before = inputs.copy(), outputs.copy()
    call(src=src, out=out)
    assert_close(out, expected_slope(noise(), blank()))
    out[...] = blank()
    np.testing.assert_array_equal((inputs, outputs), before)


def placed(run, stencil):
    return lambda **fields: run(stencil, **fields, origin=ORIGIN, domain=DOMAIN)


@pytest.mark.parametrize("layout", ALIGNED)
def test_layout(backend, run, layout):
    for each in ["C", layout, layout, "C"]:
        check(placed(run, build(slope, backend)), each, each)


@on_host
@pytest.mark.parametrize("layout", UNALIGNED)
def test_unaligned_layout(backend, run, layout):
    for each in ["C", layout, layout, "C"]:
        check(placed(run, build(slope, backend)), each, each)


@pytest.mark.parametrize(("src", "out"), [("Fortran", "C"), ("gaps", "Fortran"), ("C", "all reversed")])
def test_mixed_layouts(backend, run, src, out):
    check(placed(run, build(slope, backend)), src, out)


def test_frozen_stencil_changes_layout(backend, run):
    frozen = build(slope, backend).freeze(origin=ORIGINS, domain=DOMAIN)
    for layout in 2 * ["C", "Fortran", "inner part", "gaps"]:
        check(lambda **fields: run(frozen, **fields), layout, layout)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 6, 1), (1, 1, 5)])
def test_broadcast_input(backend, run, shape):
    src, out = np.broadcast_to(noise(shape), SHAPE), blank()
    run(build(slope, backend), src, out, origin=ORIGIN, domain=DOMAIN)
    assert_close(out, expected_slope(src, blank()))


def test_axis_of_one_point_may_have_any_stride(backend, run):
    src, plane = noise(), blank((5, 4))
    run(build(slope, backend), src, plane[:, None, :], origin={"src": ORIGIN})
    assert_close(plane, expected_slope(src, blank(), domain=(5, 1, 4))[1:6, 1, :4])
