"""Joins each backend to what builds and runs it."""

import functools
from collections.abc import Callable
from typing import Any

from stencilgen.building import records
from stencilgen.building.cache import cache_folder
from stencilgen.building.graphs import Placement, axis_order
from stencilgen.building.helpers import load_replay_helper
from stencilgen.building.toolchain.compiler import find_compiler, warn_of_fallback
from stencilgen.building.variants import Variants
from stencilgen.compiler.options import Options
from stencilgen.compiler.schedule.choices import DEFAULTS, Choices
from stencilgen.ir.modes import Device
from stencilgen.runtime.backends import Backend, Engine
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.runners.base import Runner
from stencilgen.runtime.runners.compiled import CompiledRunner
from stencilgen.runtime.runners.cpu import CpuRunner
from stencilgen.runtime.runners.gpu import GpuRunner
from stencilgen.runtime.runners.reference import ReferenceRunner

Factory = Callable[[Placement | None], Runner]
"""Makes a runner for one stencil, frozen on a placement or not."""


class CompiledRunnerFactory:
    """Makes the runners of one stencil, frozen or not. They share its variants, and follow its records."""

    def __init__(self, interface: Interface, backend: Backend, options: Options) -> None:
        self.interface, self._order = interface, axis_order(backend)
        self.variants = Variants(interface, options, backend.device)
        self._compiler = find_compiler() if backend.device is Device.CPU else None

    def __call__(self, at: Placement | None) -> Runner:
        runner = self.fixed(at, None)
        records.followers.add(runner)
        runner.is_recorded = True
        self.variants.expect(at)
        return runner

    def dry(self, at: Placement | None) -> Runner:
        """A runner that raises `CheckError` where a checked call may have a fault, and changes no array."""
        runner = self.fixed(at, DEFAULTS, is_dry=True)
        runner.is_dry = True
        return runner

    def fixed(
        self, at: Placement | None, chosen: Choices | None, is_dry: bool = False
    ) -> CompiledRunner[Any]:
        """A runner whose kernels have the `chosen` schedule. None stands for the tuned one."""
        options = self.variants.options
        find = functools.partial(self.variants.find, at, chosen, is_dry)
        if self._compiler is None:
            return GpuRunner(self.interface, self._order, find, at is not None, options.device_sync or is_dry)
        folder = cache_folder(options.cache_settings)
        helper = functools.partial(load_replay_helper, self._compiler, folder)
        return CpuRunner(self.interface, self._order, find, helper)


def runner_factory(interface: Interface, backend: Backend, options: Options) -> Factory:
    """What makes a stencil's runners. A CPU backend falls back on NumPy if there is no compiler."""
    if backend.engine is Engine.COMPILED:
        if backend.device is Device.GPU or find_compiler():
            return CompiledRunnerFactory(interface, backend, options)
        warn_of_fallback()
    is_interpreted = backend.engine is Engine.INTERPRETER

    def make(_: Placement | None) -> Runner:
        runner = ReferenceRunner(interface, is_interpreted, options.ignore_np_errstate)
        records.followers.add(runner)
        return runner

    return make
