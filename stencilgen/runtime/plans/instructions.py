"""The plan machine's instructions, registers and interrupts. encoding.py writes them out for C++."""

import enum
import math
from array import array
from collections.abc import Hashable
from typing import NamedTuple

from stencilgen.ir.nodes import Literal
from stencilgen.ir.types import DType, Op
from stencilgen.runtime.words import as_word

OPS = tuple(Op)
"""An instruction names an operator by its place here."""


class Opcode(enum.IntEnum):
    """What an instruction does with its `subject`, which is a register, and its `number`."""

    RUN = 0  # has the driver run graph `number`
    COMPUTE = 1  # subject = operator `number` of the operands
    MOVE = 2  # subject = register `number`
    SWAP = 3  # exchanges the subject with register `number`
    JUMP_UNLESS = 4  # goes to place `number` if the subject is 0
    COUNT_DOWN = 5  # lowers the subject, and goes to place `number` if it had run out
    REPEAT = 6  # goes to place `number`, by way of the host if the time in the subject has passed
    SETTLE = 7  # has the driver finish the work that it has put off
    STOP_UNLESS = 8  # returns to the host with the status `number` if the subject is 0
    # Only the CPU has these.
    ADVANCE = 9  # subject = the address in register `first`, plus `number` times register `second`
    LOAD = 10  # subject = the element `number` bytes from the address in register `first`
    STORE = 11  # that element = subject
    NATIVE = 12  # if the subject has a function, that goes on from here, and gives the next place


class Instruction(NamedTuple):
    """Eight words. The last five are for arithmetic and elements: two types, and the operands' registers."""

    opcode: Opcode
    subject: int = 0
    number: int = 0
    result_type: int = 0
    operand_type: int = 0
    first: int = 0
    second: int = 0
    third: int = 0


class Interrupt(enum.IntEnum):
    """The statuses with which the machine asks for its host. Any other is one of the program's exits."""

    BETWEEN_TRIPS = -1
    COMMUNICATES = -2
    FAILED = -3  # a kernel has met a fault, or had no memory


class Register(enum.IntEnum):
    """The registers that every plan has. Each is one word: an integer, an address, or a double's bits."""

    ZERO = 0
    PLACE = 1  # of the instruction with which the machine goes on
    THREADS = 2
    MAILBOX = 3  # the address to which kernels report a fault
    FAULT = 4  # the CPU's mailbox
    LOG = 5  # for a profile, the address for the CPU's next event
    LOG_END = 6  # the machine returns at the end of the trip that passes it
    OUTER_DEADLINE = 7  # for loops with a pause
    INNER_DEADLINE = 8
    SIGNAL_DEADLINE = 9  # for other loops, so that Python sees Ctrl-C
    SLOTS = 10  # from here on, the address in each slot


_DEADLINES = Register.OUTER_DEADLINE, Register.INNER_DEADLINE, Register.SIGNAL_DEADLINE


def slot_register(slot: int) -> int:
    """The register that holds the address of a slot's buffer."""
    return Register.SLOTS + slot


class Registers:
    """Gives out the registers after the slots: to atoms, and to the addresses of scratch and of kernels."""

    def __init__(self, slots: int) -> None:
        self._first = slot_register(slots)
        self.given: dict[Hashable, int] = {}

    def of(self, content: Hashable) -> int:
        return self.given.setdefault(content, self._first + len(self.given))

    def initial(self) -> "array[int]":
        """The words that a replay starts with: each literal's value, and no deadline."""
        words = array("q", [0] * (self._first + len(self.given)))
        for deadline in _DEADLINES:
            words[deadline] = as_word(math.inf, DType.FLOAT64)
        for content, register in self.given.items():
            if isinstance(content, Literal):
                words[register] = as_word(content.value, content.dtype)
        return words
