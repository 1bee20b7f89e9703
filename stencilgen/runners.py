"""Joins each backend to what runs it."""

import ctypes
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stencilgen.backends import Backend, Engine
from stencilgen.modes import Device
from stencilgen.options import Options
from stencilgen.passes.lower_limits import lower_limits
from stencilgen.pipeline import Placement, axis_order
from stencilgen.reference.interpreter import interpret
from stencilgen.reference.vectorised import VectorisedStencil
from stencilgen.runtime.cpu import CpuRunner, CpuVariant
from stencilgen.runtime.interface import Interface
from stencilgen.runtime.replay import load_helper
from stencilgen.runtime.runner import ReferenceRunner, Runner
from stencilgen.schedule.lowered import Lowered
from stencilgen.toolchain.cache import cache_folder
from stencilgen.toolchain.compiler import Compiler, find_compiler, warn_of_fallback
from stencilgen.toolchain.cpu_build import build_cpu_program
from stencilgen.toolchain.machine import processor
from stencilgen.variants import Variants


class CpuVariants(Variants[CpuVariant]):
    device = Device.CPU
    compiler: Compiler

    def identity(self) -> object:
        return self.compiler, processor()

    def generate(self, sdfg: Any, lowered: Lowered) -> Callable[[Path], None]:
        from stencilgen.sdfg.generation import generate_cpu_program

        extra = {"in_place": sorted(lowered.in_place)}
        return functools.partial(
            build_cpu_program, generate_cpu_program(sdfg), self.compiler, self.options.strict, extra
        )

    def load(self, entry: Path) -> CpuVariant:
        return CpuVariant(entry)

    def helper(self) -> ctypes.PyDLL | None:
        return load_helper(self.compiler, cache_folder(self.options.cache_settings))


class RunnerFactory:
    """The runners of one stencil share its compiled variants."""

    def __init__(self, interface: Interface, backend: Backend, options: Options) -> None:
        self._interface, self._backend = interface, backend
        self._variants: Variants[Any] | None = None
        stencil = interface.stencil
        if backend.engine is Engine.COMPILED:
            if compiler := find_compiler():
                self._variants = CpuVariants(stencil, options)
                self._variants.compiler = compiler
                return
            warn_of_fallback()
        is_interpreted = backend.engine is Engine.INTERPRETER
        self._reference = (
            functools.partial(interpret, stencil)
            if is_interpreted
            else VectorisedStencil(lower_limits(stencil))
        )

    def make(self, placement: Placement | None = None) -> Runner:
        if self._variants is None:
            return ReferenceRunner(self._interface, self._reference)
        runner = CpuRunner(
            self._interface, axis_order(self._backend), functools.partial(self._variants.find, placement)
        )
        runner.helper = self._variants.helper
        return runner
