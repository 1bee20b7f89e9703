"""Runs DaCe's code generator, and describes what came out for our own drivers."""

import math
import re
from collections.abc import Sequence
from typing import Any

import dace
from dace.codegen.codegen import generate_code

from stencilgen.compiler.codegen.generated import (
    CpuProgram,
    EntryArgument,
    GpuProgram,
    LaunchConfig,
    ScratchSize,
)
from stencilgen.compiler.codegen.symbols import THREADS
from stencilgen.compiler.schedule.kernel import GpuSchedule, Kernel, Place
from stencilgen.compiler.schedule.serialization import load_kernel
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J, K
from stencilgen.ir.operators import LIBRARY_FUNCTIONS
from stencilgen.sdfg.builder import BUFFER_PADDING
from stencilgen.sdfg.expansion import IN_PREFIX, OUT_PREFIX
from stencilgen.sdfg.node import SCHEDULED, StencilKernel
from stencilgen.sdfg.settings import default_settings

_SETTINGS = {
    ("compiler", "lineinfo"): "none",
    ("compiler", "cuda", "backend"): "cuda",
    ("compiler", "cpu", "explicit_copy"): False,  # there are no copies, and that pass is slow to import
    ("compiler", "unique_functions"): "none",  # which would hash each expanded graph
    ("optimizer", "detect_control_flow"): False,
}
_DEVICE_CODE = re.compile(
    r"^constexpr [^\n]*;$|^#ifndef SG_DEFINED.*?^#endif$|^extern __shared__ [^\n]*$|^__global__ .*?^}$",
    re.MULTILINE | re.DOTALL,
)
_LONG_FUNCTIONS = ["pow", *sorted(op.value for op in LIBRARY_FUNCTIONS)]
_LONG_CALL = re.compile(rf"\bsg::({'|'.join(_LONG_FUNCTIONS)})\(")
_MOST_INLINED = 128
"""Calls of functions such as `exp` in one GPU kernel. The compiler's time is quadratic in them."""
_THREADED_LOOP = re.compile(
    r"^(?P<indent> *)#pragma omp parallel for\n"
    r" *for \(\w+ (?P<index>\w+) = 0; (?P=index) < (?P<count>[^;]+); (?P=index) \+= 1\) \{\n"
    r"(?P<body>.*?)^(?P=indent)\}$",
    re.MULTILINE | re.DOTALL,
)
_SHARED_OUT = r"\g<indent>sg::for_each_share(\g<count>, [&](int64_t \g<index>) {\n\g<body>\g<indent>});"
"""What such a loop becomes, so that threads.h can choose its threads."""


@default_settings()
def _generate(sdfg: dace.SDFG) -> Sequence[Any]:
    for key, value in _SETTINGS.items():
        dace.Config.set(*key, value=value)
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, StencilKernel):
            node.implementation = SCHEDULED
    return list(generate_code(sdfg, validate=False))


def lent_scratch(sdfg: dace.SDFG) -> dict[str, tuple[int, int]]:
    """The bytes of each array that a plan must give the graph: fixed, and a thread's."""
    sizes = {}
    for name, array in sdfg.arrays.items():
        if not array.transient and name not in sdfg.arg_names:
            size = array.total_size * array.dtype.bytes
            fixed, one = (int(dace.symbolic.evaluate(size, {THREADS: count})) for count in (0, 1))
            sizes[name] = fixed, one - fixed
    return sizes


def generate_cpu_program(sdfg: dace.SDFG) -> CpuProgram:
    """DaCe's C++ for the graph, which is expanded in place."""
    frame = _THREADED_LOOP.sub(_SHARED_OUT, _generate(sdfg)[0].clean_code)
    exported = [line for line in frame.splitlines() if line.startswith("DACE_EXPORTED")]
    run = _parameters(next(line for line in exported if f"__program_{sdfg.name}(" in line))
    init = _parameters(next(line for line in exported if f"__dace_init_{sdfg.name}(" in line))
    sizing = {str(s) for array in sdfg.arrays.values() if array.transient for s in array.free_symbols}
    return CpuProgram(sdfg.name, frame, run[1:], init, sorted(sizing))


def generate_gpu_program(sdfg: dace.SDFG) -> GpuProgram:
    """DaCe's device code for the graph, which is expanded in place. CuPy does the host's part."""
    kernels = [load_kernel(n.kernel) for n, _ in sdfg.all_nodes_recursive() if isinstance(n, StencilKernel)]
    kernels = [(kernel, connectors) for kernel, connectors in kernels if kernel.sweeps]
    arrays = (each for nested in sdfg.all_sdfgs_recursive() for each in nested.arrays.items())
    transients = {name for name, array in arrays if array.transient}
    text = "".join(code.clean_code for code in _generate(sdfg) if code.language == "cu")
    parts = _DEVICE_CODE.findall(text)
    heads = [part.partition("\n")[0] for part in parts if part.startswith("__global__")]
    source = "\n\n".join(['#include "stencilgen/gpu.h"', *parts])
    if any(len(_LONG_CALL.findall(part)) > _MOST_INLINED for part in parts):
        source = f"#define SG_CALLS_LONG_FUNCTIONS\n{source}"
    source = source.replace("\n__global__", '\nextern "C" __global__')
    launches = [_launch(head, *each, transients) for head, each in zip(heads, kernels, strict=True)]
    return GpuProgram(source + "\n", launches)


def _launch(head: str, kernel: Kernel, connectors: dict[str, str], transients: set[str]) -> LaunchConfig:
    """How to start the kernel whose function begins with `head`."""
    schedule = kernel.schedule
    assert isinstance(schedule, GpuSchedule)
    stems = {prefix + stem: stem for stem in connectors.values() for prefix in (IN_PREFIX, OUT_PREFIX)}
    scratch = {
        connectors[buffer.field.name]: ScratchSize(
            buffer.field.point_bytes,
            [(extent.size.offset, extent.size.from_end) for extent in buffer.extents],
            BUFFER_PADDING[Device.GPU],
        )
        for buffer in kernel.buffers
        if buffer.place is Place.MEMORY
    }
    shared = {
        connectors[field.name]: ScratchSize(
            field.point_bytes, [(0, True) if axis in field.axes else (1, False) for axis in (I, J, K)], 0
        )
        for field in (operand.field for operand in kernel.operands)
        if connectors[field.name] in transients
    }
    return LaunchConfig(
        head[: head.rindex("(")].split()[-1],
        [EntryArgument(stems.get(name, name), ctype) for name, ctype in _parameters(head)],
        math.prod(schedule.threads),
        schedule.spans,
        schedule.most_blocks,
        kernel.shared_bytes(),
        scratch,
        schedule.most_tiles,
        shared,
    )


def _parameters(head: str) -> list[EntryArgument]:
    """Reads a function's parameters from its first line. DaCe drops unused symbols too late to be asked."""
    items = filter(None, head[head.rindex("(") + 1 : head.rindex(")")].replace("__restrict__", "").split(","))
    parts = (item.replace("*", " * ").split() for item in items)
    return [EntryArgument(words[-1], " ".join(words[:-1])) for words in parts]
