"""Runs launch plans on the NumPy backend, so that many derivatives can be checked without a compiler."""

import collections
import contextlib
import functools
from unittest import mock

import numpy as np

from stencilgen.api.whole_calls import calls_of
from stencilgen.compiler.compose import compose
from stencilgen.ir import program as ir
from stencilgen.ir.launches import Copies, Graph, Launch
from stencilgen.ir.nodes import Call, Literal
from stencilgen.ir.operators import evaluate
from stencilgen.ir.types import Op
from stencilgen.reference.memory import Located
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.plans.executable import Finish
from stencilgen.runtime.plans.library_calls import borrowed_array
from stencilgen.runtime.runners.reference import ReferenceRunner

_REDUCTIONS = {Op.ADD: np.sum, Op.MIN: np.min, Op.MAX: np.max}
launches = collections.Counter()
"""How often each kernel has run, by its name."""


class _Left(Exception):
    pass


class _Stopped(Exception):
    pass


@contextlib.contextmanager
def interpreted_plans():
    calls_of.cache_clear()
    launches.clear()
    with mock.patch("stencilgen.programs.running.compiled.make_executable", InterpretedPlan):
        yield
    calls_of.cache_clear()


@functools.lru_cache(maxsize=256)
def _runner(spec):
    return ReferenceRunner(Interface(compose(spec)), is_interpreted=False)


class InterpretedPlan:
    """Stands in for a plan's executable. Its local arrays share memory as planned, and start as NaN."""

    def __init__(self, plan, *_):
        self.plan, self.program = plan, plan.program

    def run(self, addresses, inputs, link, is_profiled, watcher):
        buffers, sizes = self.program.buffers, collections.Counter()
        local = [slot for slot in self.plan.slots() if buffers[slot].role is ir.Role.LOCAL]
        for slot in local:
            sizes[buffers[slot].memory] = max(sizes[buffers[slot].memory], buffers[slot].bytes)
        blocks = {memory: np.full(size + 8, 255, np.uint8) for memory, size in sizes.items()}
        self.addresses = {slot: blocks[buffers[slot].memory].ctypes.data for slot in local} | addresses
        self.first = {slot: slot for slot in self.addresses}
        self.values, self.watcher = dict(zip(self.program.inputs, inputs, strict=True)), watcher
        try:
            with np.errstate(all="ignore"):
                self.steps(self.program.body)
        except _Stopped as stopped:
            return self.finish(stopped.args[0], self.program.outputs)
        return self.finish(0, self.program.outputs)

    def finish(self, status, variables):
        return Finish(status, self.first, [self.value(each).item() for each in variables])

    def array(self, view, is_complex=False):
        buffer, start = self.program.buffers[view.slot], self.addresses[self.first[view.slot]]
        return borrowed_array(ir.LibraryArray(view, is_complex), buffer, start, self.program.device)

    def value(self, expr):
        if isinstance(expr, Call):
            return evaluate(expr.op, list(map(self.value, expr.args)), expr.dtype)
        return expr.dtype.numpy.type(expr.value if isinstance(expr, Literal) else self.values.get(expr, 0))

    def steps(self, body):
        for step in body:
            match step:
                case Graph(tasks):
                    self.steps(task.work for task in tasks if task.work)
                case Launch(spec, operands, scalars):
                    self.launch(spec, operands, scalars)
                case Copies(copies):
                    self.steps(copies)
                case ir.Copy(target, source):
                    is_array = isinstance(source, ir.View)
                    self.array(target)[...] = self.array(source) if is_array else self.value(source)
                case ir.Reduce(result, op, source, absolute):
                    self.values[result] = _REDUCTIONS[op](
                        abs(self.array(source)) if absolute else self.array(source)
                    )
                case ir.Compute(result, value):
                    self.values[result] = self.value(value)
                case ir.Swap(moves):
                    self.first |= {target: self.first[source] for target, source in moves}
                case ir.Branch(condition, then, otherwise):
                    self.steps(then if self.value(condition) else otherwise)
                case ir.Repeat(trips, trip):
                    with contextlib.suppress(_Left):
                        for _ in range(self.value(trips) if trips else 2**62):
                            self.steps(trip)
                case ir.Leave():
                    raise _Left
                case ir.Check(condition, status):
                    if not self.value(condition):
                        raise _Stopped(status)
                case ir.Callback():
                    self.watcher.call_back(self.finish(step.exit, step.variables))
                case ir.LibraryCall():
                    step.invoke(
                        *([self.operand(each) for each in some] for some in (step.sources, step.targets))
                    )
                    self.values[step.succeeded] = True
                case _:
                    raise NotImplementedError(step)

    def operand(self, operand):
        return self.array(*operand) if isinstance(operand, ir.LibraryArray) else self.value(operand)

    def launch(self, spec, operands, scalars):
        launches[spec.name] += 1
        runner = _runner(spec)
        fields = {
            each.field.name: Located(each.field, self.array(each.view), each.origin) for each in operands
        }
        numbers = {name: self.value(atom) for name, atom in scalars}
        interface = runner.interface
        call = CheckedCall(
            {n: fields[n] for n in interface.fields}, {n: numbers[n] for n in interface.scalars}, spec.domain
        )
        launch, _ = runner._bind(call)
        launch([each.array for each in call.fields.values()], (), list(call.scalars.values()))
