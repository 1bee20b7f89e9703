"""Writes the plan machine's instructions and operators out for machine.h, so that their numbers live once."""

import enum
from collections.abc import Collection, Mapping

from stencilgen.ir.operators import FUNCTIONS_OF_TWO
from stencilgen.ir.types import Op
from stencilgen.runtime.plans.instructions import OPS, Instruction, Interrupt, Opcode, Register


def cpp_encoding(functions: Collection[Op]) -> str:
    """The declarations for a machine that computes these float functions."""
    unary = [op for op in OPS if op in functions and op not in FUNCTIONS_OF_TWO]
    lines = [
        "// Written from instructions.py and the table of operators.",
        cpp_enum("opcode", {each: each.value for each in Opcode}),
        cpp_enum("interrupt", {each: each.value for each in Interrupt}),
        cpp_enum("register", {each: each.value for each in Register}),
        cpp_enum("op", {op: number for number, op in enumerate(OPS)}),
        f"struct Instruction {{ int64_t {', '.join(Instruction._fields)}; }};",
        "#define SG_FLOAT_FUNCTIONS(X) " + " ".join(f"X(op_{f.name.lower()}, {f.value})" for f in unary),
    ]
    return "\n".join(lines) + "\n"


def cpp_enum(prefix: str, numbers: Mapping[enum.Enum, int]) -> str:
    members = ", ".join(f"{prefix}_{member.name.lower()} = {number}" for member, number in numbers.items())
    return f"enum : int64_t {{ {members} }};"
