# ruff: noqa: F821, F841
"""A program's graph: its form, and what DaCe alone makes of it."""

import inspect
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import dace
import density_current
import numpy as np
import pytest
from dace.sdfg.state import BreakBlock, ConditionalBlock, LoopRegion

import stencilgen
from stencilgen import Device, gtscript
from stencilgen.compiler import pipeline
from stencilgen.compiler.codegen.text import INCLUDE_FOLDER
from stencilgen.compiler.hardware.machine import H100, this_cpu
from stencilgen.programs.planning.pipeline import plan_program
from stencilgen.runtime import cuda
from stencilgen.sdfg import IN_PREFIX, OUT_PREFIX, StencilKernel
from stencilgen.sdfg.programs import build_program_sdfg
from tests.sdfg import stencils
from tests.sdfg.stencils import F3

SHAPE = (8, 7, 5)
INNER = {"origin": (1, 1, 0), "domain": (6, 5, 5)}


def smooth_definition(src: F3, out: F3, weight: float):
    with computation(PARALLEL), interval(...):
        out = weight * (src[1, 0, 0] + src[-1, 0, 0] + src[0, 1, 0] + src[0, -1, 0])


def scale_definition(src: F3, out: F3, factor: float):
    with computation(PARALLEL), interval(...):
        out = factor * src


class Steps:
    """The programs under test."""

    def __init__(self, backend="numpy", xp=np):
        self.xp = xp
        self.smooth, self.scale, self.layered = (
            gtscript.stencil(backend, definition)
            for definition in (smooth_definition, scale_definition, stencils.layered)
        )

    def fused(self, q, out, factor):
        scaled = self.xp.empty_like(q)
        self.scale(q, scaled, factor)
        self.smooth(scaled, out, 0.25, **INNER)

    def staged(self, q, out, factor):
        for _ in range(2):
            copied = q[::-1].copy()
            self.layered(copied, out, factor, **INNER)
            q[...] = out[:, ::-1]

    def rearranged(self, a, b, c, value):
        b[::-1, 1::2] = a[:, 0:6:2, ::-1]
        b[:, 0] = a[2, 3]
        a[1:3, ::3] = value
        a[0, 0, 0] = -2.0
        self.scale(a[::-1, ::2], c[:, 3:, ::-1], value)
        self.scale(a[:5, 4::-1].transpose(2, 0, 1), b[2:7, 1:6], 3.0)
        c[:, :2] = c[:, :2] * a[::-1, :1, 2:3] + b[0, 0]

    def relax(self, a, b, trips):
        for _ in range(trips):
            self.smooth(a, b, 0.25, **INNER)
            a, b = b, a
        a[0] = 9.0
        return a

    def decay(self, q, limit):
        count = 0
        while self.xp.abs(q[::-1, 1:]).max() > limit:
            self.scale(q, q, 0.5)
            count += 1
            q[0, 0, 0] = 1.0 / float(q[1, 0, 0])
        return count, q[::2].sum(), q.min(), q * 2.0

    def everything(self, a, b, c, trips, value):
        self.staged(a, b, value)
        self.rearranged(a, b, c, value)
        a = self.relax(a, b, trips)
        while self.xp.abs(c).max() > 0.1:
            c *= 0.5
        c[0] = a[::-2].sum()


def fields(count, xp=np):
    return [xp.asarray(np.random.default_rng(n).uniform(-1, 1, SHAPE)) for n in range(count)]


def graph(function, *args):
    sdfg = stencilgen.program(function).to_sdfg(*args)
    sdfg.validate()
    return sdfg


def nodes(sdfg, kind):
    return [(node, parent) for node, parent in sdfg.all_nodes_recursive() if isinstance(node, kind)]


def owned_transients(sdfg):
    return {name: a for name, a in sdfg.arrays.items() if a.transient and type(a) is dace.data.Array}


@pytest.fixture
def compiled(tmp_path):
    def compile_saved(sdfg):
        sdfg.save(str(tmp_path / "saved.sdfg"))
        return dace.SDFG.from_file(str(tmp_path / "saved.sdfg")).compile()

    with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
        yield compile_saved


def test_fused_stencils_are_one_node_with_exact_memlets():
    sdfg = graph(Steps().fused, *fields(2), 1.5)
    ((node, state),) = nodes(sdfg, StencilKernel)
    memlets = {edge.dst_conn or edge.src_conn: str(edge.data) for edge in state.all_edges(node)}
    assert memlets[IN_PREFIX + "src"] == "q[0:8, 0:7, 0:5]"
    assert memlets[OUT_PREFIX + "out"] == "out[1:7, 1:6, 0:5]"
    assert sdfg.arg_names == ["q", "out", "factor"]
    assert not any(name.startswith("scaled") for name in sdfg.arrays)
    assert not nodes(sdfg, dace.nodes.NestedSDFG)
    assert not sdfg.free_symbols


def test_parameters_come_first():
    plan = stencilgen.program(Steps().fused).plan(*fields(2), 1.5)
    kernels = {spec: pipeline.lower_spec(spec, this_cpu()) for spec in plan.specs()}
    assert build_program_sdfg(plan, kernels, 1, ["self", "factor", "out"]).arg_names == ["factor", "out", "q"]


def test_only_arguments_that_overlap_may_alias():
    a, b = fields(2)
    sdfg = graph(Steps().rearranged, a, b, a[:], 1.5)
    assert [sdfg.arrays[name].may_alias for name in "abc"] == [True, False, True]


def test_transients_are_shared_and_live_as_long_as_the_graph():
    sdfg = graph(Steps().staged, *fields(2), 1.5)
    transients = owned_transients(sdfg)
    assert len(nodes(sdfg, StencilKernel)) == 2
    assert [name for name in transients if not name.startswith("scratch")] == ["memory"]
    assert len(transients) < sum(isinstance(array, dace.data.View) for array in sdfg.arrays.values())
    assert {array.lifetime for array in transients.values()} == {dace.AllocationLifetime.SDFG}


def test_debug_info_points_to_the_users_lines():
    sdfg = graph(Steps().everything, *fields(3), 2, 1.5)
    files = {
        node.debuginfo.filename for node, _ in nodes(sdfg, dace.nodes.Node) if hasattr(node, "debuginfo")
    }
    assert files == {__file__, stencils.__file__}
    lines = Path(__file__).read_text().splitlines()
    fills = [node for node, _ in nodes(sdfg, dace.nodes.Tasklet) if node.label == "fill"]
    assert "a[0] = 9.0" in {lines[node.debuginfo.start_line - 1].strip() for node in fills}


@pytest.mark.parametrize("name", ["fused", "staged"])
def test_stencils_with_local_arrays(name, compiled):
    step, got, expected = getattr(Steps(), name), fields(2), fields(2)
    compiled(graph(step, *got, 1.5))(q=got[0], out=got[1], factor=0.75)
    step(*expected, 0.75)
    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12)


def test_reversed_strided_transposed_and_broadcast_operands(compiled):
    def arguments():
        a, b, c = fields(3)
        return {"a": a[:, ::-1], "b": np.asfortranarray(b), "c": c, "value": 1.5}

    step, got, expected = Steps().rearranged, arguments(), arguments()
    compiled(graph(step, *got.values()))(**got)
    step(**expected)
    for name in "abc":
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-12, atol=1e-12)


def test_one_graph_swaps_for_any_number_of_trips(compiled):
    step = Steps().relax
    sdfg = graph(step, *fields(2), 20)
    assert len(nodes(sdfg, LoopRegion)) == 1
    assert "copy" not in {node.label for node, _ in nodes(sdfg, dace.nodes.Tasklet)}
    run = compiled(sdfg)
    for trips in (0, 1, 2, 5, -1):
        got, expected, bindings = fields(2), fields(2), np.zeros(2, np.int64)
        run(a=got[0], b=got[1], trips=trips, bindings=bindings)
        result = step(*expected, trips)
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12)
        assert expected[bindings[0]] is result


def test_an_array_that_takes_turns_with_a_twin_ends_at_home(compiled):
    def step(q, trips):
        for _ in range(trips):
            q[1:-1] = q[2:] - q[:-2]

    run = compiled(graph(step, *fields(1), 20))
    for trips in (0, 1, 2, 5, -1):
        (got,), (expected,) = fields(1), fields(1)
        run(q=got, trips=trips)
        step(expected, trips)
        np.testing.assert_array_equal(got, expected)


def test_reductions_feed_a_loop_and_a_failed_check_stops_it(compiled):
    step = Steps().decay
    sdfg = graph(step, *fields(1), 0.1)
    assert all(nodes(sdfg, kind) for kind in (LoopRegion, ConditionalBlock, BreakBlock))
    function = compiled(sdfg)

    def run(q):
        names = [name for name in sdfg.arg_names if name not in ("q", "limit")]
        outputs = {name: np.full(sdfg.arrays[name].shape, 77, sdfg.arrays[name].dtype.type) for name in names}
        function(q=q, limit=0.1, **outputs)
        return outputs

    (got,), (expected,) = fields(1), fields(1)
    doubled, *numbers, status = run(got).values()
    *wanted, array = step(expected, 0.1)
    assert status == 0
    np.testing.assert_allclose([got, doubled], [expected, array], rtol=1e-12)
    np.testing.assert_allclose(np.concatenate(numbers)[:3], wanted, rtol=1e-12)

    got[3, 3, 3] = expected[3, 3, 3] = 5.0
    got[1, 0, 0] = expected[1, 0, 0] = 0.0
    assert run(got)["status"] > 0
    with pytest.raises(ZeroDivisionError):
        step(expected, 0.1)
    np.testing.assert_allclose(got, expected, rtol=1e-12)

    got[2, 2, 2] = np.nan
    _, count, _, least, *_ = run(got).values()
    assert count == 0
    assert np.isnan(least)


def test_a_copy_reaches_beyond_32_bits(compiled):
    def mirror(a):
        a[:, :2] = a[::-1, 2:4]

    a = np.zeros((5, 2**29 + 64), np.int8)  # only the pages that are touched take memory
    a[:, 2:4] = np.arange(10).reshape(5, 2)
    compiled(graph(mirror, a))(a=a)
    np.testing.assert_array_equal(a[::-1, :2], np.arange(10).reshape(5, 2))


def test_the_density_currents_step(compiled):
    model, expected = (density_current.Model("numpy", (8, 6, 5)) for _ in range(2))
    values = dict(vars(model))
    for part in ("now", "work", "tend", "config"):
        values |= {f"{part}_{name}": value for name, value in vars(values[part]).items()}
    sdfg = graph(model.step)
    compiled(sdfg)(**{name: values[name] for name in sdfg.arg_names})
    expected.step()
    for name, array in vars(model.work).items():  # the graph does not exchange the attributes
        np.testing.assert_allclose(array, getattr(expected.now, name), rtol=1e-10, atol=1e-12)


def gpu_graph(function, *args):
    """Captures on the CPU, which needs no CuPy."""

    def plan_for_gpu(program, _):
        return plan_program(replace(program, device=Device.GPU))

    with (
        mock.patch("stencilgen.programs.running.compiled.plan_program", plan_for_gpu),
        mock.patch.object(cuda, "current_gpu", lambda: cuda.Gpu(0, "90", H100)),
    ):
        return graph(function, *args)


def test_a_gpu_graph_has_its_arrays_and_work_on_the_gpu():
    sdfg = gpu_graph(Steps().everything, *fields(3), 2, 1.5)
    arrays = {name: array for name, array in sdfg.arrays.items() if isinstance(array, dace.data.Array)}
    on_host = {name for name, array in arrays.items() if array.storage != dace.StorageType.GPU_Global}
    assert {name for name in on_host if "on_host" not in name} == {"bindings"}
    assert {node.device for node, _ in nodes(sdfg, StencilKernel)} == {dace.DeviceType.GPU}
    assert {node.schedule for node, _ in nodes(sdfg, dace.nodes.MapEntry)} == {dace.ScheduleType.GPU_Device}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_a_gpu_graph(tmp_path):
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        sources = gpu_graph(Steps().everything, *fields(3), 2, 1.5).generate_code()
    (folder := tmp_path / "src" / "all").mkdir(parents=True)
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "hash.h").touch()
    includes = [f"-I{INCLUDE_FOLDER}", f"-I{Path(inspect.getfile(dace)).parent / 'runtime' / 'include'}"]
    for source in (source for source in sources if source.linkable):
        path = folder / f"{source.name}.{source.language}"
        path.write_text(source.clean_code)
        flags = [
            "-std=c++20",
            "-arch=sm_90",
            "--expt-relaxed-constexpr",
            "-Xcompiler=-fopenmp",
            "-DWITH_CUDA",
        ]
        subprocess.run(
            ["nvcc", "-c", *flags, *includes, path, "-o", f"{source.language}.o"], cwd=folder, check=True
        )
    assert b"layered" in (folder / "cu.o").read_bytes()
    assert "DeviceToDevice" not in sources[0].clean_code  # a swap copies nothing
    last_value = sources[0].clean_code.rpartition("a_current = __out;")[0].rpartition("__out = ")[2]
    assert last_value.startswith("nullptr")  # or DaCe would free the caller's array


@pytest.mark.gpu(real=True)
def test_dace_runs_a_graph_on_the_gpu(compiled):
    import cupy

    run = compiled(graph(Steps("dace:gpu", cupy).everything, *fields(3, cupy), 2, 1.5))
    for trips in (0, 3, 4):
        (a, b, c), expected = fields(3, cupy), fields(3)
        run(a=a, b=b, c=c, trips=trips, value=0.75, bindings=np.zeros(2, np.int64))
        Steps().everything(*expected, trips, 0.75)
        np.testing.assert_allclose([a.get(), b.get(), c.get()], expected, rtol=1e-10, atol=1e-10)
