"""Encodes the arguments of a plan's tasks for any driver."""

from collections.abc import Iterable, Mapping, Sequence

from stencilgen.compiler.codegen import symbols
from stencilgen.ir.launches import KernelSpec, Launch, Task
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Copy, Reduce, SumBand, View
from stencilgen.ir.types import Op
from stencilgen.ir.views import offset_of
from stencilgen.runtime.plans.instructions import Register, Registers, slot_register
from stencilgen.runtime.plans.memory import BlockLayout, ByteCount, ScratchArrays
from stencilgen.runtime.plans.spans import find_spans

RegisterOffset = tuple[int, int]
"""A word of an argument: a register, and the constant that is added to it."""

_REDUCTIONS = (Op.ADD, Op.MIN, Op.MAX)  # as in spans.h


def constants(numbers: Iterable[int]) -> list[RegisterOffset]:
    """Words that are the same in every replay."""
    return [(Register.ZERO, number) for number in numbers]


NO_BAND = constants([0, 0, 0])
"""The `Band` of a reduction that takes whole elements."""


class ArgumentEncoder:
    """Writes the words of launches, copies and reductions. The records of the last two are in spans.h."""

    def __init__(
        self, plan: LaunchPlan, registers: Registers, scratch: Mapping[KernelSpec, ScratchArrays]
    ) -> None:
        self._buffers, self.registers = plan.program.buffers, registers
        self.layout = BlockLayout(plan, scratch)
        self.pointers = {slot_register(slot): ByteCount(at) for slot, at in self.layout.locals.items()}
        """The registers that the host must point into the block, each with its offset."""

    def in_block(self, offset: ByteCount) -> RegisterOffset:
        """An address in the block. Its register has the part that depends on the threads."""
        base = ByteCount(0, offset.per_thread)
        register = self.registers.of(base)
        self.pointers[register] = base
        return register, offset.fixed

    def _in_slot(self, slot: int, element: int) -> RegisterOffset:
        return slot_register(slot), element * self._buffers[slot].dtype.size

    def launch(self, task: Task, names: Sequence[str]) -> list[RegisterOffset]:
        """The arguments that a launch's kernel calls `names`."""
        launch = task.work
        assert isinstance(launch, Launch)
        words = {name: (self.registers.of(atom), 0) for name, atom in launch.scalars}
        words[symbols.MAILBOX] = Register.MAILBOX, 0
        words[symbols.WORDS] = Register.ZERO, 0
        words[symbols.THREADS] = Register.THREADS, 0
        words |= dict.fromkeys(symbols.WINDOW, (Register.ZERO, 0))  # each time tile sets its own
        for (field, _, strides, _), operand in zip(launch.spec.arguments, launch.operands, strict=True):
            slot = operand.view.slot
            words[field.name] = self._in_slot(slot, offset_of(operand.view, self._buffers[slot]))
            if min(strides, default=1) <= 0:  # a kernel has only positive strides built in
                values = symbols.values(field.name, field, stride=strides)
                words.update(zip(values, constants(values.values()), strict=True))
        words |= {name: self.in_block(start) for name, start in self.layout.scratch_arrays(task).items()}
        return [words[name] for name in names]

    def copy(self, copy: Copy) -> list[RegisterOffset]:
        """The target, the source or the value, whether it is a fill, the type, and the spans."""
        target, source = copy.target, copy.source
        if isinstance(source, View):
            spans = find_spans(self._buffers, target, source)
            origin = self._in_slot(source.slot, spans.offsets[1])
        else:
            spans = find_spans(self._buffers, target, None)
            origin = self.registers.of(source), 0
        facts = [not isinstance(source, View), self._buffers[target.slot].dtype, *spans.words()]
        return [self._in_slot(target.slot, spans.offsets[0]), origin, *constants(facts)]

    def reduction(self, reduce: Reduce) -> list[RegisterOffset]:
        """The source, the operator, whether to take absolute values, the type, the spans and the band."""
        slot = reduce.source.slot
        spans = find_spans(self._buffers, reduce.source, None)
        facts = [_REDUCTIONS.index(reduce.op), reduce.absolute, self._buffers[slot].dtype, *spans.words()]
        band = NO_BAND
        if isinstance(reduce, SumBand):
            band = [(self.registers.of(reduce.largest), 0), *constants(reduce.bits)]
        return [self._in_slot(slot, spans.offsets[0]), *constants(facts), *band]
