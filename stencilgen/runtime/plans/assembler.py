"""Turns a launch plan's control flow and arithmetic into instructions, which are the same on any device."""

import itertools
from collections.abc import Iterable, Sequence

from stencilgen.ir import program, views
from stencilgen.ir.launches import Graph, Load, Store, variables_read, variables_set
from stencilgen.ir.nodes import Call, Expr, Scalar
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.types import Op
from stencilgen.runtime.plans.instructions import (
    OPS,
    Instruction,
    Interrupt,
    Opcode,
    Register,
    Registers,
    slot_register,
)

NATIVE_FUNCTION = "native loops"
"""Names the register for the function that runs them."""
_MOST_NATIVE_STEPS = 1500
"""A longer nest would take many seconds to compile."""


class Assembly:
    """A plan's instructions. They hold no address and no count of threads: those are in registers."""

    def __init__(self, plan: LaunchPlan) -> None:
        self.program = plan.program
        self.registers = Registers(len(plan.program.buffers))
        self.code: list[Instruction] = []
        self.graphs: list[Graph] = []
        """By the numbers that `RUN` gives them."""
        self.communications: dict[int, program.Communication] = {}
        """By the place at which the machine goes on after each. So are the pauses."""
        self.pauses: dict[int, program.Pause] = {}
        self.loops: dict[range, program.Repeat] = {}
        """By the places of the instructions of one trip."""
        self.native: list[range] = []
        """The places of the nests that have elements and no other work, and so can be compiled."""
        self._is_native = False
        for variable in (*plan.program.inputs, *plan.program.outputs):
            self.registers.of(variable)
        self._assemble(plan.program.body, [])
        self._add(Opcode.STOP_UNLESS, Register.ZERO, 0)

    def _add(self, opcode: Opcode, *words: int) -> int:
        """Appends an instruction, and returns its place."""
        self.code.append(Instruction(opcode, *words))
        return len(self.code) - 1

    def _jump_here(self, *jumps: int) -> None:
        """Makes the next instruction the target of earlier jumps."""
        for place in jumps:
            self.code[place] = self.code[place]._replace(number=len(self.code))

    def _assemble(self, body: Iterable[program.Step], leaves: list[int]) -> None:
        """`leaves` collects the jumps out of the innermost loop."""
        for step in body:
            match step:
                case Graph():
                    self._add(Opcode.RUN, Register.ZERO, len(self.graphs))
                    self.graphs.append(step)
                case program.Compute(result, value):
                    self._compute(result, value)
                case Load(result, source, index):
                    self._access(Opcode.LOAD, result, source, index)
                case Store(target, index, value):
                    self._access(Opcode.STORE, value, target, index)
                case program.Swap(moves):
                    pairs = (pair for cycle in program.cycles(moves) for pair in itertools.pairwise(cycle))
                    for first, second in pairs:
                        self._add(Opcode.SWAP, slot_register(first), slot_register(second))
                case program.Branch(condition, then, otherwise):
                    to_otherwise = self._add(Opcode.JUMP_UNLESS, self.registers.of(condition))
                    self._assemble(then, leaves)
                    to_end = self._add(Opcode.JUMP_UNLESS, Register.ZERO)
                    self._jump_here(to_otherwise)
                    self._assemble(otherwise, leaves)
                    self._jump_here(to_end)
                case program.Repeat():
                    self._loop(step)
                case program.Leave():
                    leaves.append(self._add(Opcode.JUMP_UNLESS, Register.ZERO))
                case program.Check(condition, status):
                    self._add(Opcode.STOP_UNLESS, self.registers.of(condition), status)
                case _ if isinstance(step, program.Communication):
                    for variable in (*variables_read(step), *variables_set(step)):
                        self.registers.of(variable)
                    self._add(Opcode.STOP_UNLESS, Register.ZERO, Interrupt.COMMUNICATES)
                    self.communications[len(self.code)] = step

    def _loop(self, loop: program.Repeat) -> None:
        self._add(Opcode.SETTLE)  # time tiles are legal only within one run of one loop
        starts_nest = not self._is_native and _can_be_native(loop)
        self._is_native |= starts_nest
        leaves = []
        if loop.trips:
            left = self.registers.of(loop.pause.left if loop.pause else ("trips left", len(self.code)))
            self._add(Opcode.MOVE, left, self.registers.of(loop.trips))
        head = len(self.code)
        if self._is_native:
            self._add(Opcode.NATIVE, self.registers.of(NATIVE_FUNCTION))
        if loop.trips:
            leaves.append(self._add(Opcode.COUNT_DOWN, left))
        self._assemble(loop.body, leaves)
        deadline = Register.SIGNAL_DEADLINE
        if pause := loop.pause:
            deadline = Register.INNER_DEADLINE if pause.is_inner else Register.OUTER_DEADLINE
            self.pauses[head] = pause
            for variable in pause.variables:
                self.registers.of(variable)
        self._add(Opcode.REPEAT, deadline, head)
        self._jump_here(*leaves)
        self.loops[range(head, len(self.code))] = loop
        if starts_nest:
            self.native.append(range(head, len(self.code)))
            self._is_native = False

    def _access(
        self, opcode: Opcode, number: program.Atom, view: program.View, index: Sequence[Expr]
    ) -> None:
        buffer, address = self.program.buffers[view.slot], slot_register(view.slot)
        dtype, moved = buffer.dtype, self.registers.of("address")
        for atom, stride in zip(index, views.strides_of(view, buffer), strict=True):
            self._add(Opcode.ADVANCE, moved, stride * dtype.size, 0, 0, address, self.registers.of(atom))
            address = moved
        offset = views.offset_of(view, buffer) * dtype.size
        self._add(opcode, self.registers.of(number), offset, dtype, dtype, address)

    def _compute(self, result: Scalar, value: Expr) -> None:
        op, operands = (value.op, value.args) if isinstance(value, Call) else (Op.CAST, (value,))
        target, sources = self.registers.of(result), map(self.registers.of, operands)
        operand_type = operands[-1].dtype  # a SELECT's first operand is its condition
        if op is Op.CAST and operand_type is result.dtype:
            self._add(Opcode.MOVE, target, *sources)
        else:
            self._add(Opcode.COMPUTE, target, OPS.index(op), result.dtype, operand_type, *sources)


def _can_be_native(loop: program.Repeat) -> bool:
    inside = list(program.steps(loop.body))
    if len(inside) > _MOST_NATIVE_STEPS or any(isinstance(s, Graph | program.Communication) for s in inside):
        return False
    return any(isinstance(step, Load | Store) for step in inside)
