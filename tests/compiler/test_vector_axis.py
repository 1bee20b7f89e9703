"""Vectors run along an axis that is long enough to fill them, whatever the order of the arrays."""

import column_workloads
import layouts
import measure
import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.compiler import pipeline
from stencilgen.compiler.hardware.machine import USUAL_CPU
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.layout import element_strides, find_layout
from stencilgen.compiler.schedule.lowered import Target
from stencilgen.compiler.schedule.moves import MOVES
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Field, I, J, K, source_name
from stencilgen.ir.types import DType


@pytest.mark.parametrize(
    ("array", "order", "strides"),
    [
        (np.ones((40, 40, 40)), (I, J, K), {"K": 1}),
        (np.ones((40, 40, 1)), (K, I, J), {"J": 1}),
        (np.ones((40, 40))[:, :, None], (K, I, J), {"J": 1}),
        (np.ones((40, 40, 3)), (K, I, J), {"J": 3, "K": 1}),
        (np.ones((40, 40, 1, 9)), (K, I, J), {"J": 9, "0": 1}),
        (np.ones((40, 1, 40)), (J, I, K), {"K": 1}),
        (np.ones((1, 40, 40), order="F"), (K, I, J), {"J": 1}),
        (np.ones((40, 40))[None], (I, J, K), {"K": 1}),
        (np.ones((2, 2, 3)), (I, J, K), {"K": 1}),
    ],
)
def test_the_layout_of_an_array(array, order, strides):
    field = Field("q", DType.FLOAT64, data_dims=array.shape[3:])
    layout = find_layout({field: (array.shape, element_strides(array))}, (K, J, I))
    assert layout.order == order
    assert {dimension: stride for _, dimension, stride in layout.strides} == strides


@pytest.mark.parametrize("name", ["plane", "new_axis", "lattice", "column", "column_sweep"])
@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_each_layout_agrees_with_numpy(name, backend, run):
    definition, halo, large, make, _ = layouts.CASES[name]
    domain = (min(large[I], 21), min(large[J], 19), min(large[K], 2100))
    shape = (domain[I] + 2 * halo, domain[J] + 2 * halo, domain[K])
    results = []
    for each in ("numpy", backend):
        stencil, rng = gtscript.stencil(each, definition, strict=True), np.random.default_rng(2)
        arrays = {name: make(shape + info.data_dims) for name, info in stencil.field_info.items()}
        for array in arrays.values():
            array += rng.random(array.shape)
        run(stencil, **arrays, origin=(halo, halo, 0), domain=domain)
        results.append(arrays["out"])
    np.testing.assert_array_equal(*results)


def scaled(q: layouts.F3, out: layouts.F3):
    with computation(PARALLEL), interval(...):  # noqa: F821
        out = 2.0 * q + 1.0  # noqa: F841


@pytest.mark.parametrize("is_in_place", [False, True])
def test_long_rows_at_every_alignment(is_in_place):
    """Vectors overlap so that most are aligned, except in place, where no point may be done twice."""
    stencil = gtscript.stencil("dace:cpu", scaled)
    for start, count in zip(range(9), range(200, 209), strict=True):
        q = np.arange(3 * 221.0).reshape(3, 221, 1)
        out = q if is_in_place else q.copy()
        expected = q.copy()
        expected[:, start : start + count] = 2.0 * q[:, start : start + count] + 1.0
        stencil(q, out, origin=(0, start, 0), domain=(3, count, 1))
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("name", "change"),
    [("ice", {"skip_branches": False}), ("adjust", {"vector_bytes": 8}), ("remap", {"vector_axis": J})],
)
def test_the_tuner_can_undo_what_vectors_do_by_default(monkeypatch, name, change):
    workload = column_workloads.WORKLOADS[name]
    reference = gtscript.stencil("numpy", workload.definition)
    target = Target(USUAL_CPU, (K, J, I), domain=(9, 12, 20))
    usual = pipeline.lower(reference._defined.interface.stencil, target)
    assert change in [offer for move in MOVES[Device.CPU].values() for offer in move(usual)]

    monkeypatch.setattr(choices, "DEFAULTS", choices.Choices(**change))
    results = []
    for stencil in (reference, gtscript.stencil("dace:cpu", workload.definition)):
        fields, _ = measure.allocate(workload, "dace:cpu", target.domain, 0)
        measure.fill_inputs(workload, fields, np)
        stencil(**fields, **measure.scalars_of(workload))
        results.append([fields[name] for name in workload.outputs])
    np.testing.assert_allclose(*results, rtol=1e-9, atol=1e-14)


def differences(q: layouts.F3, w: layouts.F3, out: layouts.F3):
    with computation(FORWARD), interval(0, -1):  # noqa: F821
        out = out[0, 0, -1] + q[0, 0, -1] - q[1, 0, 0] + q + w


@pytest.mark.parametrize("levels", [2, 9])
def test_a_sweep_in_c_order_gathers_an_input_once(levels):
    """`q` is read below the domain, and has no top level."""
    reference = gtscript.stencil("numpy", differences)
    (kernel,) = pipeline.lower(reference._defined.interface.stencil, Target(USUAL_CPU, (I, J, K))).kernels
    assert [source_name(buffer.field.name) for buffer in kernel.buffers] == ["q"]

    results = []
    for stencil in (reference, gtscript.stencil("dace:cpu", differences, strict=True)):
        q, w, out = np.random.default_rng(0).random((3, 4, 37, levels))
        stencil(q, w, out, origin=(0, 0, 1), domain=(3, 37, levels))
        results.append(out)
    np.testing.assert_array_equal(*results)
