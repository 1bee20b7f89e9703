"""The compiler, from source to scheduled kernels, read top to bottom.

The decorator calls `define`, and a build calls `lower` or `lower_spec`. `codegen/kernels.py` goes on to C++.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import FunctionType

from stencilgen.compiler.analysis.axes import absent_axes
from stencilgen.compiler.analysis.cost import holds_expensive, holds_long_operation
from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.initialisation import check_initialisation, doubtful_reads, warn_of_branches
from stencilgen.compiler.analysis.races import check_output_halos, check_races
from stencilgen.compiler.compose import compose
from stencilgen.compiler.frontend.scope import Settings
from stencilgen.compiler.frontend.stencils import Parsed, parse
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.options import Options
from stencilgen.compiler.passes.confine import confine
from stencilgen.compiler.passes.dry_run import dry_run
from stencilgen.compiler.passes.flatten import flatten
from stencilgen.compiler.passes.fold_constants import fold_constants
from stencilgen.compiler.passes.form_gathers import form_gathers
from stencilgen.compiler.passes.guard import guard
from stencilgen.compiler.passes.hoist_invariants import hoist_invariants
from stencilgen.compiler.passes.level_offsets import resolve_level_offsets
from stencilgen.compiler.passes.lifting import lifted
from stencilgen.compiler.passes.lower_limits import lower_limits
from stencilgen.compiler.passes.merge_blocks import merge_blocks
from stencilgen.compiler.passes.propagate_copies import propagate_copies
from stencilgen.compiler.passes.prune_regions import prune_regions
from stencilgen.compiler.passes.relax_order import relax_order
from stencilgen.compiler.passes.remove_dead_code import remove_dead_code
from stencilgen.compiler.passes.simplify_algebra import simplify_algebra
from stencilgen.compiler.passes.sink_fills import sink_fills
from stencilgen.compiler.passes.split_versions import split_versions
from stencilgen.compiler.passes.unfold_powers import unfold_powers
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.cpu import schedule_cpu
from stencilgen.compiler.schedule.gpu import schedule_gpu
from stencilgen.compiler.schedule.layout import find_layout, needs_wide_indices
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.compiler.schedule.splitting import schedule_in_parts
from stencilgen.errors import BuildError
from stencilgen.ir.boxes import NO_HALO, join
from stencilgen.ir.faults import reports_as_temporaries
from stencilgen.ir.launches import KernelSpec
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Access, Expr, I, J, K, Stencil
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import Routine
from stencilgen.ir.sizes import Sizes
from stencilgen.ir.traversal import bottom_up
from stencilgen.ir.types import DType


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Compiling makes many objects that live on, which Python's collector would visit again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collection()
def define(function: FunctionType, signature: inspect.Signature, options: Options) -> Parsed:
    """Source to checked IR. Every mistake in a stencil is found here."""
    int_type = DType.INT32 if options.literal_int_precision == 32 else DType.INT64
    float_type = DType.FLOAT32 if options.literal_float_precision == 32 else DType.FLOAT64
    settings = Settings(options.externals, options.dtypes, int_type, float_type, options.reach)
    parsed = parse(function, signature, options.name, settings)
    stencil, doubtful = _checked(parsed)
    warn_of_branches(doubtful)
    return replace(parsed, stencil=stencil, constants=dict(parsed.constants))


@functools.lru_cache(maxsize=1024)
def _checked(parsed: Parsed) -> tuple[Stencil, list[Access]]:
    as_written = prune_regions(parsed.stencil)
    stencil = resolve_level_offsets(as_written)
    check_races(stencil)
    check_output_halos(lower_limits(stencil))
    check_initialisation(stencil)
    return stencil, doubtful_reads(as_written)


def optimise(stencil: Stencil, strict: bool, device: Device = Device.CPU, skips: bool = True) -> Stencil:
    """Checked IR to flat, clean IR with the same results. With `skips`, long operations keep their masks."""

    def is_worth_skipping(expr: Expr) -> bool:
        return skips and (holds_long_operation(expr) if device is Device.GPU else holds_expensive(expr))

    def tidy(expr: Expr) -> Expr:
        return simplify_algebra(unfold_powers(fold_constants(expr), strict))

    stencil = confine(lower_limits(stencil))
    stencil = flatten(stencil, is_worth_skipping)
    stencil = relax_order(stencil)
    stencil = sink_fills(stencil)
    stencil = merge_blocks(stencil)
    stencil = split_versions(stencil)
    stencil = propagate_copies(stencil, bottom_up(tidy))
    stencil = hoist_invariants(stencil)
    return remove_dead_code(stencil)


def lower(stencil: Stencil, target: Target, fused: Iterable[str] = ()) -> Lowered:
    """Checked IR to scheduled kernels. The schedulers also recompute temporaries and share subexpressions.

    The `fused` temporaries were arrays between two calls.
    """
    schedule = schedule_gpu if target.device is Device.GPU else schedule_cpu
    guarded = guard(lower_limits(stencil), fused, finds_nans=target.is_dry)
    running = form_gathers(dry_run(guarded.stencil) if target.is_dry else guarded.stencil)
    if absent := absent_axes(stencil):
        running, target = lifted(running, absent), target.without_axes(absent)
    flat = optimise(running, target.strict, target.device, target.choices.skip_branches)
    lowered = schedule_in_parts(flat, target, schedule)
    if absent:
        lowered = lowered.on_fields(stencil.arguments())
    kernels = (replace(each, faults=guarded.faults, fault_base=guarded.base) for each in lowered.kernels)
    lowered = replace(lowered, stencil=reports_as_temporaries(lowered.stencil), kernels=tuple(kernels))
    _check_footprint(lower_limits(stencil), lowered, target.domain[:2])
    if target.is_windowed:
        _check_footprint(lower_limits(stencil), lowered, None)
    return lowered


def _check_footprint(source: Stencil, lowered: Lowered, sizes: Sizes | None) -> None:
    """Calls are checked and time tiles are cut by the source's halos, so no pass may widen one."""
    allowed, needed = (find_extents(s, sizes).needs for s in (source, lowered.stencil))
    for name, field in source.arguments().items():
        halo = join(allowed.get(name, NO_HALO), NO_HALO)
        widest = join(halo, needed.get(name, NO_HALO))
        if any(widest[axis] != halo[axis] for axis in field.axes if axis != K):
            message = f"compiled code would read `{name}` beyond its halo, which is a fault in stencilgen"
            raise BuildError(message, source.span, 'Please report it. The "numpy" backend is not affected.')


def lower_spec(spec: KernelSpec, machine: Machine, chosen: Choices | None = None) -> Lowered:
    """A program's kernel spec to scheduled kernels. Columns too tall for a GPU's chip go to its memory."""
    is_huge = any(needs_wide_indices(each.shape, each.strides) for each in spec.arguments)
    target = Target(machine, spec_order(spec), spec.strict, spec.domain, chosen or choices.DEFAULTS)
    stencil, target = compose(spec), replace(target, is_huge=is_huge, is_windowed=spec.is_windowed)
    fused = [field.name for field in spec.temporaries]
    lowered = lower(stencil, target, fused)
    lowered = lowered if lowered.has_room_for(spec.domain[K]) else lower(stencil, target.off_chip(), fused)
    return replace(lowered, kernels=tuple(replace(k, vector_math=spec.vector_math) for k in lowered.kernels))


def spec_order(spec: KernelSpec) -> tuple[int, ...]:
    """The axes of a kernel's arrays, from the largest stride."""
    arrays = {field: (shape, strides) for field, shape, strides, _ in spec.arguments}
    return find_layout(arrays, (K, J, I)).order


def routine_of(stencil: Stencil, strict: bool) -> Routine:
    """A checked stencil without run-time bounds, as a program's IR calls it."""
    return Routine(fingerprint(stencil), strict, stencil)


def fingerprint(stencil: Stencil, *details: object) -> str:
    """Changes with the stencil's meaning, and not with the place of its source."""
    return hashlib.sha256(repr((format_stencil(stencil), details)).encode()).hexdigest()
