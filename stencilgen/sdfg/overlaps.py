"""Has a graph that DaCe runs refuse arrays that share memory, where that would change its result."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dace
import sympy
from dace.codegen.common import sym2cpp

from stencilgen.compiler.codegen.tables import Raw, initialiser
from stencilgen.compiler.schedule.kernel import Kernel, Operand
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.errors import BuildError
from stencilgen.ir.nodes import Range
from stencilgen.ir.program import ProgramBuffer
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.checks.piece_tables import field_pieces, in_place_pairs
from stencilgen.runtime.checks.refusals import Refusal
from stencilgen.sdfg.refusals import add_host_tasklet, has_points

_FORMAT_VERSION = 1
_FAR = 2**40


class OperandMemlet(NamedTuple):
    """An operand's memlet. `pointer` is C++ for its first element; `starts` counts that from the domain."""

    name: str
    pointer: str
    sizes: Sequence[Any]
    strides: Sequence[Any]
    starts: Sequence[Any]


def describe_uses(sdfg: dace.SDFG, interface: Interface, lowered: Lowered) -> None:
    """Tells the kernels in a stencil's graph which points they use: their memlets have only the hulls."""
    pairs = in_place_pairs(interface, lowered)
    fields = {
        name: {
            "number": number,
            "in_place": [source for source, target in pairs if target == number],
            "pieces": field_pieces(interface, name),
        }
        for number, name in enumerate(interface.fields)
    }
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.LibraryNode):
            node.uses = json.dumps({"version": _FORMAT_VERSION, "fields": fields}, separators=(",", ":"))


def overlap_check(
    node: Any,
    kernel: Kernel,
    placed: Mapping[str, OperandMemlet],
    keeps_order: Callable[[str, str], bool] = lambda source, target: True,
) -> str:
    """C++ that throws if an output would change what another operand uses; empty without `node.uses`.

    A call in place passes only if the expansion `keeps_order` between that input's reads and the writes.
    """
    if not node.uses:
        return ""
    document, rows = json.loads(node.uses), []
    if document["version"] > _FORMAT_VERSION:
        raise BuildError(f"the kernel's `uses` have format {document['version']}", hint="Upgrade stencilgen.")
    numbers = {name: uses["number"] for name, uses in document["fields"].items() if name in placed}
    for operand in kernel.operands:
        if operand.field.name in numbers and (hull := _hull(operand, node.domain)):
            field, own = operand.field, placed[operand.field.name]
            uses, origin = document["fields"][field.name], _numbers([-start for start in own.starts])
            array = _array(own.pointer, field.dtype.size, own.sizes, own.strides)
            kind = uses["number"], operand.writes is not None, operand.clamped
            refusal = str(Refusal.SELF_OVERLAP.error(own.name)) if operand.writes is not None else None
            placed_operand = *kind, array, field.axes, origin, hull, uses["pieces"]
            ordered = {number for name, number in numbers.items() if keeps_order(name, field.name)}
            in_place = [number for number in uses["in_place"] if number in ordered]
            rows.append((own.name, refusal, in_place, placed_operand))
    arguments = ", ".join(map(initialiser, (node.label, _numbers(node.domain), rows)))
    return f"if ({has_points(node.domain)}) sg::require_apart({arguments});"


def add_argument_check(
    state: dace.SDFGState, arrays: Mapping[str, ProgramBuffer], written: set[str], info: Any
) -> None:
    """Has a program's graph refuse other overlaps than its example had, for which its plan may not hold."""
    pointers, rows = {}, []
    for name, buffer in arrays.items():
        pointer = f"__in_{name}"
        pointers[pointer] = dace.Memlet.from_array(name, state.sdfg.arrays[name])
        array = _array(pointer, buffer.dtype.size, buffer.shape, buffer.strides)
        rows.append((name, name in written, buffer.memory, buffer.offset, array))
    add_host_tasklet(state, f"sg::require_as_in_example({initialiser(rows)});", pointers, {}, info)


def reached_windows(operand: Operand) -> list[tuple[Range, ...]]:
    """Those of the operand's windows for reading and writing that are not empty."""
    windows = (window for window in (operand.reads, operand.writes) if window is not None)
    return [window for window in windows if all(limits.start != limits.stop for limits in window)]


def ends_of(limits: Range, size: Any) -> tuple[Any, Any]:
    """The start and the stop of an operand's range, on an axis whose size may be a symbol."""
    assert limits.start and limits.stop
    return limits.start.at(size), limits.stop.at(size)


def _numbers(values: Sequence[Any]) -> list[Raw]:
    return [Raw(f"int64_t({sym2cpp(value)})") for value in values]


def _array(pointer: str, element: int, sizes: Sequence[Any], strides: Sequence[Any]) -> tuple[Any, ...]:
    """An array, as the tables of `refusals.h` describe it."""
    in_bytes = [Raw(f"{element} * {stride}") for stride in _numbers(strides)]
    return Raw(f"int64_t({pointer})"), element, len(sizes), _numbers(sizes), in_bytes, 0, 0


def _hull(operand: Operand, domain: Sequence[Any]) -> tuple[list[Raw], list[Raw]] | None:
    """The starts and the stops of all that is touched, along I, J and K."""
    if not (windows := reached_windows(operand)):
        return None
    starts, stops = [-_FAR] * 3, [_FAR] * 3
    for axis, *ranges in zip(operand.field.axes, *windows, strict=True):
        firsts, lasts = zip(*(ends_of(each, domain[axis]) for each in ranges), strict=True)
        starts[axis], stops[axis] = sympy.Min(*firsts), sympy.Max(*lasts)
    return _numbers(starts), _numbers(stops)
