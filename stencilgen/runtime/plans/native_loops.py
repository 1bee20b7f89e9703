"""Writes the instructions of loops over single elements as C++, so that they need not be interpreted.

The function takes over at a `NATIVE` instruction, and leaves to the interpreter whatever needs the host.
"""

from collections.abc import Iterator
from pathlib import Path

from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.cpu_driver import write_machine
from stencilgen.runtime.plans.instructions import Instruction, Opcode, Register

FUNCTION = "sg_run_loop"
_TRIPS_AT_ONCE = 1024
"""The interpreter then ends a trip, and looks at the clock."""


def loops_source(assembly: Assembly) -> str | None:
    """The C++ for all of a plan's native loops, if it has any."""
    if not assembly.native:
        return None
    places = [place for nest in assembly.native for place in nest]
    heads = (place for place in places if assembly.code[place].opcode is Opcode.NATIVE)
    lines = [
        '#include "machine.h"',
        'extern "C" __attribute__((visibility("default")))',
        f"int64_t {FUNCTION}(int64_t place, Value* __restrict r) {{",
        f"  int64_t trips = {_TRIPS_AT_ONCE};",
        "  switch (place) {",
        *(f"    case {head + 1}: goto at_{head};" for head in heads),
        "    default: return place;",
        "  }",
        *(line for nest in assembly.native for line in _nest(assembly, nest)),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _nest(assembly: Assembly, nest: range) -> Iterator[str]:
    # A short inner loop has no pause. If its trips counted, those round it might never be interrupted.
    has_pauses = any(place in assembly.pauses for place in nest)
    for place in nest:
        opcode, subject, number, *_ = instruction = assembly.code[place]
        jump = f"goto at_{number};" if number in nest else f"return {number};"
        match opcode:
            case Opcode.JUMP_UNLESS:
                text = jump if subject == Register.ZERO else f"if (!r[{subject}].integer) {jump}"
            case Opcode.COUNT_DOWN:
                text = f"if (r[{subject}].integer <= 0) {jump} --r[{subject}].integer;"
            case Opcode.REPEAT:
                counts = number in assembly.pauses or not has_pauses
                text = f"if (!--trips) return {place}; {jump}" if counts else jump
            case Opcode.STOP_UNLESS:
                text = f"if (!r[{subject}].integer) return {place};"
            case Opcode.NATIVE | Opcode.SETTLE:
                text = ";"
            case _:
                text = _call(instruction)
        yield f"  at_{place}: {text}"


def _call(instruction: Instruction) -> str:
    opcode, subject, number, result_type, operand_type, *operands = map(int, instruction)
    kind = opcode, number if opcode == Opcode.COMPUTE else 0, result_type, operand_type
    return f"execute_as<{', '.join(map(str, kind))}>(r, {', '.join(map(str, (subject, number, *operands)))});"


def write_loops(source: str, folder: Path) -> Path:
    """Writes the sources, and returns the one to compile, with the machine's own flags."""
    write_machine(folder)
    (path := folder / "loops.cpp").write_text(source, encoding="ascii")
    return path
