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

_MOST_ARRAYS = 1024
_latest = threading.local()
"""Holds the `error` of a call, from when it fails until its plan has stopped."""


class LibraryCaller:
    """Makes the library calls of one plan."""

    def __init__(self, assembly: Assembly) -> None:
        self._program, self._registers = assembly.program, assembly.registers.given
        self._arrays: dict[tuple[int, int], Any] = {}
        """By an operand's `id` and its buffer's address. Making one takes longer than many a call."""

    def call(self, step: LibraryCall, words: Words, reals: Reals) -> None:
        sources = [self._value(each, words, reals) for each in step.sources]
        targets = [self._value(each, words, reals) for each in step.targets]
        if step.succeeded is None:
            return step.invoke(sources, targets)
        try:
            step.invoke(sources, targets)
            words[self._registers[step.succeeded]] = True
        except Exception as error:
            _latest.error = error
            words[self._registers[step.succeeded]] = False

    def _value(self, operand: LibraryArray | Atom, words: Words, reals: Reals) -> Any:
        if isinstance(operand, Literal):
            return operand.value
        if not isinstance(operand, LibraryArray):
            return (reals if operand.dtype.is_float else words)[self._registers[operand]]
        slot, program = operand.view.slot, self._program
        start = words[slot_register(slot)]
        if (array := self._arrays.get((id(operand), start))) is None:
            if len(self._arrays) >= _MOST_ARRAYS:
                self._arrays.clear()
            array = borrowed_array(operand, program.buffers[slot], start, program.device)
            self._arrays[id(operand), start] = array
        return array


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
