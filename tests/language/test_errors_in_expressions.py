"""Each mistake in an expression, in a stencil and two calls deep."""

import pytest

from stencilgen.errors import GTScriptDataTypeError as DataType
from stencilgen.errors import GTScriptDefinitionError as Definition
from stencilgen.errors import GTScriptSymbolError as Symbol
from stencilgen.errors import GTScriptSyntaxError as Syntax
from stencilgen.errors import IllegalStencilError as Illegal

NO_OPERATOR = "GTScript does not have this operator"
NO_EXPRESSION = "GTScript does not have this kind of expression"
NO_SLICES = "GTScript does not have slices"
AT = "`.at` takes the keyword `K`, then optionally `ddim`"
BOUNDS = "Data index out of bounds."
BOOLS = "arithmetic on bools alone has no meaning"
VALUES = "Only bools, ints and floats"

NAMES = [
    ("«missing»", Symbol, "unknown name `missing`", "Make it a parameter"),
    ("«missing.x»", Symbol, "unknown name `missing`", "Make it a parameter"),
    ("«ORDER»", Symbol, "unknown name `ORDER`", "Add `from __externals__ import ORDER`"),
    ("«math.tau2»", Definition, "`math.tau2` does not exist", "spelling"),
    ("«a.shape»", Syntax, "`a.shape` is not a value", "`.at(K=n)`"),
    ("«table.A»", Syntax, "`table.A` is not a value", "`.A[n]`"),
    ("«NOTHING»", Definition, "`NOTHING` is None, where a number is needed", VALUES),
    ("«TEXT»", Definition, "`TEXT` has the type str, where a number is needed", VALUES),
    ("«ITEMS»[0]", Definition, "`ITEMS` has the type list, where a number is needed", "GlobalTable"),
    ("«ddx»", Definition, "`ddx` has the type function, where a number is needed", VALUES),
    ("«'x'»", Definition, "`'x'` has the type str, where a number is needed", VALUES),
    ("«2j»", Definition, "`2j` has the type complex, where a number is needed", VALUES),
    ("«BYTE»", DataType, "`BYTE` has the unsupported type uint8", "bool, int8"),
    ("«HUGE»", DataType, "`HUGE` does not fit in int64", "as a float"),
    ("«-9223372036854775809»", DataType, "`-9223372036854775809` does not fit in int64", "as a float"),
]
OPERATORS = [
    ("«on & on»", Syntax, NO_OPERATOR, "`a and b`"),
    ("«on | on»", Syntax, NO_OPERATOR, "`a or b`"),
    ("«a ^ 2»", Syntax, NO_OPERATOR, "`a ** b`"),
    ("«~on»", Syntax, NO_OPERATOR, "`not a`"),
    ("«n << 1»", Syntax, NO_OPERATOR, "+ - * / // % **"),
    ("«a is a»", Syntax, NO_OPERATOR, "__INLINED"),
    ("«a is None»", Syntax, NO_OPERATOR, "__INLINED"),
    ("«n in (1, 2)»", Syntax, NO_OPERATOR, "comparisons"),
    ("1 + «(a, a)»", Syntax, "GTScript does not have a tuple inside an expression", "Use fields"),
    ("«[a]»", Syntax, NO_EXPRESSION, "Use fields"),
    ("«lambda: a»", Syntax, NO_EXPRESSION, "Use fields"),
    ("(«t := a»)", Syntax, NO_EXPRESSION, "Use fields"),
    ("«on + on»", Illegal, BOOLS, "`int(...)`"),
    ("«-on»", Illegal, BOOLS, "`not`"),
    ("«mod(on, on)»", Illegal, BOOLS, "`int(...)`"),
    ("not «a»", Illegal, "an operand of `not` must be a bool, not float64", "`x != 0`"),
    ("on and «n»", Illegal, "an operand of `and` must be a bool, not int64", "`x != 0`"),
    ("1 if «a» else 2", Illegal, "a condition must be a bool, not float64", "`x != 0`"),
]
CALLS = [
    ("«sine»(a)", Symbol, "unknown function `sine`", "@gtscript.function"),
    ("«plain»(a)", Syntax, "`plain` cannot be called here", "@gtscript.function"),
    ("«np.sqrt»(a)", Syntax, "`np.sqrt` cannot be called here", "bare names"),
    ("«a»(1, 0, 0)", Syntax, "`a` cannot be called here", "bare names"),
    ("1 if «__INLINED»(True) else 2", Syntax, "`__INLINED` is not a value", "whole condition"),
    ("«compile_assert»(True)", Syntax, "`compile_assert` is not a value", "line of its own"),
    ("«interval»(0, 1)", Syntax, "`interval` is not a value", "`with`"),
    ("«mod(a, s, 0)»", Syntax, "`mod` takes 2 positional arguments", "just that"),
    ("«sin(x=a)»", Syntax, "`sin` takes 1 positional argument", "without keywords"),
    ("«float32()»", Syntax, "`float32` takes 1 positional argument", "without keywords"),
    ("«ddx()»", Syntax, "wrong arguments for `ddx`: missing a required argument: 'f'", "It is defined at"),
    ("«ddx(a, a)»", Syntax, "wrong arguments for `ddx`: too many positional arguments", "It is defined at"),
    ("ddx(«*a»)", Syntax, "GTScript does not have `*` and `**` arguments", "one by one"),
    ("ddx(«**a»)", Syntax, "GTScript does not have `*` and `**` arguments", "one by one"),
    ("1 + «both(a)»", Syntax, "`both` returns 2 values, inside an expression", "Unpack them"),
]
OFFSETS = [
    ("a[«1:», 0, 0]", Syntax, NO_SLICES, "one point"),
    ("a[«...»]", Syntax, NO_SLICES, "one point"),
    ("s[«:»]", Syntax, NO_SLICES, "one point"),
    ("v.A[«:»]", Syntax, NO_SLICES, "one point"),
    ("«a[1]»", Syntax, "`a` has the axes I, J, K, but is given 1 offset", "each axis"),
    ("«surface[0, 0, 0]»", Syntax, "`surface` has the axes I, J, but is given 3 offsets", "each axis"),
    ("«HALF[0, 0, 0]»", Syntax, "`HALF` is not a field", "Drop the subscript"),
    ("«(a + a)[1, 0, 0]»", Syntax, "only a field takes a subscript", "temporary"),
    ("a[«n», 0, 0]", Syntax, "an offset in I must be known at compile time, and `n` is not", "a literal"),
    (
        "a[0, «seven()», 0]",
        Syntax,
        "an offset in J must be known at compile time, and `seven()` is not",
        "reach",
    ),
    ("a[«HALF», 0, 0]", Syntax, "an offset in I must be an integer, not 0.5", "whole number"),
    ("a[0, 0, «True»]", Syntax, "an offset in K must be an integer, not True", "whole number"),
    ("a[«HUGE», 0, 0]", Syntax, "an offset in I is too large", "16,777,216"),
    ("a[«1 / 0», 0, 0]", Syntax, "an offset in I cannot be evaluated: division by zero", "operands"),
    ("a[«9**9**9», 0, 0]", Syntax, "an offset in I cannot be evaluated: the power is too large", "operands"),
    ("a[«PAIR[0.5]», 0, 0]", Syntax, "this subscript is not allowed in an offset in I", "name of its own"),
    ("a[«TEXT», 0, 0]", Definition, "`TEXT` has the type str, which cannot be frozen", "Freeze numbers"),
    ("a[0, 0, «s»]", Illegal, "a K offset must be an integer, not float64", "`int(...)`"),
    ("a[«0», 0, K - 1]", Syntax, "axis offsets cannot be mixed with plain ones", "Write either"),
    ("a[J + 1, «I + 1»]", Syntax, "axis I is out of order", "in order, once"),
    ("a[I + 1, «I»]", Syntax, "axis I is out of order", "in order, once"),
    ("surface[«K + 1»]", Syntax, "`surface` has no K axis", "own axes"),
    ("a[K + «n»]", Syntax, "a shift along an axis must be known at compile time, and `n` is not", "literal"),
    (
        "a[«I + 0.5»]",
        Syntax,
        "a shift along an axis cannot be evaluated: a position on an axis must be an integer, not 0.5",
        "`I + 1`",
    ),
    ("«a.at(1)»", Syntax, AT, "`a.at(K=n)`"),
    ("«v.at(ddim=[0], K=1)»", Syntax, AT, "`v.at(K=n, ddim=[0])`"),
    ("«a.at(K=K)»", Syntax, "`.at(K=K)` is the current level", "`a` alone"),
    ("«surface.at(K=0)»", Illegal, "`surface` has no K axis", "`surface` alone"),
    ("a.at(K=«0.5»)", Illegal, "a level must be an integer, not float64", "`int(...)`"),
    ("v.at(K=0, ddim=«1»)", Syntax, "`ddim` must be a list of data indices", "`ddim=[0]`"),
]
DATA_DIMENSIONS = [
    ("«table»", Syntax, "`table` is a table, and has no offsets", "`table.A[n]`"),
    ("«table[1]»", Syntax, "`table` is a table, and has no offsets", "`table.A[n]`"),
    ("«m.A[0]»", Syntax, "`m` has 2 data dimensions, but is given 1 subscript", "each data dimension"),
    ("«a[0, 0, 0][0]»", Syntax, "`a` has 0 data dimensions, but is given 1 subscript", "one index"),
    ("v.A[«2»]", Syntax, BOUNDS, "It is 2; use 0 to 1."),
    ("v[0, 0, 0][«-1»]", Syntax, BOUNDS, "It is -1; use 0 to 1."),
    ("v.A[«int64(2)»]", Syntax, BOUNDS, "It is 2"),
    ("v.A[«seven()»]", Syntax, BOUNDS, "It is 7"),
    ("v.A[«s»]", Illegal, "a data index must be an integer, not float64", "`int(...)`"),
    ("ddx(«2 * v»)", Syntax, "this value has the data dimensions (2,), where one number is needed", "Pick"),
    ("«v + m»", Syntax, "data dimensions (2,) and (2, 3) do not agree", "Index one"),
    ("«v.T»", Syntax, "`.T` needs two data dimensions", "matrix"),
    ("«m @ v»", Syntax, "`@` cannot multiply data dimensions (2, 3) and (2,)", "(n, m)"),
]
MISTAKES = pytest.mark.parametrize(
    ("expression", "kind", "message", "hint"),
    [pytest.param(*case, id=case[0]) for case in NAMES + OPERATORS + CALLS + OFFSETS + DATA_DIMENSIONS],
)


@MISTAKES
def test_in_a_stencil(refused, source_of, expression, kind, message, hint):
    refused(source_of(f"out = {expression}"), kind, message, hint, externals={"ORDER": 2})


@MISTAKES
def test_in_a_nested_function(refused, source_of, expression, kind, message, hint):
    names = "a, n, surface, v, m, table, s, on"
    functions = f"""
        @gtscript.function
        def inner({names}):
            return {expression}

        @gtscript.function
        def outer({names}):
            return 2 * inner({names})
    """
    source = source_of(f"out = outer({names})", before=functions)
    error = refused(source, kind, message, hint, externals={"ORDER": 2})
    file, lines = error.span.file, source.split("\n")
    first, second = (lines.index(line) + 1 for line in lines if line.endswith(f"({names})"))
    assert str(error).split("\n")[3:-1] == [
        f"called from {file}:{first}:16",
        f"    return 2 * inner({names})",
        f"               ^^^^^^{'^' * len(names)}^",
        f"called from {file}:{second}:15",
        f"    out = outer({names})",
        f"          ^^^^^^{'^' * len(names)}^",
    ]
