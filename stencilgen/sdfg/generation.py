"""Runs DaCe's code generator, and describes what came out for our own driver."""

import dace
from dace.codegen.codegen import generate_code

from stencilgen.toolchain.program import Argument, CpuProgram

_SETTINGS = {
    ("compiler", "lineinfo"): "none",
    ("compiler", "cpu", "explicit_copy"): False,  # there are no copies, and that pass is slow to import
    ("optimizer", "detect_control_flow"): False,
}


def generate_cpu_program(sdfg: dace.SDFG) -> CpuProgram:
    """Expands `sdfg` in place."""
    with dace.config.temporary_config():
        for key, value in _SETTINGS.items():
            dace.Config.set(*key, value=value)
        frame = generate_code(sdfg, validate=False)[0].clean_code
    arguments = _declared(frame, f"__program_{sdfg.name}")[1:]
    sizing = {str(s) for array in sdfg.arrays.values() if array.transient for s in array.free_symbols}
    return CpuProgram(
        sdfg.name, frame, arguments, _declared(frame, f"__dace_init_{sdfg.name}"), sorted(sizing)
    )


def _declared(code: str, function: str) -> list[Argument]:
    """The parameters of an exported function. DaCe drops unused symbols late, so its output is the authority."""
    head = next(
        line for line in code.splitlines() if line.startswith("DACE_EXPORTED") and f"{function}(" in line
    )
    items = filter(None, head[head.index("(") + 1 : head.rindex(")")].replace("__restrict__", "").split(","))
    parts = (item.replace("*", " * ").split() for item in items)
    return [Argument(words[-1], " ".join(words[:-1])) for words in parts]
