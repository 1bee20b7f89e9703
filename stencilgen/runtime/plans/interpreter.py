"""Runs a plan's instructions in Python, as machine.h does in C++. A GPU's host may have no C++ compiler."""

import itertools
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from typing import Any

import numpy as np

from stencilgen.ir.operators import function_of
from stencilgen.ir.types import DType, Op
from stencilgen.runtime.plans.instructions import OPS, Instruction, Interrupt, Opcode, Register

_LONG_RUN = 8
Words = MutableSequence[int]
"""The registers of one replay."""
Reals = Any
"""A view of the same registers as doubles."""
LaunchGraph = Callable[[Words, Any], None]
"""Runs one graph, given the registers and a stream."""


class Interpreter:
    """Runs instructions. It returns after every trip of a loop, since a GPU's host counts them."""

    def __init__(self, code: Sequence[Instruction]) -> None:
        self._code = [each[:3] for each in code]
        self._rotations = dict(_rotations(code))
        self._computations = {
            place: _DECODERS[each.opcode](each) for place, each in enumerate(code) if each.opcode in _DECODERS
        }

    def resume(self, words: Words, reals: Reals, graphs: Sequence[LaunchGraph], stream: Any) -> int:
        """Goes on from `Register.PLACE`, and returns an `Interrupt` or an exit."""
        place = words[Register.PLACE]
        while True:
            opcode, subject, number = self._code[place]
            place += 1
            match opcode:
                case Opcode.RUN:
                    graphs[number](words, stream)
                case Opcode.SWAP | Opcode.MOVE if place - 1 in self._rotations:
                    place, targets, sources = self._rotations[place - 1]
                    registers = np.frombuffer(words, np.int64)  # type: ignore[call-overload]
                    registers[targets] = registers[sources]
                case Opcode.SWAP:
                    words[subject], words[number] = words[number], words[subject]
                case Opcode.COMPUTE | Opcode.ADVANCE | Opcode.LOAD | Opcode.STORE:
                    self._computations[place - 1](words, reals)
                case Opcode.MOVE:
                    words[subject] = words[number]
                case Opcode.JUMP_UNLESS if not words[subject]:
                    place = number
                case Opcode.COUNT_DOWN if words[subject] <= 0:
                    place = number
                case Opcode.COUNT_DOWN:
                    words[subject] -= 1
                case Opcode.REPEAT:
                    words[Register.PLACE] = number
                    return Interrupt.BETWEEN_TRIPS
                case Opcode.STOP_UNLESS if not words[subject]:
                    words[Register.PLACE] = place
                    return number


def _rotations(code: Sequence[Instruction]) -> Iterator[tuple[int, tuple[int, Any, Any]]]:
    """Each long run of swaps and moves, such as turns a stack of checkpoints, as one gather.

    Gives the place where it starts, with that where it ends, the registers that it sets, and their sources.
    """
    runs = itertools.groupby(enumerate(code), lambda pair: pair[1].opcode in (Opcode.SWAP, Opcode.MOVE))
    for run in (list(pairs) for is_moving, pairs in runs if is_moving):
        if len(run) < _LONG_RUN:
            continue
        sources: dict[int, int] = {}
        for _, (opcode, target, source, *_) in run:
            old, sources[target] = sources.get(target, target), sources.get(source, source)
            if opcode is Opcode.SWAP:
                sources[source] = old
        yield run[0][0], (run[-1][0] + 1, np.array(list(sources)), np.array(list(sources.values())))


def _computation(instruction: Instruction) -> Callable[[Words, Reals], None]:
    """Decodes a `COMPUTE` into a function that does it on NumPy's scalars."""
    op, result = OPS[instruction.number], instruction.subject
    result_type, operand_type = DType(instruction.result_type), DType(instruction.operand_type)
    registers = filter(None, (instruction.first, instruction.second, instruction.third))
    types = [DType.BOOL if op is Op.SELECT else operand_type, operand_type, operand_type]
    operands = [(at, dtype.is_float, dtype.numpy.type) for at, dtype in zip(registers, types, strict=False)]
    function, gives_float = function_of(op, result_type), result_type.is_float

    def compute(words: Words, reals: Reals) -> None:
        value = function(*[scalar(reals[at] if is_float else words[at]) for at, is_float, scalar in operands])
        if gives_float:
            reals[result] = float(value)
        else:
            words[result] = int(value)

    return compute


def _access(instruction: Instruction) -> Callable[[Words, Reals], None]:
    """The same for the instructions on elements."""
    opcode, subject, number, _, operand_type, first, second, _ = instruction
    dtype = DType(operand_type)
    element_type: Any = np.ctypeslib.as_ctypes_type(dtype.numpy)

    def access(words: Words, reals: Reals) -> None:
        values = reals if dtype.is_float else words
        if opcode is Opcode.ADVANCE:
            words[subject] = words[first] + number * words[second]
        elif opcode is Opcode.LOAD:
            values[subject] = element_type.from_address(words[first] + number).value
        else:
            element_type.from_address(words[first] + number).value = values[subject]

    return access


_DECODERS = {Opcode.COMPUTE: _computation} | dict.fromkeys(
    (Opcode.ADVANCE, Opcode.LOAD, Opcode.STORE), _access
)
