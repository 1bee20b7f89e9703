"""Calls of stencils on a grid's fields. Origins and domains are those of the whole grid."""

import functools
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from stencilgen.building import runners
from stencilgen.building.graphs import Placement
from stencilgen.building.stencils import DefinedStencil
from stencilgen.compiler.analysis.buffer_overlap import sample_array
from stencilgen.compiler.analysis.known_values import known_value
from stencilgen.compiler.analysis.usage import make_run
from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.fields import DistributedField, local_arrays_of
from stencilgen.distributed.rehearsals import share_records
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain, I, J, K
from stencilgen.ir.program import Routine, Run, View
from stencilgen.reference.memory import Located
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.buffers import sliced
from stencilgen.runtime.arrays.foreign import unwrap
from stencilgen.runtime.checks import unspecified
from stencilgen.runtime.checks.arguments import (
    CheckedCall,
    check_call,
    check_domain,
    check_type,
    field_origin,
    locate,
    origins_by_name,
)
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.runners.base import Runner


def check_on_grid(
    interface: Interface,
    samples: Mapping[str, Any],
    names: Collection[str],
    grid: Decomposition,
    origin: Any,
    domain: Any,
    validate: bool,
) -> CheckedCall:
    """Checks a call with these arguments. Those in `names` are the grid's fields, shaped with the halo."""
    origins, halos = dict(origins_by_name(interface, origin)), [axis.halo for axis in grid.axes]
    sizes = (
        grid.shape if domain is None else check_domain(domain, interface.axes, may_be_empty=not validate)[:K]
    )
    for name in names:
        field, given = interface.fields[name], origins.get(name)
        if field.axes[:2] != (I, J):
            raise ArgumentError(f"Field '{name}' lacks I or J", hint="Pass an ordinary array for it.")
        check_type(field, samples[name].shape, samples[name].dtype)
        at = (0,) * len(field.axes) if given is None else field_origin(field, given)
        if domain is None and any(at[:K]):
            raise ArgumentError("on a grid, an origin along I or J needs a `domain`")
        for n, (below, above) in enumerate(interface.field_info[name].boundary[:K] if all(sizes) else ()):
            if (reach := max(below - at[n], at[n] + sizes[n] + above - grid.shape[n])) > halos[n]:
                raise ArgumentError(
                    f"Field '{name}' is used {reach} points beyond the grid along {'IJ'[n]}, "
                    f"and its halo has {halos[n]}",
                    hint="Give the grid a wider halo. An origin counts from the grid's first point.",
                )
        origins[name] = (at[I] + halos[I], at[J] + halos[J], *at[K:])
    check = functools.partial(
        check_call, interface, samples, origins, device=Device.CPU, reorder=False, validate=validate
    )
    return check((*sizes, check(None).domain[K]) if domain is None else domain)


def call_on_grid(
    stencil: DefinedStencil,
    arguments: Mapping[str, Any],
    origin: Any,
    domain: Any,
    validate: bool,
    tune: Callable[[DefinedStencil, CheckedCall, Placement], None] | None = None,
) -> CheckedCall:
    """Checks a call on the whole grid. Runs this rank's share of it, or else gives that to `tune`."""
    interface, device = stencil.interface, stencil.backend.device
    fields = {
        name: each for name in interface.fields if isinstance(each := arguments[name], DistributedField)
    }
    grid = next(iter(fields.values())).grid
    if grid._own.device is not device:
        raise ArgumentTypeError(f"the grid is in {grid._own.device.name} memory, and the stencil is not")
    local_arrays = local_arrays_of(grid, fields.values())
    arrays, whole, samples = [each.array for each in local_arrays], dict[str, View](), dict(arguments)
    origin = dict(origins_by_name(interface, origin))
    for name in interface.fields:
        if (field := fields.get(name)) is not None:
            whole[name] = field._with_halo()._replace(slot=local_arrays.index(field._local_array))
        else:
            ordinary = locate(interface.fields[name], arguments[name], origin, device, reorder=True)
            origin[name] = ordinary.origin
            arrays.append(ordinary.array)
            whole[name] = views.whole(len(arrays) - 1, arrays[-1].shape)
        samples[name] = sample_array(arrays[whole[name].slot].dtype, whole[name].shape)
    call = check_on_grid(interface, samples, fields, grid._own.grid, origin, domain, validate)
    if not all(call.domain):
        return call

    def run(own: Run) -> None:
        if unspecified.records and not tune:
            unspecified.claim_run(own, arrays)
        located = {
            field.name: Located(field, sliced(arrays[view.slot], view), at)
            for field, view, at, *_ in own.operands
        }
        origins = tuple((name, each.origin) for name, each in located.items())
        first = next(each for each in own.operands if each.field.name in fields)
        i, j = (
            each.start + first.view.dims[n].start + first.origin[n] - call.fields[first.field.name].origin[n]
            for n, each in enumerate(grid.slices)
        )
        runner = _runner(stencil, own.routine, origins, own.domain, (i, j))
        numbers = {name: known_value(atom) for name, atom in own.scalars} | dict(call.scalars)
        scalars = {name: numbers[name] for name in runner.interface.scalars}
        given = {name: each.array for name, each in located.items()} | scalars
        if tune:
            placement = Placement(dict(origins), own.domain)
            tune(_own_stencil(stencil, own.routine), CheckedCall(located, scalars, own.domain), placement)
        else:
            runner.repeat(CheckedCall(located, scalars, own.domain), given)

    placed = tuple((name, view, call.fields[name].origin) for name, view in whole.items())
    places = zlib.crc32(repr([each for each in placed if each[0] in fields]).encode())
    verb = "tunes" if tune else "calls"
    action = f"it {verb} {stencil.name} on {call.domain} [{stencil.routine.key[:8]}, {places:08x}]"
    step = _whole_run(stencil.routine, call.domain, placed)
    grid._own.do(action, step, dict(enumerate(local_arrays)), run, bool(stencil.prints))
    if tune:
        share_records(grid._own.communicator)
    if device is Device.GPU:
        with cuda.reported(f"running `{stencil.name}`"):
            cuda.make_owners_wait(unwrap(arguments[name]) for name in interface.fields if name not in fields)
    return call


@functools.lru_cache(maxsize=1024)
def _whole_run(
    routine: Routine, domain: Domain, placed: tuple[tuple[str, View, tuple[int, ...]], ...]
) -> Run:
    return make_run(routine, domain, {name: (view, origin) for name, view, origin in placed}, {}, None)


@functools.lru_cache(maxsize=1024)
def _runner(
    stencil: DefinedStencil,
    routine: Routine,
    origins: tuple[tuple[str, tuple[int, ...]], ...],
    domain: Domain,
    corner: tuple[int, int],
) -> Runner:
    return _own_stencil(stencil, routine).runner(Placement(dict(origins), domain), corner)


def _own_stencil(stencil: DefinedStencil, routine: Routine) -> DefinedStencil:
    """The stencil as it is on a rank's columns, where that is `routine`."""
    factory = runners.runner_factory(Interface(routine.stencil), stencil.backend, stencil.options)
    return replace(stencil, factory=factory)
