"""Runs plans on the NumPy backend. That tests capture and planning, and is far quicker than compiling."""

import contextlib
import functools
from unittest import mock

import numpy as np

from stencilgen.compiler.compose import compose
from stencilgen.ir.launches import Copies, Launch
from stencilgen.ir.modes import Device
from stencilgen.ir.program import LibraryArray, View
from stencilgen.ir.types import Op
from stencilgen.programs.running import compiled
from stencilgen.reference.memory import Located
from stencilgen.reference.vectorised import VectorisedStencil
from stencilgen.runtime.plans.arguments import ArgumentEncoder
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.executable import Executable
from stencilgen.runtime.plans.instructions import slot_register
from stencilgen.runtime.plans.interpreter import Interpreter
from stencilgen.runtime.plans.library_calls import borrowed_array
from stencilgen.runtime.words import from_word

_REDUCTIONS = {Op.MIN: np.min, Op.MAX: np.max}


class InterpretedPlan(Executable):
    """Its stencils must have no run-time faults to report."""

    def __init__(self, plan, workspace, waits):
        assembly = Assembly(plan)
        self._buffers, self._registers = plan.program.buffers, assembly.registers
        self._graphs = [functools.partial(self._run_graph, graph) for graph in assembly.graphs]
        for work in (task.work for graph in assembly.graphs for task in graph.tasks if task.work):
            for atom in _atoms_of(work):
                self._registers.of(atom)
        super().__init__(assembly, ArgumentEncoder(plan, self._registers, {s: {} for s in plan.specs()}), 1)
        self._interpreter = Interpreter(assembly.code)

    def run(self, addresses, inputs, link=None, is_profiled=False, watcher=None):
        def resume(words, reals):
            with np.errstate(all="ignore"):
                return self._interpreter.resume(words, reals, self._graphs, reals)

        memory = np.full(self._bytes + 1, 0x7F, np.uint8)  # what is read before it is written is then huge
        return self._replay(resume, (memory, memory.ctypes.data), addresses, inputs, link, watcher)

    def _paused_block(self, memory):
        return memory

    def _run_graph(self, graph, words, reals):
        def value_of(operand):
            if not isinstance(operand, View):
                return operand.dtype.numpy.type(from_word(words[self._registers.of(operand)], operand.dtype))
            start = words[slot_register(operand.slot)]
            return borrowed_array(LibraryArray(operand), self._buffers[operand.slot], start, Device.CPU)

        for work in (task.work for task in graph.tasks if task.work):
            if isinstance(work, Launch):
                _launch(work, value_of)
            elif isinstance(work, Copies):
                for copy in work.copies:
                    value_of(copy.target)[...] = value_of(copy.source)
            else:
                source, is_float = value_of(work.source), work.result.dtype.is_float
                add_up = functools.partial(np.sum, dtype=float if is_float else int)
                total = _REDUCTIONS.get(work.op, add_up)(abs(source) if work.absolute else source)
                rounded = total.astype(work.result.dtype.numpy).item()
                (reals if is_float else words)[self._registers.of(work.result)] = rounded


def _atoms_of(work):
    if isinstance(work, Launch):
        return [atom for _, atom in work.scalars]
    if isinstance(work, Copies):
        return [copy.source for copy in work.copies if not isinstance(copy.source, View)]
    return [work.result]


@functools.lru_cache(maxsize=256)
def _vectorised(spec):
    return VectorisedStencil(compose(spec))


def _launch(launch, value_of):
    pairs = zip(launch.spec.arguments, launch.operands, strict=True)
    fields = {
        each.field.name: Located(each.field, value_of(operand.view), each.origin) for each, operand in pairs
    }
    scalars = {name: value_of(atom) for name, atom in launch.scalars}
    _vectorised(launch.spec)(fields, scalars, launch.spec.domain)


def interpreting(is_wanted):
    return (
        mock.patch.object(compiled, "make_executable", InterpretedPlan)
        if is_wanted
        else contextlib.nullcontext()
    )
