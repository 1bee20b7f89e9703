"""Captures `jvp`, `vjp` and a gradient's call. Each takes tracers, and gives one."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from stencilgen.derivatives.programs.budget import FEW_STATES, Budget, default_bytes
from stencilgen.derivatives.programs.forward import with_tangents
from stencilgen.derivatives.programs.reverse import reverse
from stencilgen.derivatives.programs.slicing import Data
from stencilgen.derivatives.programs.zeros import fold_zeros
from stencilgen.derivatives.tracing.leaves import collected, seed
from stencilgen.derivatives.tracing.pull_backs import BackwardSweep
from stencilgen.derivatives.tracing.traced_calls import TracedCall
from stencilgen.errors import ArgumentError, ArgumentTypeError, counted, shown
from stencilgen.ir.modes import Device
from stencilgen.ir.program import View
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.intrinsics import CallSite
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import BoundFunction, Value


def capture_jvp(
    site: CallSite, function: Value, primals: Value, tangents: Value, *, has_aux: Value = False
) -> Value:
    trace = site.frame.trace
    if not (heap.is_sequence(primals) and heap.is_sequence(tangents)):
        hint = "For one argument, write `jvp(function, (x,), (d_x,))`."
        raise ArgumentTypeError("`primals` and `tangents` must be tuples or lists", trace.span, hint)
    arguments, changes = heap.items(trace, primals), heap.items(trace, tangents)
    if len(arguments) != len(changes):
        message = f"`jvp` is given {counted(len(arguments), 'primal')} and {counted(len(changes), 'tangent')}"
        raise ArgumentError(
            message, trace.span, "Give None as the tangent of an argument that is not varied."
        )
    chosen = [place for place, change in enumerate(changes) if change is not None]
    call = TracedCall(
        site, function, arguments, {}, chosen, has_aux := bool(heap.plain(trace, has_aux)), is_reversed=False
    )

    writer = call.writer()
    call.shadows.clear(writer)
    given = tuple(changes[place] for place in chosen)
    seed(call.structures, call.inputs, call.sources, given, "tangent", writer, call.lines.definition())
    writer.emit(*with_tangents(call.body, call.shadows))
    tangent = collected(call.structures, call.outputs, call.sinks, writer)
    call.emit(fold_zeros(writer.steps, writer.allocator))
    return (call.result, tangent, call.aux) if has_aux else (call.result, tangent)


def capture_gradient(
    site: CallSite,
    function: Value,
    argnums: Value,
    has_aux: Value,
    memory: Value,
    with_value: Value,
    /,
    *arguments: Value,
    **keywords: Value,
) -> Value:
    trace = site.frame.trace
    places, has_aux = heap.plain(trace, argnums), bool(heap.plain(trace, has_aux))
    chosen = _places(trace, places, len(arguments))
    call = TracedCall(site, function, arguments, keywords, chosen, has_aux)
    (sink, *_), is_one = call.sinks, call.outputs.kind is None
    if not is_one or sink is None or (isinstance(sink.leaf, View) and sink.leaf.shape):
        what = (
            f"an array of shape {sink.leaf.shape}"
            if is_one and sink and isinstance(sink.leaf, View)
            else heap.described(call.result)
        )
        hint = "Sum it, or use `vjp`. To return more beside the number, give `has_aux=True`."
        raise ArgumentTypeError(
            f"a gradient needs one number, and the function returns {what}", call.lines.result(), hint
        )

    sweeps = reverse(call.body, call.shadows, Data(trace.buffers), _budget(call, memory))
    writer = call.writer()
    call.shadows.clear(writer)
    seed(call.structures, call.outputs, call.sinks, 1.0, "cotangent", writer, None)
    writer.emit(*sweeps.backward)
    gradients = collected(call.structures, call.inputs, call.sources, writer)
    call.emit([*sweeps.forward, *fold_zeros(writer.steps, writer.allocator)])

    gradient = gradients if isinstance(places, tuple | list) else gradients[0]
    if heap.plain(trace, with_value):
        return ((call.result, call.aux) if has_aux else call.result), gradient
    return (gradient, call.aux) if has_aux else gradient


def capture_vjp(
    pull_back: Callable[..., Any],
    site: CallSite,
    function: Value,
    /,
    *arguments: Value,
    argnums: Value = None,
    has_aux: Value = False,
    memory: Value = None,
) -> Value:
    """The second result is `pull_back`, bound to a `BackwardSweep` and to what that needs of this call."""
    trace = site.frame.trace
    places, has_aux = heap.plain(trace, argnums), bool(heap.plain(trace, has_aux))
    chosen = _places(trace, tuple(range(len(arguments))) if places is None else places, len(arguments))
    call = TracedCall(site, function, arguments, {}, chosen, has_aux)
    # Each call of the pull-back works on a copy of the checkpoints.
    sweeps = reverse(call.body, call.shadows, call.visible(), _budget(call, memory).share(2))
    call.emit(sweeps.forward)
    sweep = BackwardSweep(call, sweeps.backward, is_single=not isinstance(places, tuple | list | None))
    bound = BoundFunction(pull_back, (sweep, *sweep.residuals(trace)))
    return (call.result, bound, call.aux) if has_aux else (call.result, bound)


def _places(trace: Trace, argnums: Any, count: int) -> list[int]:
    """The arguments that `argnums` chooses."""
    given: Sequence[Any] = argnums if isinstance(argnums, tuple | list) else [argnums]
    if not given or any(type(place) is not int for place in given):
        raise ArgumentTypeError(
            f"`argnums` must be an integer or a tuple of them, not {shown(argnums)}", trace.span
        )
    if any(not -count <= place < count for place in given):
        message = f"`argnums` is {shown(argnums)}, and the call has {counted(count, 'positional argument')}"
        raise ArgumentError(message, trace.span, "Pass what is varied by position.")
    places = [place % count for place in given]
    if len(set(places)) < len(places):
        raise ArgumentError(f"`argnums` is {shown(argnums)}, which names an argument twice", trace.span)
    return places


def _budget(call: TracedCall, memory: Value) -> Budget:
    trace = call.trace
    if (size := heap.plain(trace, memory)) is None:
        grid = trace.distribution
        size = grid.checkpoint_bytes if grid else default_bytes(trace.device or Device.CPU)
    if isinstance(size, bool) or not isinstance(size, numbers.Real) or not 0 <= float(size) < 2**63:
        raise ArgumentError(f"`memory` must be a number of bytes, not {shown(size)}", trace.span)
    budget = Budget(int(float(size)))
    if any(trace.derivatives):
        return budget._replace(states=FEW_STATES)
    return budget._replace(states=2 * FEW_STATES) if call.holds_reversal else budget
