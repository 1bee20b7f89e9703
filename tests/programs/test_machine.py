"""The plan machine's two interpreters, on the same instructions. Neither needs a GPU."""

import itertools

import numpy as np
import pytest

from stencilgen.building.executables import make_executable
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Call, Literal, Scalar
from stencilgen.ir.operators import FUNCTIONS_OF_TWO, OPERATORS, Family, evaluate
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Branch, Check, Compute, Leave, ProgramIR, Repeat
from stencilgen.ir.types import DType, Op
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.cpu_plan import Workspace
from stencilgen.runtime.plans.instructions import Interrupt
from stencilgen.runtime.plans.interpreter import Interpreter
from stencilgen.runtime.words import from_word

FLOATS, INTEGERS = (DType.FLOAT32, DType.FLOAT64), (DType.INT8, DType.INT64)
BINARY = {*FUNCTIONS_OF_TWO, Op.MIN, Op.MAX, Op.AND, Op.OR}


def in_cpp(plan):
    finish = make_executable(plan, Workspace(), True).run({}, [])
    return finish.status, finish.outputs


def in_python(plan):
    assembly = Assembly(plan)
    interpreter, words = Interpreter(assembly.code), assembly.registers.initial()
    reals, status = memoryview(words).cast("B").cast("d"), Interrupt.BETWEEN_TRIPS
    while status == Interrupt.BETWEEN_TRIPS:
        status = interpreter.resume(words, reals, [], None)
    return status, [from_word(words[assembly.registers.of(v)], v.dtype) for v in plan.program.outputs]


@pytest.fixture(params=[in_cpp, in_python])
def replay(request):
    with np.errstate(all="ignore"):
        yield lambda body, *outputs: request.param(
            LaunchPlan(ProgramIR("p", Device.CPU, (), (), outputs, body))
        )


def literals(*dtypes):
    values = {"b": (False, True), "i": (-128, -3, 0, 2, 127), "f": (-2.5, 0.0, 0.5, 3.0, np.inf, np.nan)}
    return [Literal(value, dtype) for dtype in dtypes for value in values[dtype.numpy.kind]]


def calls_of(op):
    family = OPERATORS[op].family
    if op is Op.CAST:
        return [Call(op, (x,), dtype) for x in literals(DType.BOOL, *INTEGERS) for dtype in DType]
    if op is Op.SELECT:
        pairs = itertools.product(literals(DType.BOOL), literals(*INTEGERS, *FLOATS))
        return [Call(op, (condition, x, literals(x.dtype)[0]), x.dtype) for condition, x in pairs]
    takes_integers = family in (Family.ARITHMETIC, Family.COMPARISON, Family.NUMERIC) and op is not Op.DIV
    dtypes = (DType.BOOL,) if family is Family.LOGICAL else FLOATS + INTEGERS * takes_integers
    dtypes = INTEGERS if family is Family.BITWISE else dtypes
    arity = 2 if family in (Family.ARITHMETIC, Family.COMPARISON, Family.BITWISE) or op in BINARY else 1
    is_test = family in (Family.COMPARISON, Family.CLASSIFIER)
    return [
        Call(op, operands, DType.BOOL if is_test else dtype)
        for dtype in dtypes
        for operands in itertools.product(literals(dtype), repeat=arity)
    ]


@pytest.mark.parametrize(
    "op", [op for op in Op if op not in (Op.STRAYS, Op.ATOMIC_ADD, Op.WITHIN_REACH, Op.NEARBY, Op.IF_SEEDED)]
)
def test_an_operator_gives_the_references_value(replay, op):
    steps = [Compute(Scalar(f"x{n}", call.dtype), call) for n, call in enumerate(calls_of(op))]
    _, outputs = replay(tuple(steps), *(step.result for step in steps))
    for step, output in zip(steps, outputs, strict=True):
        operands = [each.dtype.numpy.type(each.value) for each in step.value.args]
        expected = float(evaluate(op, operands, step.result.dtype))
        tolerance = 1e-6 if step.result.dtype is DType.FLOAT32 else 1e-14
        assert float(output) == pytest.approx(expected, rel=tolerance, nan_ok=True), step


@pytest.mark.parametrize(
    ("trips", "status", "total"), [(-1, 0, 0), (0, 0, 0), (1, 0, 3), (2, 0, 4), (9, 7, 6)]
)
def test_loops_branches_and_checks(replay, trips, status, total):
    count, is_small = Scalar("count", DType.INT64), Scalar("is_small", DType.BOOL)

    def test_below(limit):
        return Compute(is_small, Call(Op.LT, (count, Literal(limit, DType.INT64)), DType.BOOL))

    add_one = Compute(count, Call(Op.ADD, (count, Literal(1, DType.INT64)), DType.INT64))
    up_to_three = Repeat(None, (add_one, test_below(3), Branch(is_small, (), (Leave(),))))
    outer = Repeat(Literal(trips, DType.INT64), (up_to_three, test_below(6), Check(is_small, 7)))
    assert replay((outer,), count) == (status, [total])
