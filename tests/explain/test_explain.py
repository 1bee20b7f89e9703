# ruff: noqa: F821, F841
"""`explain` and `stencilgen show` say what the compiler does."""

import inspect
import linecache
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import stencilgen
from stencilgen import gtscript
from stencilgen.cli import main
from stencilgen.gtscript import IJ, Field
from tests.explain import stencils
from tests.explain.stencils import Model, Wrapped, columns, diffuse, diffuse_definition, find_flux, update

SCREEN = 42


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def line_of(text):
    return next(n for n, line in enumerate(inspect.getsource(stencils).splitlines(), 1) if text in line)


def test_halos_and_uses():
    found = rows(columns.explain())
    assert "q float64[IJK] read 0, 1 1, 1 0, 0" in found
    assert "area float64[IJ] read 0, 0 0, 0 -" in found
    assert "unused float64[IJK] unused - - -" in found


def test_what_is_fused_and_why_not_more():
    text = columns.explain()
    assert "7 assignments in one kernel" in text
    assert f"-{line_of('slope = cheap')}; apart because it reads `expensive` at its neighbours" in text
    assert "pass 2 over the levels, downward; apart because it runs the other way" in text


def test_regions_and_while_loops_are_named_as_reasons():
    @gtscript.stencil(backend="dace:gpu")
    def awkward(q: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = q
            while out > 1.0:
                out = out / 2.0
            with horizontal(region[I[0], :]):
                out = 0.0

    reasons = re.findall("apart because (.*)", awkward.explain())
    assert [reason[:9] for reason in reasons] == ["a `while`", "a region "]


def test_where_temporaries_live():
    text = columns.explain()
    assert re.search(rf"cheap +line {line_of('cheap =')} +registers, computed again", text)
    assert re.search(r"expensive .* each thread's scratch: \d+ x 3 x nk float64, a ring along J", text)


def test_values_without_a_name_are_listed_only_if_stored_and_never_as_the_users():
    @gtscript.stencil(backend="dace:cpu")
    def clashing(q: Field[float], out: Field[float], total: Field[IJ, float]):
        with computation(PARALLEL), interval(...):
            column = 2.0 * q
            out = column * column
            total = column_sum(q)

    listed = rows(clashing.explain().partition("Temporaries\n")[2].partition("\n\n")[0])
    assert [re.sub(r" line \d+|:.*", "", row) for row in listed] == [
        "column registers",
        "(column) each thread's scratch",
    ]


def test_bytes_and_flops_are_those_counted_by_hand():
    assert {"16 bytes: 8 read and 8 written", "7 flops as written, and 7 as scheduled"} <= {
        *rows(diffuse.explain())
    }
    # `out` is read only where it has been written, and `cheap` is computed twice.
    assert {"16 bytes: 8 read and 8 written", "9 flops as written, and 10 as scheduled"} <= {
        *rows(columns.explain())
    }
    frozen = diffuse.freeze(origin={"q": (1, 1, 0), "out": (0, 0, 0)}, domain=(2, 2, 5))
    assert "40 bytes: 32 read and 8 written" in rows(frozen.explain())


def test_it_follows_the_latest_call_and_shows_the_code_that_ran(tmp_path):
    stencil = gtscript.stencil(
        "dace:cpu", diffuse_definition, name="diffuse", cache_settings={"root_path": tmp_path}
    )
    assert "KJI order, as `storage` makes them" in stencil.explain(ir=True, sdfg=True, code=True)
    assert not list(tmp_path.iterdir())
    stencil(np.ones((6, 6, 4)), np.ones((6, 6, 4)), 0.1, origin=(1, 1, 0))
    text = stencil.explain(code=True)
    assert "IJK order, as it has been called" in text
    (source,) = tmp_path.glob("*/diffuse-*/source.cpp")
    assert rows(text.partition("Generated code\n")[2]) == rows(source.read_text().strip())


def test_a_gpu_stencil_is_explained_without_a_gpu():
    text = gtscript.lazy_stencil("dace:gpu", diffuse_definition).explain(ir=True, sdfg=True, code=True)
    for part in ("a block of", "parallel [0:end]:", "GPU_Device", "__global__"):
        assert part in text


def test_a_reference_backend_says_that_it_fuses_nothing():
    assert "fuses nothing" in gtscript.stencil("debug", diffuse_definition).explain()


def test_a_stencil_says_what_limits_it():
    assert "Mostly to moving its fields" in diffuse.explain()
    tiny = diffuse.freeze(origin={"q": (1, 1, 0), "out": (0, 0, 0)}, domain=(2, 2, 1))
    assert "Mostly to starting it" in tiny.explain()

    @gtscript.stencil(backend="dace:cpu")
    def heavy(q: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            light = q + 1.0
            out = gamma(erf(light**q) ** light) ** tan(light) + cosh(q) * asin(q) * sinh(q) ** log(q)

    share, line = re.search(r"compute most:\n +(\d+)% .*test_explain.py:(\d+)", heavy.explain()).groups()
    assert int(share) > 90 and "gamma(erf" in linecache.getline(__file__, int(line))


def test_a_long_stencil_is_cut_to_a_screen_and_says_how_much_is_left_out():
    @gtscript.stencil(backend="dace:cpu")
    def patched(q: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            for n in range(50):
                with horizontal(region[I[0] + n, :]):
                    out = q * n

    short, full = patched.explain().splitlines(), patched.explain(full=True).splitlines()
    (cut,) = [line for line in short if line not in full]
    assert len(short) <= SCREEN < len(full)
    assert cut == f"  ... {len(full) - len(short) + 1} more lines, which `full=True` gives"


def test_a_program_says_which_array_to_mark_and_the_advice_works():
    apart = stencilgen.program(Model(has_scratch=False).step).explain(2)
    assert re.search(r"If nothing needs `flux` after a call, `stencilgen.scratch` would save \d+%", apart)
    detail = apart.kernel("find_flux")
    assert f"stencils.py:{line_of('find_flux(self.q')} is apart from `update`" in detail
    assert "`flux` would have to stay out of memory" in detail
    fused = stencilgen.program(Model().step).explain(2).full()
    assert "Kernel 1: find_flux + update" in fused and "scratch`" not in fused and "Why it ends" not in fused


def test_an_array_that_the_next_call_needs_or_that_is_only_written_is_not_offered_as_scratch():
    q, total, out = (np.ones((40, 40, 20)) for _ in range(3))

    @stencilgen.program
    def step():
        update(total, q, total, 0.1)
        find_flux(total, out, origin=(1, 0, 0))

    assert "scratch" not in step.explain()


def test_a_model_opens_with_one_screen_whose_rows_add_up():
    report = stencilgen.program(Wrapped().step).explain(7)
    assert len(report.splitlines()) <= SCREEN
    assert "makes 99 stencil calls, in 99 launches of 15 kernels" in report
    assert f"to be 7 at stencils.py:{line_of('for _ in range(trips)')}" in re.sub(r"\S*/", "", report)
    table = re.findall(r"^ .* (\d+) +(\d+)%$", report, re.MULTILINE)
    launches, shares = ([int(cell) for cell in column] for column in zip(*table, strict=True))
    assert (len(table), sum(launches)) == (11, 99) and "5 more" in report
    assert shares[:10] == sorted(shares[:10], reverse=True) and sum(shares) == pytest.approx(100, abs=3)
    # The largest domain comes first, at the model's line and not at its wrapper's.
    assert re.search(rf" 1  diffuse .*stencils.py:{line_of('self.call(diffuse')} +60 x 60 x 20 ", report)


def test_a_loop_whose_arrays_take_turns_counts_its_own_trips():
    @stencilgen.program
    def relax(u, steps):
        for _ in range(steps):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])

    report = relax.explain(np.ones((40, 30)), 12)
    assert "in 12 launches" in report and "to be about 12 at" in report
    assert not relax.scratch_advice(np.ones((40, 30)), 12).candidates


def test_a_loop_with_an_else_counts_once_and_library_calls_are_named():
    @stencilgen.program
    def damp(u):
        for _ in range(500):
            u[:] = 0.5 * np.sort(u)
            if u.max() < 1.0:
                break
        else:
            raise ValueError("no convergence")

    _, loops, calls, *_ = damp.explain(np.ones(1000)).splitlines()
    assert loops.count(" at ") == 1 and calls.startswith("It also calls `sort`,")


def test_an_edge_within_a_chain_counts_for_little():
    a, b = (stencilgen.storage.ones((26, 26, 40), backend="dace:cpu") for _ in range(2))

    @stencilgen.program
    def step():
        for q, out in [(a, b), (b, a)] * 3:
            diffuse(q, out, 0.1, origin=(1, 1, 0), domain=(24, 24, 40))
            find_flux(out, q, origin=(1, 0, 0), domain=(24, 1, 40))

    shares = dict(re.findall(r"^ +\d+  (\w+) .* (\d+)%$", step.explain(), re.MULTILINE))
    assert "chain" in str(step.plan()) and int(shares["find_flux"]) < 20 < int(shares["diffuse"])


def test_a_models_detail_comes_on_request():
    report = stencilgen.program(Wrapped().step).explain(7)
    full = report.full()
    assert full.startswith(report) and "repeat trips times" in full
    assert all(report.kernel(number) in full for number in range(1, 16))
    assert report.kernel("diffuse").count("Fusion:") == 14
    for missing in (0, 16, "difuse", None):
        with pytest.raises(ValueError, match=r"no kernel .*\n.* up to 15"):
            report.kernel(missing)
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_program_with_a_callback_names_it():
    model = Model()

    @stencilgen.program
    def step():
        model.step(2)
        os.getpid()
        model.step(2)

    step()
    text = " ".join(step.explain().split())
    assert "has 2 plans" in text and re.search(r"Python runs 1 statement.*test_explain.py:\d+: ", text)


def test_scratch_is_advised_only_where_no_callback_follows():
    model = Model(has_scratch=False)

    @stencilgen.program
    def callback_first():
        os.getpid()
        model.step(20)

    @stencilgen.program
    def callback_last():
        model.step(20)
        os.getpid()

    callback_first(), callback_last()
    assert "If nothing needs `model_flux`" in callback_first.explain()
    assert "scratch" not in callback_last.explain()


def test_a_loops_trips_follow_from_the_arguments_or_are_called_a_guess():
    model = Model()

    @stencilgen.program
    def settle(count):
        model.step(3 * count + 1)
        while model.q.max() > 0.5:
            model.step(2)

    assert re.search(r"to be 22 at \S+ and 10 \(a guess\) at", settle.explain(7))


def test_the_full_report_names_every_array_that_would_gain_as_scratch():
    models = [Model(has_scratch=False) for _ in range(6)]

    @stencilgen.program
    def step():
        for model in models:
            model.step(20)

    report = step.explain()
    assert "and 2 more after a call" in " ".join(report.split())
    assert report.full().partition("gain as scratch\n")[2].partition("\n\n")[0].count("flux") == 6


def test_a_program_without_kernels_has_a_report():
    @stencilgen.program
    def double(x):
        return 2 * x

    assert "0 launches of 0 kernels" in double.explain(1.5).full()


def test_a_program_shows_the_code_that_ran(tmp_path, monkeypatch):
    monkeypatch.setenv("STENCILGEN_CACHE", str(tmp_path))
    q, area, out = np.zeros((9, 8, 7)), np.ones((9, 8)), np.zeros((9, 8, 7))

    @stencilgen.program
    def step():
        columns(q, area, out, origin=(0, 1, 0))

    step()
    (source,) = tmp_path.glob("**/columns-*/source.cpp")
    text = step.explain().kernel(1, code=True)
    assert rows(text.partition("Generated code\n")[2]) == rows(source.read_text().strip())


def test_a_program_names_the_reduction_between_two_calls():
    q, flux = np.ones((8, 8, 2)), np.ones((8, 8, 2))

    @stencilgen.program
    def step():
        find_flux(q, flux, origin=(1, 0, 0))
        diffuse(flux, q, float(flux.max()), origin=(1, 1, 0))

    detail = step.explain().kernel("find_flux")
    assert re.search("`find_flux` at .* must run before the reduction at .*test_explain.py", detail)


def show(*arguments):
    return CliRunner().invoke(main, ["show", *map(str, arguments)], catch_exceptions=False)


def test_show_prints_the_report_and_writes_the_picture(tmp_path):
    result = show(f"{stencils.__file__}:columns", "--ir", "--svg", tmp_path / "columns.svg")
    assert (result.exit_code, result.stdout) == (0, columns.explain(ir=True) + "\n")
    assert (tmp_path / "columns.svg").read_text(encoding="utf-8") == columns._repr_svg_()


def test_show_takes_a_program_with_its_arguments(tmp_path):
    example = Path(__file__).parents[2] / "examples/bundle/heat.py"
    result = show(f"{example}:advance", "--code", "--svg", tmp_path / "plan.svg")
    assert re.search(r"Kernel \d: diffuse", result.stdout) and "Generated code" in result.stdout
    assert "repeat steps times" in (tmp_path / "plan.svg").read_text(encoding="utf-8")


def test_show_gives_a_programs_detail_on_request():
    target = f"{Path(__file__).parents[2]}/examples/bundle/heat.py:advance"
    short, full, one = (show(target, *options).stdout for options in ([], ["--full"], ["--kernel", "1"]))
    assert "What to do" in short and "Fusion" not in short
    assert full.startswith(short) and one.startswith("Kernel 1") and one in full
    assert "there is no kernel 9" in show(target, "--kernel", "9").stderr
    assert "is for programs" in show(f"{stencils.__file__}:diffuse", "--kernel", "1").stderr


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (stencils.__file__, "a name, as in model.py:diffuse"),
        (f"{stencils.__file__}:difuse", "There are: diffuse, columns"),
        (f"{stencils.__file__}:diffuse_definition", "a function cannot be shown"),
        ("missing.py:diffuse", "cannot import missing.py"),
    ],
)
def test_show_refuses_what_it_cannot_find(tmp_path, target, message):
    result = show(target, "--svg", tmp_path / "picture.svg")
    assert result.exit_code and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_show_writes_its_picture_over_no_other_kind_of_file(tmp_path):
    (source := tmp_path / "model.py").write_text("kept")
    assert "does not end in .svg" in show(f"{stencils.__file__}:diffuse", "--svg", source).stderr
    assert source.read_text() == "kept"
