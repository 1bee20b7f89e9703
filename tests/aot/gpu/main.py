"""Calls the GPU bundle in the folder that is given, and compares with NumPy. Prints the number of calls."""

import contextlib
import sys

import cupy
import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.errors import ArgumentError, ArgumentTypeError, CheckError
from tests.aot.gpu import kernels

bundle, random, calls = stencilgen.load(sys.argv[1]), np.random.default_rng(0), []


def fields(order, **shapes):
    return {name: np.asarray(1.0 + random.random(shape), order=order) for name, shape in shapes.items()}


def compare(name, arguments, *changes, **placement):
    """Calls once for each change of the scalars, on the same arrays, so all but the first are replays."""
    source, arrays = getattr(kernels, name), [each for each in arguments.values() if np.ndim(each)]
    reference = gtscript.stencil("numpy", getattr(source, "stencil_object", source))
    if hasattr(source, "domain"):
        reference = reference.freeze(origin=source.origin, domain=source.domain)
    copies = {id(array): cupy.asarray(array) for array in arrays}
    on_gpu = {key: copies.get(id(value), value) for key, value in arguments.items()}
    for change in changes:
        reference(**arguments | change, **placement)
        getattr(bundle, name)(**on_gpu | change, **placement)
        for array in arrays:
            np.testing.assert_array_equal(copies[id(array)].get(), array, err_msg=name)
        calls.append(name)


weights = {}, {"weight": 0.5}, {"weight": 0.125}
for stream, order in ((contextlib.nullcontext(), "F"), (cupy.cuda.Stream(non_blocking=True), "C")):
    with stream:
        compare("smooth", fields(order, q=(45, 13, 9), out=(45, 13, 9)), *weights, origin=(1, 1, 0))
        compare("frozen", fields(order, q=(8, 7, 4), out=(8, 7, 4)), *weights)
        (q,) = fields(order, q=(45, 13, 9)).values()
        compare("smooth", {"q": q, "out": q}, *weights, origin=(1, 1, 0))
        compare("walled", fields(order, **dict.fromkeys(("source", "w", "out", "edge"), (70, 9, 5))), {})
        for nk in (7, 60, 200):
            shapes = dict.fromkeys(("dp", "theta", "u_out", "v_out"), (35, 7, nk))
            compare("columns", fields(order, **shapes, rdx=(35, 7)), {"top": 2.0}, {"top": 3.0})
        arrays = np.zeros((3, 2, 5, 2), "f4", order), np.zeros((3, 2), "i4", order), np.arange(5) != 3
        names = [*kernels.mixed.field_info, *kernels.mixed.parameter_info]
        numbers = (np.float32(1.5), np.int8(-3), True), (np.float32(0.1), np.int8(7), True)
        changes = (dict(zip(names[3:], each, strict=True)) for each in numbers)
        compare("mixed", dict(zip(names, arrays, strict=False)), *changes)

q = np.zeros((8, 7, 4))
with pytest.raises(ArgumentTypeError, match="is in CPU memory"):
    bundle.smooth(q, q, origin=(1, 1, 0))
with pytest.raises(ArgumentError, match="Origin for field q too small"):
    bundle.smooth(cupy.asarray(q), cupy.asarray(q))
shared = cupy.asarray(q)
with pytest.raises(ArgumentError, match="share memory"):
    bundle.columns(cupy.asarray(q), cupy.asarray(q), cupy.asarray(np.zeros((8, 7))), shared, shared, 1.0)

ones, out, stray = cupy.asarray(q + 1), cupy.asarray(q), r"kernels.py:\d+: .* outside the array of `q`"
for _ in range(2):
    with pytest.raises(CheckError, match=stray):
        bundle.shift(ones, out, 2, domain=(8, 7, 3))
    bundle.shift(ones, out, 1, domain=(8, 7, 3))
assert out.get().sum() == 8 * 7 * 3
for notice in (stencilgen.synchronize, lambda: bundle.shift(ones, out, 0)):
    bundle.queued_shift(ones, out, 2, domain=(8, 7, 3))
    with pytest.raises(CheckError, match=stray):
        notice()
    stencilgen.synchronize()

ones, out = cupy.asarray(q + 1), cupy.asarray(q)
assert bundle.shift_twice(ones, out, 1) == 8 * 7 * 2 == out.get().sum()
with pytest.raises(CheckError, match=stray):
    bundle.shift_twice(ones, out, 2)
with pytest.raises(ArgumentTypeError, match="is in CPU memory"):
    bundle.shift_twice(q, out, 1)
print(len(calls))
