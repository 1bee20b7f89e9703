"""Calls a library, such as an FFT's, on the memory of a running plan."""

import threading
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Literal
from stencilgen.ir.program import Atom, LibraryArray, LibraryCall, ProgramBuffer
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.complex_parts import COMPLEX_TYPES
from stencilgen.runtime.arrays.memory import byte_span_of
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.instructions import slot_register
from stencilgen.runtime.plans.interpreter import Reals, Words

_latest = threading.local()
"""Holds the `error` of a call, from when it fails until its plan has stopped."""


def call_library(step: LibraryCall, assembly: Assembly, words: Words, reals: Reals) -> None:
    program, registers = assembly.program, assembly.registers.given

    def value_of(operand: LibraryArray | Atom) -> Any:
        if isinstance(operand, LibraryArray):
            slot = operand.view.slot
            return borrowed_array(operand, program.buffers[slot], words[slot_register(slot)], program.device)
        if isinstance(operand, Literal):
            return operand.value
        return (reals if operand.dtype.is_float else words)[registers[operand]]

    sources, targets = list(map(value_of, step.sources)), list(map(value_of, step.targets))
    if step.succeeded is None:
        return step.invoke(sources, targets)
    try:
        step.invoke(sources, targets)
        words[registers[step.succeeded]] = True
    except Exception as error:
        _latest.error = error
        words[registers[step.succeeded]] = False


def raise_latest_error() -> NoReturn:
    """Raises what a library has raised, once the plan has left its state to Python."""
    raise vars(_latest).pop("error")


def borrowed_array(operand: LibraryArray, buffer: ProgramBuffer, start: int, device: Device) -> Any:
    """An array that owns nothing, for a view of the buffer at the address `start`."""
    view, size = operand.view, buffer.dtype.size
    address = start + size * views.offset_of(view, buffer)
    shape, strides = view.shape, tuple(size * stride for stride in views.strides_of(view, buffer))
    dtype = buffer.dtype.numpy
    if operand.is_complex:
        shape, strides, dtype = shape[:-1], strides[:-1], COMPLEX_TYPES[buffer.dtype]
    if device is Device.CPU:
        layout = {"typestr": dtype.str, "shape": shape, "strides": strides}
        interface = {"version": 3, "data": (address, False), **layout}
        return np.asarray(SimpleNamespace(__array_interface__=interface))
    cupy, (low, high) = cuda.cupy(), byte_span_of(shape, strides, dtype.itemsize)
    memory = cupy.cuda.UnownedMemory(address + low, high - low, None, cuda.current_gpu().number)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, -low), strides)
