"""Measures a machine's rates for the cost model, with two stencils of our own. The cache keeps them."""

import functools
import hashlib
import itertools
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.building import cache
from stencilgen.building.cache.versions import generator_identity
from stencilgen.building.records import capabilities
from stencilgen.building.runners import CompiledRunnerFactory
from stencilgen.compiler.hardware.machine import Machine, thread_count
from stencilgen.compiler.options import Options
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.ir import build
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import ALL_LEVELS, Access, Assign, Block, Expr, Field, Order, Stencil
from stencilgen.ir.types import DType, Op
from stencilgen.runtime.arrays.memory import allocate
from stencilgen.runtime.backends import BACKENDS
from stencilgen.runtime.checks.arguments import check_call
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.machines import find_machine

_FILE = "hardware.json"
_ROW, _CHAINS, _DEPTH = 512, 8, 12
_LARGEST_PROBE = 2**29
_LEVELS = {Device.CPU: 1, Device.GPU: 8}
"""One point for each thread leaves a GPU well short of its bandwidth."""


def find_hardware(device: Device, cache_settings: Mapping[str, Any]) -> Machine:
    """The machine with today's number of threads, and with measured rates in place of the stated ones."""
    machine = find_machine(device)
    if device is Device.CPU:
        machine = replace(machine, workers=thread_count())

    def measure(folder: Path) -> None:
        (folder / _FILE).write_text(capabilities(device), encoding="utf-8")
        cache.write_manifest(folder, _FILE, {"rates": _measure_rates(machine, cache_settings)})

    def load(entry: Path) -> Machine:
        *bandwidths, operations, launch = cache.read_manifest(entry, _FILE)["rates"]
        return replace(machine, bandwidths=tuple(bandwidths), operations=operations, launch=launch)

    key = hashlib.sha256(repr((capabilities(device), generator_identity())).encode()).hexdigest()
    return cache.fetch(cache.cache_folder(cache_settings) / cache.entry_name("hardware", key), load, measure)


def _measure_rates(machine: Machine, cache_settings: Mapping[str, Any]) -> list[float]:
    """The bandwidths, the additions a second and the time of a launch."""
    source, caches = Access("source", DType.FLOAT64), machine.cache_shares
    copy = _Probe(source, machine.device, cache_settings)
    compute = _Probe(_polynomial(source), machine.device, cache_settings)
    launch = copy.seconds(machine.workers)

    def points_a_second(probe: _Probe, bytes_a_worker: float) -> float:
        row_points = _ROW * _LEVELS[machine.device]
        total = min(bytes_a_worker * machine.workers, _LARGEST_PROBE)
        rows = max(machine.workers, int(total / 16 / row_points))
        seconds = probe.seconds(rows, _ROW)
        return rows * row_points / max(seconds - launch, seconds / 4)

    # What refills a cache is the next one, on arrays that fit there and not in it.
    sizes = [math.sqrt(near * far) for near, far in itertools.pairwise(caches)]
    point_bytes = 24 if machine.device is Device.CPU else 16  # a CPU reads a line before it writes it
    bandwidths = [point_bytes * points_a_second(copy, size) for size in (*sizes, 6 * caches[-1])]
    return [*bandwidths, 2 * _CHAINS * _DEPTH * points_a_second(compute, sizes[-1]), launch]


def _polynomial(x: Expr) -> Expr:
    """Independent chains of multiplications and additions, which keep the arithmetic units full."""

    def chain(number: int) -> Expr:
        value: Expr = build.literal(1 + number, x.dtype)
        for term in range(_DEPTH):
            value = build.binary(Op.ADD, build.binary(Op.MUL, value, x), build.literal(2 + term, x.dtype))
        return value

    return functools.reduce(functools.partial(build.binary, Op.ADD), map(chain, range(_CHAINS)))


class _Probe:
    """A stencil that stores one value at each point."""

    def __init__(self, value: Expr, device: Device, cache_settings: Mapping[str, Any]) -> None:
        fields = tuple(Field(name, DType.FLOAT64) for name in ("source", "target"))
        block = Block(Order.PARALLEL, ALL_LEVELS, (Assign(Access("target", DType.FLOAT64), value),))
        self._interface, self._device = Interface(Stencil("probe", fields, (), (block,))), device
        options = Options("probe", __name__, cache_settings=cache_settings)
        runners = CompiledRunnerFactory(self._interface, BACKENDS[f"dace:{device.name.lower()}"], options)
        self._runner = runners.fixed(None, Choices(stream=False, parallel_work=0))

    def seconds(self, rows: int, length: int = 8) -> float:
        """The least time of several calls."""
        arrays, levels = {}, _LEVELS[self._device]
        for name in ("source", "target"):
            flat = allocate(8 * levels * rows * length, self._device).view(np.float64)
            flat[...] = 0.5
            arrays[name] = flat.reshape(levels, rows, length).T
        call = check_call(self._interface, arrays, None, None, self._device, reorder=False, validate=True)
        self._runner.repeat(call, arrays)
        least, until = math.inf, time.perf_counter() + 0.05
        while (started := time.perf_counter()) < until or least == math.inf:
            self._runner.repeat(call, arrays)
            least = min(least, time.perf_counter() - started)
        return least
