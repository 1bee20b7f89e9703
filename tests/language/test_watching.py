# ruff: noqa: F821, F841
"""`check=True`, and `print`."""

import inspect

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript, storage
from stencilgen.errors import ArgumentError, CheckError, GTScriptSyntaxError
from stencilgen.gtscript import Field
from tests.random_stencils.arrays import make_inputs
from tests.random_stencils.case import generate
from tests.random_stencils.check import imported, run_plainly

SHORT = "a: Field[float], out: Field[float], n: Field[int], v: Field[(float, (2,))], s: float"


def arguments(**changes):
    a = np.ones((3, 2, 3))
    a[2, 1, 1] = 0.0
    n = (a == 0).astype(int)
    return {"a": a, "out": np.zeros((3, 2, 3)), "n": n, "v": np.ones((3, 2, 3, 2)), "s": 2.0} | changes


def divide(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        ratio = 2.0 / a
        out = ratio[1, 0, 0] - 1.0


def test_a_fault_is_traced_to_its_line_and_no_array_changes(backend, run):
    given = arguments()
    with pytest.raises(CheckError) as caught:
        run(gtscript.stencil(backend, divide, check=True), given["a"], given["out"])
    assert caught.value.span.line == inspect.getsourcelines(divide)[1] + 2
    assert str(caught.value).split("\n")[1:] == [
        "    ratio = 2.0 / a",
        "            ^^^^^^^",
        "From there it reaches the output `out`. No array was changed.",
    ]
    assert caught.value.message == "at the point (2, 1, 1) of `ratio`, 2.0 / 0.0 is inf"
    assert not given["out"].any()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out = sqrt(a - 0.5) * 0.0", r"\(2, 1, 1\) of `out`, sqrt\(-0.5\) is nan"),
        ("out = exp(1000.0 * (1.0 - a))", r"exp\(1000.0\) is inf"),
        ("t = a / a\nout = 1.0 if t > 0 else 2.0", r"`t`, 0.0 / 0.0 is nan"),
        ("if a / a > 0:\n    out = 1.0", r"(?s)0.0 / 0.0 is nan.*reaches the `if` at"),
        ("t = 1.0 / a\nwhile t > 1.0:\n    t *= 0.5\nout = t", r"(?s)0.0 is inf.*reaches the `while` at"),
        ("out = int(1.0 / a)", r"1.0 / 0.0 is inf"),
        ("if a > 0:\n    t = 1\nout = t", r"\(2, 1, 1\) of `out`, `t` is read before it is set"),
        ("out = a[0, 0, 5 * n]", r"\(2, 1, 1\) of `out`, it reads level 6 of `a`, which has levels 0 to 2"),
        ("out[0, 0, -2 * n] = a", r"it writes level -1 of `out`"),
        ("out = v[0, 0, 0][2 * n]", r"it reads element \[2\] of `v`, which has the data dimensions \(2,\)"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*may be uninitialized")
def test_each_kind_of_fault_is_found(define, source_of, body, message):
    with pytest.raises(CheckError, match=message):
        define(source_of(body, "FORWARD", SHORT), check=True)(**arguments())


@pytest.mark.parametrize(
    "body",
    [
        "t = 1.0 / a\nout = t if a != 0 else 0.0",
        "out = 1.0 / a\nif a == 0:\n    out = 0.0",
        "out = min(1.0 / a, 5.0) + exp(-1.0 / a)",
        "t = a / a\nif isnan(t):\n    t = 0.0\nout = t",
        "if a != 0 and a / a > 0:\n    out = 1.0",
        "if a > 0:\n    t = 1\nout = t if a > 0 else 0",
        "out = a[0, 0, 5 * n] if n == 0 else 0.0",
        "out = a if a > 0 else math.nan",
    ],
)
@pytest.mark.filterwarnings("ignore:.*may be uninitialized")
def test_what_does_no_harm_is_let_through(define, source_of, body):
    results = [arguments(), arguments()]
    for check, given in zip((True, False), results, strict=True):
        define(source_of(body, "FORWARD", SHORT), check=check)(**given)
    np.testing.assert_array_equal(results[0]["out"], results[1]["out"])


def test_bad_inputs_are_named(define, source_of):
    stencil = define(source_of("out = s * a[1, 0, 0]", parameters=SHORT), check=True)
    with pytest.raises(CheckError, match="`s` is nan"):
        stencil(**arguments(s=np.nan))
    (given := arguments())["a"][0] = np.nan
    stencil(**given)
    given["a"][2, 0, 1] = -np.inf
    with pytest.raises(CheckError, match=r"\(1, 0, 1\) of `out`, the input `a\[1, 0, 0\]` is -inf"):
        stencil(**given)


def test_one_setting_checks_programs_and_unset_storage(monkeypatch):
    def step(stencil, a, out):
        for _ in range(2):
            stencil(a, out)
            a[...] = a - 1.0

    program = stencilgen.program(step)
    program(gtscript.stencil("dace:cpu", divide), np.ones((3, 2, 2)), np.zeros((3, 2, 2)))
    monkeypatch.setenv("STENCILGEN_CHECK", "1")
    checked = gtscript.stencil("dace:cpu", divide)
    with pytest.raises(CheckError, match=r"2\.0 / 0\.0"):
        program(checked, np.ones((3, 2, 2)), out := np.zeros((3, 2, 2)))
    assert (out[:2] == 1).all()
    with pytest.raises(CheckError, match="the input `a` is nan"):
        checked.freeze(origin={"a": (0, 0, 0), "out": (0, 0, 0)}, domain=(2, 2, 2))(
            a=storage.empty((3, 2, 2)), out=out
        )
    monkeypatch.setenv("STENCILGEN_CHECK", "yes")
    with pytest.raises(ArgumentError, match="STENCILGEN_CHECK"):
        gtscript.stencil("dace:cpu", divide)


@pytest.mark.filterwarnings("ignore:(?s).*may be uninitialized")
def test_random_stencils_are_reported_whenever_an_output_turns_bad():
    reported = 0
    for case in map(generate, range(60)):
        with imported(case.source) as module:
            try:
                plain, checked = (
                    gtscript.stencil("numpy", module.definition, check=on, **module.OPTIONS)
                    for on in (False, True)
                )
                inputs = make_inputs(case, call := case.calls[0], plain)
                for array in (each for each in inputs.arrays.values() if each.dtype.kind == "f"):
                    array.flat[case.seed % array.size] = np.nan
                results = run_plainly(plain, call, inputs)
            except stencilgen.errors.GTError:
                continue
            try:
                run_plainly(checked, call, inputs)
            except CheckError:
                reported += 1
            else:
                assert all(
                    (np.isfinite(r) | ~np.isfinite(inputs.arrays[n])).all() for n, r in results.items()
                )
    assert reported


def test_print_shows_a_regions_points(backend, run, capsys):
    @gtscript.stencil(backend)
    def shown(a: Field[float], v: Field[(np.float32, (2,))], out: Field[float]):
        with computation(FORWARD), interval(1, None):
            out = out[0, 0, -1] + a
            with horizontal(region[I[-1], J[-1]]):
                if a > 0:
                    print("{sum}:", out, f"{a / 3:.2f}%", v, K)

    given = arguments()
    for _ in range(2):
        run(shown, given["a"], np.full((3, 2, 3, 2), 0.1, np.float32), given["out"])
    line = inspect.getsourcelines(shown.definition_func)[1] + 6
    assert capsys.readouterr().out == f"test_watching.py:{line} (2, 1, 2): {{sum}}: 1.0 0.33% 0.1 0.1 2\n" * 2
    assert given["out"][0, 0].tolist() == [0, 1, 2]


def test_only_compiled_backends_need_a_region(define, source_of, capsys):
    source = source_of("print(a)", parameters="a: Field[float]")
    define(source, "debug")(np.arange(4.0).reshape(2, 1, 2))
    printed = [line.split(" ", 1)[1] for line in capsys.readouterr().out.splitlines()]
    assert printed == ["(0, 0, 0): 0.0", "(1, 0, 0): 2.0", "(0, 0, 1): 1.0", "(1, 0, 1): 3.0"]
    with pytest.raises(GTScriptSyntaxError, match="must be in a region"):
        define(source, "dace:cpu")


@pytest.mark.parametrize(
    "body", ["print(a, sep='')", "print(f'{a:d}')", "print(f'{a:{n}}')", "out = print(a)"]
)
def test_mistakes_in_print(define, source_of, body):
    with pytest.raises(GTScriptSyntaxError, match="print"):
        define(source_of(body))
