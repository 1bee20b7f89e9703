"""Races and reads of nothing, each beside a like stencil that is legal."""

import warnings

import numpy as np
import pytest

from stencilgen.errors import GTScriptSyntaxError as Syntax
from stencilgen.errors import IllegalStencilError as Illegal

ALL = "with computation(PARALLEL), interval(...):"
UP = "with computation(FORWARD), interval(1, None):"
NEVER = f"t: Field[float]\n{ALL}"
SELF = "Self-assignment with offset in I or J is illegal. `{}` reads its neighbours"
SIDEWAYS = "Illegal write and read with horizontal offset: `{}` is read at an offset in the {} that writes it"
HALO = "Found non-zero read extent on written fields: `out` is written, and needed in the halo"
LEVELS = "`{}`: cannot write and read with {} in PARALLEL"
VARIABLE = "`VariableKOffset` and/or `AbsoluteKIndex`"
UNSET = "`t` is read where nothing assigns it"
NO_ORDER = "Write the result to another field"

ILLEGAL = {
    "field reads its neighbour": (f"{ALL}\n out = «out[1, 0, 0]»", SELF.format("out"), NO_ORDER),
    "temporary reads its neighbour": (f"{ALL}\n t = a\n t += «t[J - 1]»", SELF.format("t"), NO_ORDER),
    "read, then write": (
        f"{ALL}\n t = «out[1, 0, 0]»\n out = t",
        SIDEWAYS.format("out", "interval"),
        NO_ORDER,
    ),
    "older temporary": (
        f"{ALL}\n t = a\n{ALL}\n t = 2 * a\n out = «t[0, 1, 0]»",
        SIDEWAYS.format("t", "interval"),
        NO_ORDER,
    ),
    "loop": (
        f"{ALL}\n t = a\n while on:\n  t = a\n  out = «t[1, 0, 0]»",
        SIDEWAYS.format("t", "loop"),
        NO_ORDER,
    ),
    "output in a later halo": (f"{ALL}\n out = a\n{ALL}\n n = «out[1, 0, 0]»", HALO, "split the stencil"),
    "output in the halo through a temporary": (f"{ALL}\n t = «out»\n out = t[1, 0, 0]", HALO, "second field"),
    "output shifted through an earlier copy": (
        f"{ALL}\n t = «out»\n{ALL}\n out = t[-1, 0, 0] - t[0, 1, 0]",
        HALO,
        "second field",
    ),
    "loop that writes an output and a halo": (
        f"{ALL}\n t = a\n while t < 1:\n  t += 1\n  «out» = t\n n = t[1, 0, 0]",
        HALO,
        "second field",
    ),
    "halo that grows with each level": (
        f"{UP}\n t = a\n u = «t[1, 0, -1]»\n t = u\n out = t",
        "Illegal write and read with horizontal offset: `t` depends on its neighbours at earlier levels",
        "wider halo",
    ),
    "levels of an output": (f"{ALL}\n out = «out[0, 0, 1]»", LEVELS.format("out", "k-offsets"), "FORWARD"),
    "levels of a temporary": (f"{ALL}\n t = a\n t = «t[K + 1]»", LEVELS.format("t", "k-offsets"), "second"),
    "variable level": (f"{ALL}\n out = «out[0, 0, n]»", LEVELS.format("out", VARIABLE), "FORWARD"),
    "absolute level": (f"{ALL}\n out = «out.at(K=0)»", LEVELS.format("out", VARIABLE), "FORWARD"),
    "below the bottom": (
        f"{ALL}\n t = a\n{ALL}\n out = «t[0, 0, -1]»",
        "the temporary `t` is read below level 0",
        "no halo in K",
    ),
    "above the top": (
        f"{ALL}\n t = a\n{UP}\n out = «t[0, 0, 1]»",
        "the temporary `t` is read above the top level",
        "interval of its own",
    ),
    "written above the top": (
        f"{UP}\n «t[0, 0, 1]» = a",
        "the temporary `t` is written above the top level",
        "no halo in K",
    ),
    "level that is never set": (
        f"{UP}\n t = a\nwith computation(PARALLEL), interval(0, 1):\n out = «t»",
        UNSET,
        "starts out undefined",
    ),
    "column that is never set": (
        f"{ALL}\n with horizontal(region[0, :]): t = a\n with horizontal(region[1, :]): out = «t»",
        UNSET,
        "levels and columns",
    ),
    "level that is never set, at an offset": (
        "with computation(FORWARD), interval(0, 1):\n t = a\n"
        "with computation(FORWARD), interval(0, 1):\n out = «t[0, 0, 2]»",
        UNSET,
        "Assign it",
    ),
    "row beyond the domain that is never set": (
        f"{ALL}\n with horizontal(region[:, J[-1]]): t = a\n"
        " with horizontal(region[:, J[0]]): out = «t[0, -1, 0]»",
        UNSET,
        "levels and columns",
    ),
    "declared and never set": (f"t: Field[float]\n{ALL}\n out = «t»", UNSET, "Assign it"),
    "never set, and used in a branch": (f"{NEVER}\n if on: out = «t»", UNSET, "Assign it"),
    "never set, and decides a branch": (f"{NEVER}\n if «t» > 0: out = a", UNSET, "Assign it"),
    "never set, and ends a loop": (f"{NEVER}\n while «t» > out: out += 1", UNSET, "Assign it"),
    "never set, and used by a neighbour": (f"{NEVER}\n u = «t»\n{ALL}\n out = u[1, 0, 0]", UNSET, "Assign"),
    "overwritten in one row only": (
        f"{NEVER}\n out = «t»\n with horizontal(region[0, :]): out = a",
        UNSET,
        "Assign it",
    ),
    "level below a sweep": (f"{UP}\n t = a\n out = «t[0, 0, -1]»", f"{UNSET}, at level 0", "argument"),
    "level above a sweep": (
        "with computation(BACKWARD), interval(0, -1):\n t = a\n out = «t[0, 0, 1]»",
        f"{UNSET}, at level -1",
        "Assign it",
    ),
    "level ahead of a sweep": (
        "with computation(FORWARD), interval(0, -1):\n t = a\n out = «t[0, 0, 1]»",
        UNSET,
        "Assign it",
    ),
    "sum with no start, used at the top": (
        f"t: Field[float]\n{UP}\n t = «t[0, 0, -1]» + a\n"
        "with computation(PARALLEL), interval(-1, None):\n out = t",
        f"{UNSET}, at level 0",
        "Assign it",
    ),
    "fixed level left out": (f"{UP}\n t = a\n{ALL}\n out = «t.at(K=0)»", UNSET, "Assign it"),
    "lowest level left out": (f"{UP}\n t = a\n{ALL}\n out = «t»", f"{UNSET}, at level 0", "Assign it"),
}
LEGAL = {
    "new temporary read sideways": f"{ALL}\n t = a\n out = t[1, 0, 0]",
    "older temporary, not written again": f"{ALL}\n t = a\n{ALL}\n out = t[1, 0, 0]",
    "levels in a one-level interval": "with computation(PARALLEL), interval(-1, None):\n out = out[0, 0, -1]",
    "levels in a sweep": f"{UP}\n out = out[0, 0, -1] + out.at(K=0)",
    "levels of an earlier computation": f"{ALL}\n t = a\n{UP}\n out = t[0, 0, -1]",
    "level that is set on a short column": (
        "with computation(PARALLEL), interval(0, 1):\n t = a\n"
        "with computation(PARALLEL), interval(-1, None):\n out = t"
    ),
    "column that is set on a narrow domain": (
        f"{ALL}\n with horizontal(region[I[0], :]): t = a\n with horizontal(region[I[-1], :]): out = t"
    ),
    "every branch assigns": f"{ALL}\n if on: t = a\n elif s > 0: t = s\n else: t = 0.0\n out = t",
    "read in the branch that assigns": f"{ALL}\n if on:\n  t = a\n  out = t",
    "input read sideways in a region": f"{ALL}\n with horizontal(region[0, :]): out = a[1, 0, 0]",
    "sweep that starts from an earlier level": (
        f"with computation(FORWARD), interval(0, 1):\n t = a\n{UP}\n t = t[0, 0, -1] + a\n out = t"
    ),
    "fixed level that is set": f"{UP}\n t = a\n{ALL}\n out = t.at(K=1)",
    "sweep that writes ahead": (
        "with computation(FORWARD), interval(0, 1):\n t = a\n"
        "with computation(FORWARD), interval(0, -1):\n out = t\n t[0, 0, 1] = a"
    ),
    "levels that are set on a column of known height": (
        f"with computation(PARALLEL), interval(0, 79):\n t = a\n{ALL}\n out = t"
    ),
}


@pytest.mark.parametrize("case", ILLEGAL)
def test_illegal(refused, source_of, case):
    text, message, hint = ILLEGAL[case]
    refused(source_of(text, order=None), Illegal, message, hint)


@pytest.mark.parametrize("case", LEGAL)
def test_legal(define, source_of, case):
    with warnings.catch_warnings(action="error"):
        stencil = define(source_of(LEGAL[case], order=None))
    assert stencil.field_info["out"].access & 2


def test_offset_in_a_region_on_a_name_assigned_outside(refused, source_of):
    source = source_of("t = a\nwith horizontal(region[0, :]): out = «t[1, 0, 0]»")
    message = "`t` is written before being referenced with an offset in a horizontal region"
    refused(source, Syntax, message, "before the region")


def test_race_inside_a_function_shows_the_call(refused, source_of):
    source = source_of("out = ddx(out)").replace("f[1, 0, 0]", "«f[1, 0, 0]»")
    error = refused(source, Illegal, SIDEWAYS.format("out", "interval"), NO_ORDER)
    assert "    out = ddx(out)\n          ^^^^^^^^\n" in str(error)


def test_temporary_that_only_some_branches_assign(define, source_of):
    source = source_of("if on: t = a\nout = t\nout += t")
    with pytest.warns(UserWarning) as caught:
        stencil = define(source)
    (warning,) = caught
    assert str(warning.message) == (
        "`t` may be uninitialized: only some branches assign it. Give it a value before the `if`."
    )
    assert warning.filename == stencil.definition_func.__code__.co_filename
    assert source.split("\n")[warning.lineno - 1].strip() == "out = t"


def test_unset_values_that_reach_no_output(define, source_of, backend, run, noise):
    text = f"""\
never: Field[float]
{ALL}
 value = a
 with horizontal(region[I[0], :]):
  doubled = 2.0 * a
  value = doubled
 with horizontal(region[I[0] + 1, :]):
  value = doubled + a
  value = 3.0 * a
 unused = never[1, 0, 0]
 if never > 0: unused = a
 out = never
 if HALF > 1: value = never
 maybe = never
 if a > 0: maybe = a
 out = value + (maybe if a > 0 else 0.0)
{UP}
 t = a
 below = t[0, 0, -1]
 if K > 1: out += t[0, 0, -1]
with computation(PARALLEL), interval(2, None):
 out += below"""
    with warnings.catch_warnings(action="ignore"):
        stencil = define(source_of(text, None, "a: Field[float], out: Field[float]"), backend)
    a, out = noise(4, 3, 5), np.zeros((4, 3, 5))
    run(stencil, a, out)
    expected = a * np.array([2.0, 3.0, 1.0, 1.0])[:, None, None] + np.maximum(a, 0)
    expected[..., 2:] += 2 * a[..., 1:-1]
    np.testing.assert_allclose(out, expected, rtol=1e-14, atol=1e-14)
