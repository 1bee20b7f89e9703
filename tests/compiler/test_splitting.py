# ruff: noqa: F821, F841
"""A stencil whose regions read its outputs beside their points becomes several kernels, which have tiles."""

from pathlib import Path

import numpy as np
import pytest
from column_workloads import remap, walls

import stencilgen
from stencilgen import gtscript
from stencilgen.compiler import pipeline
from stencilgen.compiler.codegen import symbols
from stencilgen.compiler.hardware.machine import H100, USUAL_CPU
from stencilgen.compiler.schedule.lowered import Target
from stencilgen.errors import ArgumentError
from stencilgen.gtscript import IJ, Field
from stencilgen.ir.nodes import I, J, K, source_name
from stencilgen.sdfg import StencilKernel
from tests.compiler.stencils import relaxed
from tests.random_stencils.check import imported
from tests.sdfg.stencils import symbol_values

F3 = Field[float]
NAMES = ("source", "w", "out", "edge")


def corner(source: F3, w: F3, out: F3, edge: F3):
    with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
        edge = out[1, 0, 0]
    with computation(PARALLEL), interval(...), horizontal(region[I[0] + 1, :]):
        out = source * w


def lowered(definition, machine):
    return pipeline.lower(
        gtscript.stencil("numpy", definition)._defined.interface.stencil, Target(machine, (K, J, I))
    )


@pytest.mark.parametrize(("definition", "transients"), [(walls, 0), (relaxed, 2)])
def test_every_kernel_has_tiles(definition, transients):
    on_cpu, on_gpu = lowered(definition, USUAL_CPU), lowered(definition, H100)
    assert len(on_cpu.kernels) == len(on_gpu.kernels) == 2
    assert len(on_cpu.transients) == len(on_gpu.transients) == transients
    assert all(kernel.schedule.width or kernel.schedule.levels for kernel in on_cpu.kernels)
    assert all(kernel.schedule.tile for kernel in on_gpu.kernels)


def test_a_gpu_searches_a_temporary_with_a_thread_for_each_point():
    on_gpu = lowered(remap, H100)
    assert [source_name(field.name) for field in on_gpu.transients] == ["old_base", "fresh_base"]
    assert [kernel.schedule.levels is None for kernel in on_gpu.kernels] == [True, False]
    assert len(lowered(remap, USUAL_CPU).kernels) == 1


@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_a_search_agrees_with_the_interpreter(backend, run):
    expected = list(np.random.default_rng(1).uniform(0.9, 1.1, (4, 9, 3, 24)))
    actual = [np.asfortranarray(each) for each in expected]
    gtscript.stencil("debug", remap)(*expected)
    run(gtscript.stencil(backend, remap, strict=True), *actual)
    np.testing.assert_array_equal(actual[-1], expected[-1])


def test_a_stencil_that_keeps_to_the_edges_stays_one_launch():
    assert len(lowered(corner, H100).kernels) == 1


@pytest.mark.parametrize("way", ["call", "frozen", "program"])
@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_the_kernels_agree_with_the_interpreter(backend, way):
    shape = (70, 9, 5)
    expected = list(np.random.default_rng(1).random((4, *shape)))
    arrays = [stencilgen.storage.from_array(each, backend=backend) for each in expected]
    stencil = gtscript.stencil(backend, relaxed, strict=True)
    frozen = stencil.freeze(origin=dict.fromkeys(NAMES, (0, 0, 0)), domain=shape)

    def step(source, w, out, edge):
        (frozen if way == "frozen" else stencil)(source=source, w=w, out=out, edge=edge)

    run = stencilgen.program(step) if way == "program" else step
    for _ in range(2):
        gtscript.stencil("debug", relaxed)(*expected)
        run(*arrays)
    for actual, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(actual.tolist(), wanted)


def test_a_graph_checks_a_field_that_only_an_edge_uses():
    def skirted(source: F3, out: F3, edge: F3):
        with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
            edge = out[1, 0, 0]
        with computation(PARALLEL), interval(...):
            out = source

    sdfg = gtscript.stencil("dace:cpu", skirted).to_sdfg()
    sdfg.validate()
    assert sum(isinstance(node, StencilKernel) for node, _ in sdfg.all_nodes_recursive()) == 3


@pytest.mark.parametrize("implementation", ["scheduled", "pure"])
def test_a_users_graph_has_the_kernels_and_checks_the_whole_call_first(implementation):
    sdfg = gtscript.stencil("dace:cpu", relaxed, strict=True).to_sdfg()
    nodes = [node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, StencilKernel)]
    assert len(nodes) == 3
    for node in nodes:
        node.implementation = implementation
    compiled = sdfg.compile()

    def call(domain, **arrays):
        values = symbol_values(sdfg, **arrays) | dict(zip(symbols.DOMAIN, domain, strict=True))
        compiled(**arrays, **{name: values.get(name, 0) for name in map(str, sdfg.free_symbols)})

    for shape in ((5, 4, 3), (70, 9, 5)):  # the transients grow
        expected = dict(zip(NAMES, np.random.default_rng(1).random((4, *shape)), strict=True))
        actual = {name: array.copy() for name, array in expected.items()}
        gtscript.stencil("numpy", relaxed)(**expected)
        call(shape, **actual)
        with pytest.raises(ArgumentError, match="'edge' is too small: `relaxed` would"):
            call(shape, **actual | {"edge": actual["edge"][1:].copy()})
        np.testing.assert_equal(actual, expected)


def test_a_programs_graph_has_the_kernels():
    stencil = gtscript.stencil("dace:cpu", relaxed, strict=True)

    def step(source, w, out, edge):
        stencil(source, w, out, edge)

    expected = dict(zip(NAMES, np.random.default_rng(1).random((4, 9, 4, 3)), strict=True))
    actual = {name: array.copy() for name, array in expected.items()}
    sdfg = stencilgen.program(step).to_sdfg(**actual)
    assert sum(isinstance(node, StencilKernel) for node, _ in sdfg.all_nodes_recursive()) == 2
    sdfg(**actual)
    gtscript.stencil("numpy", relaxed)(**expected)
    np.testing.assert_equal(actual, expected)


def test_no_kernel_names_a_temporary_of_its_own_as_a_transient_is_named():
    """In this random stencil a shadow crosses between kernels, and another one is recomputed."""
    with imported(Path(__file__).with_name("crossing_shadow.txt").read_text()) as module:
        stencil = gtscript.stencil("numpy", module.definition, **module.OPTIONS)
    split = pipeline.lower(stencil._defined.interface.stencil, Target(H100, (K, J, I)))
    own = {buffer.field.name for kernel in split.kernels for buffer in kernel.buffers}
    own |= {field.name for kernel in split.kernels for field in kernel.registers}
    assert split.transients
    assert own.isdisjoint(field.name for field in split.transients)


def both_ways(source: F3, out: F3):
    """Each level reads the rows on both sides of a plane, which the next level overwrites."""
    with computation(FORWARD), interval(...):
        plane: Field[IJ, float] = source * source + K
        out = plane[0, 1] - plane[0, -1]
    with computation(FORWARD), interval(0, 1):
        out += plane


def test_threads_take_bands_of_rows_where_they_cannot_march():
    (kernel,) = lowered(both_ways, USUAL_CPU).kernels
    assert kernel.schedule.band
    expected = list(np.random.default_rng(1).random((2, 90, 61, 40)))
    actual = [np.asfortranarray(each) for each in expected]
    gtscript.stencil("numpy", both_ways)(*expected, origin=(0, 1, 0))
    gtscript.stencil("dace:cpu", both_ways, strict=True)(*actual, origin=(0, 1, 0))
    np.testing.assert_array_equal(actual[1], expected[1])
