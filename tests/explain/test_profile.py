"""A profile counts every kernel at its line, changes no result, and leaves no trace when it is closed."""

import itertools
import json
import linecache
import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from matplotlib.text import Text

import stencilgen
from stencilgen import gtscript, storage
from stencilgen.cli import main
from stencilgen.compiler.hardware.machine import USUAL_CPU
from stencilgen.compiler.schedule import plan_choices as planner
from stencilgen.explain import profiles, roofline
from stencilgen.explain.kernel_profile import KernelProfile
from stencilgen.explain.profile_text import describe_profile
from stencilgen.ir.modes import Device
from stencilgen.runtime import cuda, recording
from stencilgen.runtime.cuda import nvtx
from stencilgen.tuning.hardware import find_hardware
from tests.explain.stencils import Model, diffuse, diffuse_definition, find_flux


def fields(backend="dace:cpu"):
    return storage.ones((12, 12, 3), backend=backend), storage.zeros((12, 12, 3), backend=backend)


def source(kernel):
    return linecache.getline(kernel.file, kernel.line).strip()


def slices(profile, folder):
    profile.write_trace(folder / "trace.json")
    return [
        each for each in json.loads((folder / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"
    ]


def test_calls_are_counted_by_line_with_their_work(backend):
    stencil, (q, out) = gtscript.stencil(backend, diffuse_definition, name="diffuse"), fields(backend)
    stencil(q, out, 0.1, origin=(1, 1, 0), domain=(10, 10, 3))
    with stencilgen.profile() as profile:
        for size in (10, 4, 10, 4):
            stencil(q, out, 0.1, origin=(1, 1, 0), domain=(size, size, 3))
        stencil(q, out, 0.2, origin=(1, 1, 0), exec_info={})
    stencil(q, out, 0.1, origin=(1, 1, 0), domain=(10, 10, 3))
    once, looped = sorted(profile.kernels, key=lambda kernel: kernel.calls)
    assert (once.calls, looped.calls, looped.name) == (1, 4, "diffuse")
    assert "exec_info" in source(once) and "domain=(size, size, 3)" in source(looped)
    assert looped.bytes == 2 * 8 * 3 * (12**2 + 10**2 + 6**2 + 4**2)
    assert looped.flops == 2 * 7 * 3 * (10**2 + 4**2)
    bandwidth = find_hardware(looped.device, {}).bandwidths[-1]
    assert looped.bandwidth_share == pytest.approx(looped.bytes / looped.seconds / bandwidth)
    assert f"test_profile.py:{looped.line}" in str(profile)


def test_a_build_is_no_part_of_a_kernels_time():
    q, out = fields()
    frozen = diffuse.freeze(origin={"q": (1, 1, 0), "out": (1, 1, 0)}, domain=(10, 10, 3))
    started = time.perf_counter()
    with stencilgen.profile() as profile:
        frozen(q=q, out=out, rate=0.1)
    elapsed = time.perf_counter() - started
    assert 0 < profile.kernels[0].seconds < elapsed / 4


def test_a_closed_profile_leaves_the_native_fast_path():
    q, out = fields()
    with stencilgen.profile():
        diffuse(q, out, 0.1, origin=(1, 1, 0))
    diffuse(q, out, 0.1, origin=(1, 1, 0))
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        diffuse(q, out, 0.1, origin=(1, 1, 0))
    finally:
        sys.setprofile(None)
    assert called == ["__call__", "add_positional"]


def test_kernels_inside_a_program_have_rows_and_slices_of_their_own(tmp_path):
    model, twin, trips = Model(), Model(), 1500  # more than one native log holds
    with stencilgen.profile() as profile:
        result = stencilgen.program(model.step)(trips)
    assert result == stencilgen.program(twin.step)(trips) and np.array_equal(model.q, twin.q)
    found = {kernel.name: (kernel.calls, source(kernel)[:11]) for kernel in profile.kernels}
    assert found == {
        "copy": (trips, "self.q[0] ="),
        "find_flux + update": (trips, "update(self"),
        "max": (1, "return self"),
    }
    assert {kernel.name: kernel.bytes // kernel.calls for kernel in profile.kernels} == {
        "copy": 2 * 8 * 32 * 8,
        "find_flux + update": 8 * (36 + 34) * 32 * 8,
        "max": 8 * 36 * 32 * 8,
    }
    events = slices(profile, tmp_path)
    assert [each["name"] for each in events] == ["copy", "find_flux + update"] * trips + ["max"]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(events))
    assert sum(each["dur"] for each in events) == pytest.approx(
        1e6 * sum(k.seconds for k in profile.kernels), 0.01
    )


def test_a_loop_in_time_tiles_is_timed_whole(tmp_path):
    def run(q, out, trips):
        for _ in range(trips):
            diffuse(q, out, 0.1, origin=(1, 1, 0))
            q, out = out, q

    q, out = np.ones((130, 130, 16), order="F"), np.ones((130, 130, 16), order="F")
    with mock.patch.object(planner, "DEFAULTS", replace(planner.DEFAULTS, tile_steps=4)):
        (step := stencilgen.program(run))(q, out, 2)
    with stencilgen.profile() as profile:
        started = time.perf_counter()
        step(q, out, 100)
        elapsed = time.perf_counter() - started
    (kernel,) = profile.kernels
    assert (kernel.name, kernel.calls) == ("diffuse in time tiles", 100)
    assert elapsed / 4 < kernel.seconds < elapsed
    assert sum(each["args"]["calls"] for each in slices(profile, tmp_path)) == 100


def test_profiles_nest_resume_and_see_other_threads(tmp_path):
    def call():
        diffuse(*fields(), 0.1, origin=(1, 1, 0))

    with stencilgen.profile() as outer:
        call()
        with stencilgen.profile() as inner:
            (thread := threading.Thread(target=call)).start()
            thread.join()
        with pytest.raises(ValueError, match="open already"), outer:
            pass
    with pytest.raises(ZeroDivisionError), outer:
        call()
        raise ZeroDivisionError
    assert [profile.kernels[0].calls for profile in (outer, inner)] == [3, 1]
    assert len({each["tid"] for each in slices(outer, tmp_path)}) == 2 and not recording.active


def test_the_tuners_runs_are_left_out():
    q, out = fields()
    call = diffuse._defined.check(
        {"q": q, "out": out, "rate": 0.1}, (1, 1, 0), None, reorder=True, validate=True
    )
    with stencilgen.profile() as profile:
        diffuse._defined.factory.fixed(None, None).repeat(call, {})
    assert out.any()
    assert str(profile) == "No kernel has run in this profile."


def test_a_long_run_keeps_its_totals_and_warns_of_a_cut_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MOST_SLICES", 3)
    with stencilgen.profile() as profile:
        for _ in range(5):
            diffuse(*fields(), 0.1, origin=(1, 1, 0))
    with pytest.warns(RuntimeWarning, match="leaves out 2"):
        assert (len(slices(profile, tmp_path)), profile.kernels[0].calls) == (3, 5)


def test_names_stay_text_in_the_trace_and_the_roofline(tmp_path):
    name = '_$\\bad{$ "--><b>'
    with stencilgen.profile() as profile:
        gtscript.stencil("numpy", diffuse_definition, name=name)(*fields(), 0.1, origin=(1, 1, 0))
    assert slices(profile, tmp_path)[0]["name"] == name
    profile.write_roofline(tmp_path / "roofline.svg")
    labels = [each.text for each in ElementTree.parse(tmp_path / "roofline.svg").findall(".//{*}text")]
    assert any(name in label for label in labels)


def test_a_models_profile_fits_a_screen_and_looks_past_its_wrapper():
    stencils = [gtscript.stencil("numpy", diffuse_definition, name=f"diffuse_{n}") for n in range(14)]
    with stencilgen.profile() as profile:
        for stencil in stencils:
            stencil(*fields(), 0.1, origin=(1, 1, 0))
        for stencil, scalars in (
            (gtscript.stencil("numpy", find_flux.definition_func), []),
            (diffuse, [0.1]),
        ):
            stencil(*fields(), *scalars, origin=(1, 1, 0))
    assert (str(profile).count(".py:"), profile.full().count(".py:")) == (10, 16)
    assert re.search(r"6 more +6 ", str(profile))
    (wrapped,) = [kernel for kernel in profile.kernels if kernel.name == "find_flux"]
    assert wrapped.file == __file__ and wrapped.place == find_flux._defined.interface.stencil.span


def test_a_scatter_moves_only_the_elements_that_it_reaches():
    scatter = stencilgen.program(lambda table, rows, values: np.add.at(table, rows, values))
    with stencilgen.profile() as profile:
        scatter(np.zeros(10_000), np.arange(100), np.ones(100))
    (row,) = (each for each in profile.kernels if "add" in each.name)
    assert row.bytes == 4 * 100 * 8


def test_a_plans_library_calls_and_callbacks_have_rows():
    @stencilgen.callback
    def look(array):
        pass

    @stencilgen.program
    def step(u, steps):
        for _ in range(steps):
            u[:] = np.sort(u)
            look(u)

    with stencilgen.profile() as profile:
        step(np.ones(100_000), 3)
    called = {each.name.rpartition(".")[2]: each.calls for each in profile.kernels if each.is_python_call}
    assert called == {"sort": 3, "look": 3}
    assert re.search(r" sort .* python$", str(profile), re.MULTILINE)


def measured(name, seconds, moved, flops, calls=1):
    return KernelProfile(name, "model.py", 1, Device.CPU, calls, seconds, moved, flops, None, None, False)


MACHINES = {Device.CPU: replace(USUAL_CPU, bandwidths=(4e10, 2e10, 1e10), operations=1e10)}


def test_the_advice_follows_what_limits_each_kernel():
    kernels = [
        measured("streams", 4.0, 3e10, 1e9),
        measured("computes", 3.0, 1e9, 2e10),
        measured("short", 2.0, 1e9, 1e9, calls=10**6),
        measured("stalls", 1.0, 1e8, 1e8),
    ]
    text = describe_profile(kernels, MACHINES, elapsed=20.0, most_rows=10)
    assert re.findall(r"^\d .* (\w+)$", text, re.MULTILINE) == ["memory", "arithmetic", "launch", "other"]
    assert re.findall(r"- (\d+)% of .* is (outside|in row \d)", text) == [
        ("50", "outside"),
        ("40", "in row 1"),
        ("30", "in row 2"),
        ("20", "in row 3"),
    ]


def test_the_rooflines_numbers_keep_apart_where_kernels_coincide():
    kernels = [measured(f"kernel_{n}", 1.0, 1e9, 1e9) for n in range(40)]
    with mock.patch.object(Figure, "savefig", autospec=True) as save:
        roofline.plot(kernels, MACHINES, "png")
    figure = save.call_args.args[0]
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(each) for each in figure.axes[0].texts if each.get_text().isdecimal()]
    assert len(boxes) == 10
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_without_a_compiler_there_is_no_share(monkeypatch):
    monkeypatch.setattr(profiles, "find_compiler", lambda: None)
    with stencilgen.profile() as profile:
        gtscript.stencil("numpy", diffuse_definition)(*fields(), 0.1, origin=(1, 1, 0))
    assert profile.kernels[0].bandwidth_share is None and "measured" not in str(profile)


def test_a_plot_that_is_refused_leaves_the_file_alone(tmp_path):
    (tmp_path / "old.png").write_text("old")
    with pytest.raises(ValueError, match="no kernel with flops"):
        stencilgen.profile().write_roofline(tmp_path / "old.png")
    with pytest.raises(ValueError, match=r"\.png, \.svg or \.pdf"):
        stencilgen.profile().write_roofline(tmp_path / "plot.txt")
    with pytest.raises(ValueError, match="cannot write"):
        stencilgen.profile().write_trace(tmp_path / "missing" / "trace.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.png", "old")]


SCRIPT = """
import sys
import numpy as np
from neighbour import diffuse

if __name__ == "__main__":
    print(sys.argv[1:])
    diffuse(np.ones((5, 5, 2), order="F"), np.ones((5, 5, 2), order="F"), 0.1, origin=(1, 1, 0))
    1 / 0
"""


def test_the_command_reports_even_on_a_script_that_fails(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/script.py").write_text(SCRIPT)
    (tmp_path / "model/neighbour.py").write_text("from tests.explain.stencils import diffuse")
    outputs = ["--full", "--trace", "t.json", "--roofline", "r.png"]
    command = ["-m", "stencilgen", "profile", *outputs, "model/script.py", "--trace", "3"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "['--trace', '3']\n")
    assert "ZeroDivisionError" in done.stderr and "runpy" not in done.stderr
    assert "diffuse  model/script.py:8" in done.stderr
    assert "diffuse" in (tmp_path / "t.json").read_text() and (tmp_path / "r.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.parametrize(
    ("option", "file", "message"),
    [
        ("--trace", "script.py", "is the script"),
        ("--trace", "no/t.json", "folder"),
        ("--roofline", "r.gif", ".png"),
    ],
)
def test_the_command_refuses_a_bad_output_before_it_runs_the_script(tmp_path, option, file, message):
    (script := tmp_path / "script.py").write_text("print('ran')")
    result = CliRunner().invoke(main, ["profile", option, str(tmp_path / file), str(script)])
    assert result.exit_code and message in result.stderr and not result.stdout
    assert script.read_text() == "print('ran')"


def test_an_nvtx_range_is_closed_when_a_launch_fails(monkeypatch):
    library = mock.Mock()
    library.launch.side_effect = MemoryError
    monkeypatch.setattr(cuda, "cupy", lambda: library)
    with pytest.raises(MemoryError):
        nvtx.named("diffuse", lambda n: library.launch(n))(7)
    ranges = mock.call.cuda.nvtx
    assert library.mock_calls == [ranges.RangePush("diffuse"), mock.call.launch(7), ranges.RangePop()]


@pytest.mark.gpu(real=True)
def test_a_gpu_program_is_timed_kernel_by_kernel_and_named_for_nsight(monkeypatch):
    names = []
    monkeypatch.setattr(nvtx, "is_watched", lambda: True)
    monkeypatch.setattr(cuda.cupy().cuda.nvtx, "RangePush", names.append)
    monkeypatch.setattr(cuda.cupy().cuda.nvtx, "RangePop", lambda: None)
    stencil, (q, out) = gtscript.stencil("dace:gpu", diffuse_definition, name="diffuse"), fields("dace:gpu")

    @stencilgen.program
    def step():
        stencil(q, out, 0.1, origin=(1, 1, 0))
        return float(out.sum())

    stencil(q, out, 0.1, origin=(1, 1, 0))
    assert step() == 300 and names == ["diffuse", "diffuse, sum"]
    with stencilgen.profile() as profile:
        assert step() == 300
    assert {(k.name, k.calls, k.device) for k in profile.kernels} == {
        (n, 1, Device.GPU) for n in ("diffuse", "sum")
    }
