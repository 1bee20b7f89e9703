"""Each mistake at the top level of a stencil."""

import pytest

from stencilgen.errors import GTScriptSyntaxError as Syntax
from stencilgen.errors import IllegalStencilError as Illegal

USAGE = "Write `with computation(PARALLEL), interval(...):`"
OUTSIDE = "this statement is outside any computation"
LEVEL = "`interval(level)` needs a level of 0 or more"
ORDER = "the intervals are not in order of execution"

STRUCTURE = [
    ("«out = a»", OUTSIDE, USAGE),
    ("«return»", OUTSIDE, USAGE),
    ("«if on:»\n    with computation(PARALLEL), interval(...): out = a", OUTSIDE, "`if __INLINED(...)`"),
    ("with computation(PARALLEL): «out = a»", "this statement is outside any interval", USAGE),
    ("«with interval(...): out = a»", "this `with` has no `computation`", USAGE),
    ("with «open('f')»: out = a", "`open('f')` is not allowed in this `with`", USAGE),
    ("with «computation», interval(...): out = a", "`computation` is not allowed in this `with`", USAGE),
    (
        "with computation(FORWARD), interval(0), «interval(1)»: out = a",
        "`interval(1)` is not allowed in this `with`",
        USAGE,
    ),
    (
        "with computation(FORWARD) as «c», interval(0): out = a",
        "`with ... as` is not allowed in GTScript",
        USAGE,
    ),
    (
        "«with computation(FORWARD), horizontal(region[:, :]): out = a»",
        "`horizontal` needs an `interval` on its line",
        USAGE,
    ),
    (
        "with computation(FORWARD):\n    «with horizontal(region[:, :]): out = a»",
        "this `with` has no `interval`",
        USAGE,
    ),
    ("with «computation()», interval(...): out = a", "wrong arguments for `computation`", "(PARALLEL)"),
    ("with «computation(2)», interval(...): out = a", "`2` is not an order", "(BACKWARD)"),
    ("with «computation('FORWARD')», interval(...): out = a", "`'FORWARD'` is not an order", "(FORWARD)"),
    ("«a»: float = 0", "`a` is already defined", "another name"),
    ("t: «Field[IJ, float]» = 0", "a temporary declared here must have the axes IJK", "inside a FORWARD"),
    ("t: float = «2 * s»", "a temporary's first value must be a constant", "in a computation"),
]
INTERVALS = [
    ("«interval()»", Syntax, "wrong arguments for `interval`", "`interval(start, end)`"),
    ("«interval(0, 1, 2)»", Syntax, "wrong arguments for `interval`", "`interval(start, end)`"),
    ("«interval(0, stop=2)»", Syntax, "wrong arguments for `interval`", "`interval(start, end)`"),
    ("«interval(0, start=2)»", Syntax, "wrong arguments for `interval`", "`interval(start, end)`"),
    ("interval(«None», 2)", Syntax, "an interval cannot start at None", "lowest level is 0"),
    ("«interval(0, 0)»", Syntax, "the interval is empty", "exclusive"),
    ("«interval(-1, -2)»", Syntax, "the interval is empty", "exclusive"),
    (
        "«interval(-2, 1)»",
        Syntax,
        "the interval starts from the top but ends at a level counted from the bottom",
        "negative number or None",
    ),
    ("«interval(K[0] - 1, 2)»", Syntax, "the interval lies outside the domain", "K[0] to K[-1]"),
    ("«interval(0, TOP + 2)»", Syntax, "the interval lies outside the domain", "K[0] to K[-1]"),
    ("interval(«-1»)", Syntax, LEVEL, "`interval(-1, None)`"),
    ("interval(«None»)", Syntax, LEVEL, "`interval(...)`"),
    ("interval(0, «HALF»)", Syntax, "a bound must be an integer, not 0.5", "whole number"),
    ("interval(«EDGE», None)", Syntax, "a position in J is given for K", "K[0] or K[-1]"),
    ("interval(0, «n»)", Illegal, "`n` has a K axis, so it cannot bound an interval", "IJ field"),
    ("interval(0, «on»)", Illegal, "an interval's bound must be a number, not a bool", "`int(...)`"),
    ("interval(0, «surface[1, 0]»)", Syntax, "this cannot bound an interval", "IJ temporary"),
    ("interval(0, «surface + K»)", Syntax, "this cannot bound an interval", "IJ temporary"),
    ("interval(0, «ddx(s)»)", Syntax, "this cannot bound an interval", "IJ temporary"),
]
SEQUENCES = [
    ("FORWARD", "0, 2", "1, None", "Overlapping intervals", "one interval only"),
    ("PARALLEL", "...", "-1, None", "Overlapping intervals", "one interval only"),
    ("BACKWARD", "-2, None", "0, -1", "Overlapping intervals", "one interval only"),
    ("FORWARD", "1, None", "0, 1", ORDER, "from level 0 up"),
    ("PARALLEL", "-1, None", "0, -1", ORDER, "from level 0 up"),
    ("BACKWARD", "0, -1", "-1, None", ORDER, "from the top down"),
]


@pytest.mark.parametrize(("text", "message", "hint"), STRUCTURE, ids=[case[0] for case in STRUCTURE])
def test_structure(refused, source_of, text, message, hint):
    refused(source_of(text, order=None), Syntax, message, hint)


@pytest.mark.parametrize(("text", "kind", "message", "hint"), INTERVALS, ids=[case[0] for case in INTERVALS])
def test_interval(refused, source_of, text, kind, message, hint):
    refused(source_of(f"with computation(FORWARD), {text}: out = a", order=None), kind, message, hint)


@pytest.mark.parametrize(("order", "first", "second", "message", "hint"), SEQUENCES)
def test_sequence_of_intervals(refused, source_of, order, first, second, message, hint):
    text = f"""
        with computation({order}):
            with interval({first}): out = a
            with «interval({second})»: out = a
    """
    refused(source_of(text, order=None), Syntax, message, hint)
